"""Retries, the prompt, compaction, loops and budgets."""

import itertools
import json

from tests.support.model_server import Answer, bash, delta, dropped, error, event, raw, say

OVERFLOW = error(400, "This model's maximum context length is exceeded.", code="context_length_exceeded")


def types(project, run):
    return [entry["type"] for entry in project.log(run.session)]


def test_transient_failures_are_new_steps_that_leave_no_trace(project):
    script = (
        error(429, "slow down", {"Retry-After": "1"}),
        dropped(say("half-said") + bash("touch never")),
        say("Whole."),
    )
    run = project.run(*script).expect(0)
    assert (run.result["text"], run.result["steps"]) == ("Whole.", 3) and not project.has("never")
    assert len({request.raw for request in run.server.requests}) == 1 and "Trying again in 1.0 s" in run.stderr
    failed = [entry for entry in project.log(run.session) if entry["type"] == "step_failed"]
    assert "".join(row[1] for row in failed[1]["chunks"] if row[0] == "text") == "half-said"


def test_retries_end_and_lasting_failures_are_not_retried(project):
    run = project.run(then=error(503, "busy"), flags=["--max-retries", 1]).expect(6, "model_error")
    assert len(run.server.requests) == 2 and "busy" in run.result["error"] and "2 attempts" in run.result["error"]
    for lasting in (error(429, "pay up", code="insufficient_quota"), error(429, "pay up", {"Retry-After": "9000"})):
        run = project.run(then=lasting).expect(6, "model_error")
        assert len(run.server.requests) == 1 and "pay up" in run.result["error"]


def test_a_cut_off_or_empty_reply_is_asked_for_again_but_not_for_ever(project):
    cut = Answer("half-said", bash("touch never").calls, finish="length")
    run = project.run(cut, say(" "), say("Whole.")).expect(0)
    last = run.server.requests[-1].text
    assert run.result["text"] == "Whole." and not project.has("never") and "half-said" not in last and "cut off" in last
    run = project.run(then=cut).expect(6, "model_error")
    assert len(run.server.requests) == 4 and "--max-output-tokens" in run.result["error"] and run.result["text"] == ""


def test_the_prompt_holds_instructions_and_the_facts_come_once(project):
    project.commit({"CLAUDE.md": "not-this", "docs/agents.md": b"\xef\xbb\xbfUse {{ tabs }}\r\n"})
    (project.repo / "AGENTS.md").symlink_to("docs/agents.md")
    (project.folder / "extra.md").write_text("Only use {{ tools }}.")
    run = project.run(bash("true"), flags=["--instructions", project.folder / "extra.md", "--deny", "glob"]).expect(0)
    system, facts, task, *rest = run.server.requests[-1].messages
    assert "Use {{ tabs }}\n" in system["content"] and "not-this" not in system["content"]
    assert "Only use bash, " in system["content"] and "glob" not in system["content"]
    assert facts["role"] == "user" and "branch: main" in facts["content"] and "Mode: auto" in facts["content"]
    assert task["content"] == "Do the task." and [message["role"] for message in rest] == ["assistant", "tool"]
    hidden = project.run(flags=["--deny", "read(docs/)", "--deny", "read(CLAUDE.md)"]).expect(0)
    assert "tabs" not in hidden.server.requests[0].text


def test_a_long_session_is_compacted_by_the_summary_model(project):
    numbers = iter(range(25))

    def answer(seen):
        if not seen.tools:
            return say("the-summary")
        n = next(numbers, None)
        return say("Done.") if n is None else bash(f"touch f{n}; seq {n}000 {n + 3}000")

    flags = ["--context-window", 8000, "--summary-model", "openai-compatible/cheap"]
    run = project.run(then=answer, prompt="the-task", flags=flags).expect(0)
    requests = run.server.requests
    assert {(bool(seen.tools), seen.body["model"]) for seen in requests} == {(True, "test"), (False, "cheap")}
    assert max(len(seen.raw) for seen in requests if seen.tools) <= 8000 * 4
    assert all(kept in requests[-1].text for kept in ("the-task", "the-summary", "f0", "/outputs/step1-1.txt"))
    assert types(project, run).count("call_finished") == 25
    for earlier, later in itertools.pairwise(requests):
        assert not (earlier.tools and later.tools) or later.messages[: len(earlier.messages)] == earlier.messages


def test_an_overflow_is_compacted_and_given_up_on_if_it_stays(project):
    run = project.run(bash("seq 5000"), OVERFLOW, say("the-summary"), say("Done.")).expect(0)
    _, too_long, _, shorter = run.server.requests
    assert len(shorter.raw) < len(too_long.raw) and "the-summary" in shorter.text
    run = project.run(bash("seq 5000"), then=OVERFLOW).expect(6, "model_error")
    assert len(run.server.requests) == 5 and "--context-window" in run.result["error"]


def test_a_loop_is_warned_about_and_then_stopped(project):
    calls = itertools.cycle([bash("echo a > f"), bash("echo b > f")])
    run = project.run(then=lambda _: next(calls)).expect(5, "loop")
    assert "same results" in run.server.requests[-1].text and not project.has("f")


def test_budgets(project):
    counter = itertools.count()
    run = project.run(then=lambda _: bash(f"echo {next(counter)}"), flags=["--token-budget", 5000]).expect(4, "limit")
    assert 5000 <= run.result["usage"]["input_tokens"] + run.result["usage"]["output_tokens"] < 7500
    run = project.run(bash("touch made; sleep 600"), flags=["--time-budget", 6]).expect(4, "limit")
    assert "--time-budget" in run.result["error"] and run.result["changed_files"] == ["made"]
    assert "price" in project.run(flags=["--cost-budget", 1]).expect(2).stderr


def test_silent_truncation_draws_a_warning(project):
    usage = {"choices": [], "usage": {"prompt_tokens": 2048, "completion_tokens": 1}}
    reply = raw(event(delta("stop", content="Done.")), event(usage), event("[DONE]"))
    assert "truncating" in project.run(reply, prompt=json.dumps(list(range(6000)))).expect(0).stderr
    assert "truncating" not in project.run(reply).expect(0).stderr
