import base64
import hashlib
import random
import re
from html.parser import HTMLParser

import pytest

from agent_box.runner.log import events as ev
from agent_box.runner.model.types import ToolCall, Usage
from agent_box.runner.ui.report import diffs
from agent_box.runner.ui.report.page import render
from tests.e2e.helpers import sentence
from tests.runner.ui.report.sessions import USAGE, Log, long_session
from tests.support.model_server import bash, say


class Page(HTMLParser):
    """`rows` holds the text of each row of the timeline, and `marks` its marks, by id."""

    def __init__(self, data):
        super().__init__()
        self.source, self.text, self.tags, self.rows, self.marks, self._row = data.decode(), "", [], {}, {}, None
        self.feed(self.source)

    def handle_starttag(self, name, attributes):
        self.tags.append((name, given := dict(attributes)))
        if "item" in given.get("class", "").split():
            self._row = given["id"]
            self.rows[self._row], self.marks[self._row] = "", given.get("data-marks", "").split()
        elif name in ("section", "footer"):
            self._row = None

    def handle_data(self, data):
        self.text += data
        if self._row:
            self.rows[self._row] += data


def page(log, environ=None, **limits):
    return Page(render(log.save(), environ or {}, **limits))


def test_every_kind_of_step_is_shown(tmp_path):
    log = Log(tmp_path, {"a.py": "one\ntwo\n"})
    log.turn("Fix it.")
    log.add(ev.StepFailed(log.begin(), "Too busy.", "transient", Usage(), [], 2.0))
    log.bash("git push", denied="no pushing")
    log.bash("make", "no target", 2)
    log.write({"a.py": "one\n2\n"})
    log.add(ev.Compacted(log.begin(), "So far, so good.", "", USAGE, []))
    log.reply("Done.")
    log.command("check", "pytest", "1 failed", 1)
    log.add(ev.TurnFinished("failed", "The check failed."))
    log.turn("Again.")
    log.reply("Taken back.")
    log.add(ev.Undone(5, ()))
    shown = page(log)
    marks = [["retried"], ["denied"], ["failed", "changed"], ["compacted"], [], ["undone"]]
    assert [shown.marks[f"step-{n}"] for n in range(1, 7)] == marks and ["failed", "check"] in shown.marks.values()
    assert all(
        part in shown.rows["step-3"] for part in ("$ make", "no target", "-two", "+2", "1,000 tokens in", "$0.0100")
    )
    for part in ("no pushing", "Tried again after 2.0 s", "So far", "1 failed", "Undo to the end of step 5"):
        assert part in "".join(shown.rows.values())
    for part in ("Tokens in5,0002,000 cached", "Cost$0.0500", "Last replyDone.", "Last checkfailed", "unfinished"):
        assert part in shown.text


def test_a_step_has_failed_only_if_all_its_calls_have(tmp_path):
    log = Log(tmp_path)
    log.turn("Go.")
    for codes in ((0, 0, 1), (1, 2)):
        log.reply("", *(ToolCall(f"c{n}", "bash", "{}") for n in range(len(codes))))
        log.add(*(ev.CallFinished(log.step, f"c{n}", "", exit_code=code) for n, code in enumerate(codes)))
    shown = page(log)
    assert shown.marks["step-1"] == ["partly-failed"] and "1 of 3 calls failed" in shown.rows["step-1"]
    assert shown.marks["step-2"] == ["failed"] and "partly failed 1" in shown.text


def filled_with(folder, text):
    log = Log(folder)
    log.turn(text)
    log.bash(text, text, text=text)
    log.write({text: f"{text}\n".encode(errors="replace")})
    log.bash(text, denied=text)
    log.reply(text, ToolCall(text, text, text))
    log.add(ev.CallFinished(3, text, text, True), ev.Notice(text), ev.StepStarted(4, model=text))
    log.add(ev.StepFailed(4, text, "fatal", Usage(), []), ev.Branched(text, text), ev.SandboxStarted(text))
    log.command("task", text, text, None)
    log.add(ev.TurnFinished("failed", text))
    return page(log)


