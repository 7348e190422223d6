"""Weak and strict servers: each run recovers, or ends with the cause."""

import itertools
import json

from agent_box import ModelSettings
from tests.support.model_server import OVERFLOW, Answer, bash, error, say

AS_TEXT = say(json.dumps({"name": "bash", "arguments": {"command": "touch made"}}))


def alternating(answer):
    """Answers as a server whose template refuses a user's message after anything but the model's."""

    def check(seen):
        roles = [message["role"] for message in seen.messages]
        if any(later == "user" and earlier in ("user", "tool") for earlier, later in itertools.pairwise(roles)):
            return error(500, "Conversation roles must alternate user/assistant/user/assistant/...")
        return answer

    return check


def test_roles_that_must_alternate_are_learnt_once_for_the_session(core):
    server = core.serve(then=alternating(say("Done.")))
    first = core.run(model=ModelSettings("openai-compatible/test", server.url)).expect("completed")
    core.resume(first.session, model=ModelSettings()).expect("completed")
    assert len(server.requests) == 3
    core.replay(first.session, strict=True).expect("completed")


def test_a_call_as_text_runs_once_the_model_has_repeated_it(core):
    run = core.run(AS_TEXT, AS_TEXT, say("Made.")).expect("completed")
    assert core.has("made") and len(run.of("call_started")) == 1 and "as text" in run.notices
    assert core.replay(run.session, strict=True).expect("completed").result.changed_files == ("made",)


def test_a_call_as_text_passes_the_gate(core):
    policy = core.policy_file(deny=["bash(touch *)"])
    run = core.run(AS_TEXT, AS_TEXT, say("Denied."), policy_files=[policy])
    assert not core.has("made") and "bash(touch *)" in run.server.results[0]


def test_a_quoted_call_does_not_run(core):
    run = core.run(AS_TEXT, say(f"It looks like {AS_TEXT.text}, you see.")).expect("completed")
    assert not core.has("made") and "was not run" in run.notices


def test_a_call_that_stays_unreadable_ends_the_run_with_the_fix(core):
    run = core.run(then=say('<tool_call>{"name": "bash", "argu')).expect("model_error")
    assert "--jinja" in run.result.error


def test_a_call_that_the_server_refuses_is_told_to_the_model(core):
    run = core.run(error(400, "No tool named shell", code="tool_use_failed"), say("Done.")).expect("completed")
    assert "No tool named shell" in run.server.requests[1].text


def test_the_cap_follows_the_credit_and_the_servers_own_cut(core):
    run = core.run(error(402, "You can only afford 2000 tokens"), say("Done.")).expect("completed")
    assert [seen.body.get("max_tokens") for seen in run.server.requests] == [None, 1800]
    run = core.run(Answer("Half", finish="length"), say("Done.")).expect("completed")
    assert [seen.body.get("max_tokens") for seen in run.server.requests] == [None, 16_000]


def test_a_cut_off_summary_is_asked_for_again_and_never_taken_unsaid(core):
    start = [bash("echo one"), bash("echo two"), OVERFLOW]
    cut = Answer("Half of it", finish="length")
    run = core.run(*start, cut, say("All of it"), say("Done.")).expect("completed")
    assert [event.summary for event in run.of("compacted")] == ["All of it"]
    run = core.run(*start, *[cut] * 4, say("Done.")).expect("completed")
    assert "only its start" in run.notices and "were cut off" in run.server.requests[-1].text


def test_a_rate_limit_is_waited_out_longer_than_an_error(core):
    limited, broken = (core.run(*[error(status, "No")] * 4, say("Done.")) for status in (429, 500))
    assert limited.of("step_failed")[-1].retry_in > 20 > 5 > broken.of("step_failed")[-1].retry_in
