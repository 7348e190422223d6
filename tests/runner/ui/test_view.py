import asyncio
import io
import random
import re

import pytest
from rich.cells import cell_len
from rich.text import Text

from agent_box.runner.enforcement.approver import Answer, Question
from agent_box.runner.log import events as ev
from agent_box.runner.model.types import ReasoningChunk, TextChunk
from agent_box.runner.ui.changes import compare
from agent_box.runner.ui.ending import turn_ending
from agent_box.runner.ui.rows import output_rows, status_line
from agent_box.runner.ui.screen import Screen
from agent_box.runner.ui.view import View

HEIGHT = 12
OURS = re.compile(r"\x1b\[(?:[0-9;]*m|\d+A|2K|J|\?(?:25|7)[hl])")
REPLY = (
    "# Title\n\nSome **bold** text, List<String>, [red]x[/red] and a [link](https://example.com).\n\n"
    + "".join(f"{number}. item{number}\n" for number in range(1, 31))
    + "\n```python\n"
    + "".join(f"code{number} = 1\n\n" for number in range(20))
    + "```\n| a | b |\n|---|---|\n| 日本 | " + "w" * 90 + " |\n\n[ref]: https://example.com/ref\n\nThe end."
)  # fmt: skip


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def rows(self):
        """What is left on a screen of `HEIGHT` rows and in its scrollback, which no cursor can reach."""
        rows, at, at_margin = [""], 0, True
        for part in re.split(rf"({OURS.pattern}|[\r\n])", self.getvalue()):
            if part == "\n":
                at += 1
                rows += [""] * (at == len(rows))
            elif part == "\x1b[2K":
                rows[at] = ""
            elif part == "\x1b[J":
                first = at if at_margin else at + 1
                rows[first:] = [""] * (len(rows) - first)
            elif up := re.fullmatch(r"\x1b\[(\d+)A", part):
                at = max(at - int(up[1]), len(rows) - HEIGHT, 0)
            elif not part.startswith(("\x1b", "\r")):
                rows[at] += part
            if part and not part.startswith("\x1b"):
                at_margin = part in "\r\n"
        return rows[:at]


@pytest.fixture(autouse=True)
def small_screen(monkeypatch):
    for name, value in {"TERM": "xterm", "COLUMNS": "80", "LINES": str(HEIGHT), "NO_COLOR": ""}.items():
        monkeypatch.setenv(name, value)


def stream(pieces, kind=TextChunk):
    terminal = Terminal()
    view = View(Screen(terminal))

    async def play():
        with view.working(object(), lambda: ["ask mode"]):
            for piece in pieces:
                view(ev.Streaming(1, kind(piece)))
                view._draw()

    asyncio.run(play())
    return terminal


def cut(text, rng, longest):
    while text:
        yield text[: (size := rng.randint(1, longest))]
        text = text[size:]


def test_a_reply_taller_than_the_screen_is_left_once_however_it_is_cut():
    whole = stream([REPLY]).rows()
    words = " ".join(whole).split()
    assert all(words.count(word) == 1 for word in ("Title", "item1", "item30", "code0", "code19", "end."))
    assert {"List<String>,", "[red]x[/red]", "https://example.com/ref"} <= set(words) and "**" not in "".join(whole)
    assert "".join(whole).count("w") == 90 and max(map(cell_len, whole)) <= 80
    for seed in range(3):
        assert stream(cut(REPLY, random.Random(seed), 30)).rows() == whole


def test_a_sequence_split_over_chunks_leaves_no_trace():
    terminal = stream("a\x1b[31mb\x1b]8;;https://example.com\x1b\\c\x1b]0;title\x07d\x1b[3")
    assert terminal.rows() == ["abcd"] and not re.search("31m|example|title", terminal.getvalue())


def test_any_text_sends_only_our_own_sequences():
    parts = [*"\x1b\x07\x9b\r\n\n\t\u202e\udcff`*|>-#a ", "\x1b]8;;", "\x1b[2J", "&#x202e;", "&#27;", "```", "1. "]
    parts += ["[a](http://example.com)", "<http://example.com>", "![a](b)", "\n|-|-|\n", "> " * 30, "- " * 30]
    rng = random.Random(0)
    for _ in range(100):
        written = stream(cut("".join(rng.choices(parts, k=20)), rng, 40)).getvalue()
        assert not re.search("[\x00-\x09\x0b\x0c\x0e-\x1f\x7f-\x9f\u202e\udcff]", OURS.sub("", written))


def test_reasoning_is_dim():
    assert "\x1b[2;3mHm" in stream(["Hm"], ReasoningChunk).getvalue()


def test_no_color_and_a_dumb_terminal(monkeypatch):
    assert "\x1b[36m" in stream([REPLY]).getvalue()
    monkeypatch.setenv("NO_COLOR", "1")
    assert not re.search(r"\x1b\[(\d+;)*(3|4|9|10)\d[;m]", stream([REPLY]).getvalue())
    monkeypatch.setenv("TERM", "dumb")
    written = stream([REPLY[:200], REPLY[200:]]).getvalue()
    assert "\x1b" not in written and written.count("item30") == 1


def test_nothing_is_drawn_over_a_question():
    terminal = Terminal()

    class Asking:
        async def approve(self, question):
            before = terminal.getvalue()
            view(ev.Notice("meanwhile"))
            assert terminal.getvalue() == before and before.endswith("\x1b[J\x1b[?25h")
            return Answer(True)

    view = View(Screen(terminal), Asking())
    view.screen.draw(["spinner"])
    assert asyncio.run(view.approve(Question("bash", "ls"))).allowed
    view.screen.print(Text("after"))
    assert terminal.rows() == ["! meanwhile", "after"]


def test_a_diff_holds_every_change_under_its_line_number():
    rng = random.Random(0)
    for _ in range(500):
        before, after = (rng.choices("aaab", k=rng.randint(0, 14)) for _ in range(2))
        rows = list(compare(before, after))
        assert all((before if sign == "-" else after)[number - 1] == text for number, sign, text in rows if number)
        left = [
            [line for number, line in enumerate(lines, 1) if (number, sign, line) not in rows]
            for lines, sign in ((before, "-"), (after, "+"))
        ]
        assert left[0] == left[1]


def test_a_progress_bar_shows_its_last_state():
    assert [row.plain for row in output_rows("a\r\n10%\r\x1b[1m90%\r", 5)] == ["  │ a", "  │ 90%"]


def test_a_long_model_name_gives_way_to_the_figures():
    line = status_line(["ask mode", "m" * 100, "3% of context", "$0.0100"], 77)
    assert cell_len(line) == 77 and line.endswith("… · 3% of context · $0.0100")


def test_a_turn_ends_with_files_denials_and_cost():
    denials = (ev.Denial("bash", "git push", "no"),)
    result = ev.Result("id", "completed", "", 2, None, ev.Tokens(1200, 0, 5), 0.0123, ("a", "b"), denials)
    changed, kept, next_step, denied, cost = (text for text, _ in turn_ending(result, {"a"}))
    assert changed == "Changed 1 file: a" and kept.endswith(": b") and "/apply" in next_step
    assert denied == "Denied: bash(git push)" and cost == "2 steps, 1,200 tokens in, 5 out, $0.0123"