@pytest.mark.parametrize("seed", range(8))
def test_outside_text_changes_no_markup(tmp_path, seed):
    pieces = [
        "</script>",
        "<img src=x>",
        "<!--",
        '"',
        "'",
        " onclick=x ",
        "&lt;",
        "\x1b[31m",
        "\u202e",
        "\udc80",
        "</pre>",
    ]
    text = "start" + "".join(random.Random(seed).choices(pieces, k=12))
    shown = filled_with(tmp_path / "a", text)
    assert shown.tags == filled_with(tmp_path / "b", "plain").tags
    assert "\x1b" not in shown.source and "\u202e" not in shown.source


def test_the_policy_admits_only_the_pages_own_style_and_script(tmp_path):
    shown = filled_with(tmp_path, "plain")
    policy = next(given["content"] for _, given in shown.tags if "http-equiv" in given)
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    for name in ("style", "script"):
        (body,) = re.findall(f"<{name}>(.*?)</{name}>", shown.source, re.DOTALL)
        assert f"{name}-src 'sha256-{base64.b64encode(hashlib.sha256(body.encode()).digest()).decode()}'" in policy
    assert all(given.get("href", "#")[0] == "#" and not {"src", "style"} & given.keys() for _, given in shown.tags)


def test_awkward_files_each_get_their_own_diff(tmp_path):
    log = Log(tmp_path, {"gone": "bye\n", "mode": "same\n", "link": "text\n"})
    log.turn("Go.")
    cases = [
        ({"p": "diff --git a/0 b/0\rdiff --git a/1 b/1\n@@ x\n"}, "file", "+@@ x"),
        ({"picture": b"\0\1"}, "file", "A binary file"),
        ({"gone": None}, "file", "-bye"),
        ({"mode": "same\n"}, "executable", "file → executable"),
        ({"link": "target"}, "link", "+target"),
        ({"big": "x" * (diffs.MAX_FILE_BYTES + 1)}, "file", "1,048,577 bytes"),
        ({"empty": ""}, "file", "No lines differ"),
    ]
    for files, kind, _ in cases:
        log.bash("work")
        log.write(files, kind)
    shown = page(log)
    assert [part for n, (*_, part) in enumerate(cases, 1) if part not in shown.rows[f"step-{n}"]] == []


def test_a_key_is_withheld(tmp_path):
    log, key = Log(tmp_path), "sk-0123456789abcdef"
    log.turn(f"Use {key}.")
    log.bash(f"echo {key}", key)
    log.write({"config": key})
    shown = page(log, {"OPENAI_API_KEY": key})
    assert key not in shown.source and "the value of OPENAI_API_KEY" in shown.rows["step-1"]


def test_a_thousand_steps_take_one_comparison(tmp_path, monkeypatch):
    calls, patch = [], diffs.patch
    monkeypatch.setattr(diffs, "patch", lambda *words, **options: calls.append(1) or patch(*words, **options))
    source = render(long_session(tmp_path, 1000).save(), {}).decode()
    steps = re.findall(r'id="(step-\d+)"', source)
    assert len(calls) == 1 and len(steps) == 1000 and set(re.findall(r'href="#(step-\d+)"', source)) == set(steps)
    assert "left out" not in source and source.count('class="added"') > 200


@pytest.mark.parametrize(("limit", "rows_go"), [(400_000, False), (60_000, True)])
def test_a_page_keeps_to_its_size_and_says_what_it_left_out(tmp_path, limit, rows_go):
    shown = page(long_session(tmp_path, 100, output_lines=700), max_bytes=limit)
    assert len(shown.source.encode()) <= limit and "characters left out" in shown.text and "Steps100" in shown.text
    assert {"step-1", "step-100"} <= shown.rows.keys()
    assert ("step-50" not in shown.rows) == ("rows are left out" in shown.text) == rows_go


def test_the_command_reports_a_real_run(project):
    project.run(bash("echo '<b>new</b>' > a.txt"), say("Wrote it.")).expect(0)
    project.cli("report", "last", "-o", project.folder / "r.html").expect(0)
    assert "+<b>new</b>" in Page((project.folder / "r.html").read_bytes()).rows["step-1"]
    assert "can't be written" in sentence(project.cli("report", "last", "-o", project.folder).expect(2))
