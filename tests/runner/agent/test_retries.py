"""Requests that fail, and replies that can't be used."""

import json

import pytest

from tests.support.model_server import Answer, bash, delta, dropped, error, event, raw, say


def test_transient_failures_are_new_steps_that_leave_no_trace(core):
    limited = error(429, "slow down", {"Retry-After": "1"})
    run = core.run(limited, dropped(say("half-said") + bash("touch never")), say("Whole.")).expect("completed")
    assert (run.result.text, run.result.steps) == ("Whole.", 3) and not core.has("never")
    assert len({request.raw for request in run.server.requests}) == 1
    refused, cut = [entry for entry in core.log(run.session) if entry["type"] == "step_failed"]
    assert refused["retry_in"] == 1
    assert "".join(row[1] for row in cut["chunks"] if row[0] == "text") == "half-said"


def test_retries_end(core):
    run = core.run(then=error(503, "busy"), max_retries=1).expect("model_error")
    assert len(run.server.requests) == 2 and "busy" in run.result.error and "2 attempts" in run.result.error


@pytest.mark.parametrize(
    "lasting", [error(429, "pay up", code="insufficient_quota"), error(429, "pay up", {"Retry-After": "9000"})]
)
def test_a_lasting_failure_is_not_retried(core, lasting):
    run = core.run(then=lasting).expect("model_error")
    assert len(run.server.requests) == 1 and "pay up" in run.result.error


def test_half_a_call_never_runs(core):
    run = core.run(dropped(bash("touch b")), then=error(400, "No more.")).expect("model_error")
    assert run.result.changed_files == () and run.of("call_started") == []
    assert run.of("step_failed")[0].chunks


def test_a_cut_off_or_empty_reply_is_asked_for_again_but_not_for_ever(core):
    cut = Answer("half-said", bash("touch never").calls, finish="length")
    run = core.run(cut, say(" "), say("Whole.")).expect("completed")
    last = run.server.requests[-1].text
    assert run.result.text == "Whole." and not core.has("never") and "half-said" not in last and "cut off" in last
    run = core.run(then=cut).expect("model_error")
    assert len(run.server.requests) == 4 and "--max-output-tokens" in run.result.error and run.result.text == ""


def test_silent_truncation_draws_a_warning(core):
    usage = {"choices": [], "usage": {"prompt_tokens": 2048, "completion_tokens": 1}}
    reply = raw(event(delta("stop", content="Done.")), event(usage), event("[DONE]"))
    assert "truncating" in core.run(reply, prompt=json.dumps(list(range(6000)))).expect("completed").notices
    assert "truncating" not in core.run(reply).expect("completed").notices
