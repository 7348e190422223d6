"""A turn's result, its output, its log and its exit code."""

import asyncio
import json

from agent_box.runner.log import events as ev
from agent_box.runner.log.file import read_log
from agent_box.runner.log.history import History
from agent_box.runner.model.registry import ModelSettings, open_model
from tests.e2e.helpers import files, logged, sentence
from tests.support.model_server import OUTPUT_TOKENS, Answer, bash, call, error, say
from tests.support.project import KEY


def test_a_fix_lands_and_the_result_says_so(project):
    project.commit({"calc.py": b"\xef\xbb\xbfdef add(a, b):\r\n    return a - b\r\n# caf\xe9"})
    check = bash("grep -q 'a + b' calc.py")
    miss = call("edit", path="calc.py", old_string="return a-b", new_string="return a + b")
    fix = call("edit", path="calc.py", old_string="b):\n    return a - b", new_string="b):\n    return a + b")
    run = project.run(check, miss, fix + check, say("Fixed."), prompt="-", stdin="\ufeffFix it é\r\n").expect(0)
    assert (project.repo / "calc.py").read_bytes() == b"\xef\xbb\xbfdef add(a, b):\r\n    return a + b\r\n# caf\xe9"
    assert run.server.requests[0].messages[-1]["content"] == "Fix it é" and len(run.server.requests[0].raw) < 16_000
    assert "exit code 1" in run.server.results[0] and "return a - b" in run.server.results[1]
    assert "exit code" not in run.server.results[3]
    sent = sum(len(seen.raw) // 4 for seen in run.server.requests)
    assert run.result == {
        "session": run.session, "status": "completed", "text": "Fixed.", "steps": 4, "error": None,
        "usage": {"input_tokens": sent, "cached_input_tokens": 0, "output_tokens": 4 * OUTPUT_TOKENS},
        "cost_usd": None, "changed_files": ["calc.py"], "denials": [],
    }  # fmt: skip
    assert [event["step"] for event in logged(project, run, "files_changed")] == [3]
    assert run.stderr == "" and project.containers() == []


def test_text_output_has_the_answer_on_stdout_and_harmless_progress_on_stderr(project):
    script = say("Looking.") + bash(r"printf '\033]0;title\007seen\n'; touch a"), say("All \x1b[31mdone.")
    run = project.run(*script, output=None, flags=["--changes", "keep"]).expect(0)
    assert run.stdout == "All done.\n" and "\x1b" not in run.stderr
    assert "Looking." in run.stderr and "│ seen" in run.stderr and "not applied: a\n" in run.stderr
    assert not project.has("a")


def test_every_request_follows_from_the_log_alone_and_the_key_is_nowhere(project):
    broken = Answer(calls=(("bash", "{broken"), ("Read", "{}"), ("read", '{"path": "README.md", "limit": "1"}')))
    look = bash(r"env; id -u; touch $'\xff'; ls; seq 50000")
    run = project.run(say("Hm é") + broken, look, say("Done.")).expect(0)
    assert "not valid JSON" in run.server.results[0] and "Did you mean read" in run.server.results[1]
    assert "A scratch project" in run.server.results[2]
    again = project.serve()

    async def resend():
        history = History()
        for event in read_log(project.home / "sessions" / run.session / "events.jsonl"):
            history.take(event)
            if isinstance(event, ev.StepStarted):
                model = open_model(ModelSettings(history.header.settings["model"].value, again.url), {})
                assert [chunk async for chunk in model.stream(history.request())]
                await model.aclose()

    asyncio.run(resend())
    assert [seen.body for seen in again.requests] == [seen.body for seen in run.server.requests]
    assert KEY not in json.dumps(run.server.results)
    assert not any(KEY.encode() in content for _, content in files(project.home).values())


def test_the_step_limit_keeps_the_changes_out_of_the_working_tree(project):
    run = project.run(then=bash("echo x >> a"), flags=["--max-steps", 3]).expect(4, "limit")
    assert len(run.server.requests) == run.result["steps"] == 3 and "--max-steps" in sentence(run)
    assert run.result["changed_files"] == ["a"] and not project.has("a")


def test_a_model_that_fails_ends_the_turn(project):
    run = project.run(bash("touch a"), error(401, f"Bad key {KEY}")).expect(6, "model_error")
    assert "API_KEY" in sentence(run) and KEY not in run.stdout + run.stderr and not project.has("a")
