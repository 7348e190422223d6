"""Sessions that go on in a later invocation, and the check that decides when they are done."""

import pytest

from agent_box import UsageError, testing
from tests.support.model_server import bash, say


def test_settings_are_kept_and_a_lost_volume_is_rebuilt(core):
    first = core.run(bash("echo one > a"), changes="keep", deny=["bash(rm *)"], context_window=50_000)
    core.engine.lose_volumes()
    again = core.resume(first.expect("completed").session[:5], bash("cat a"), bash("rm a"), mode=None)
    assert again.expect("completed").server.results[-2] == "one" and "denied" in again.server.results[-1]
    assert "rebuilt" in again.server.requests[0].text and not core.has("a") and again.result.steps == 3
    header = [entry for entry in core.log(first.session) if entry["type"] == "header_set"][-1]
    assert header["settings"]["context_window"] == {"value": 50_000, "origin": "caller"}


def test_a_turn_that_never_started_or_was_never_delivered_can_be_resumed(core):
    core.engine.reachable = False
    core.run(prompt="the-task").expect("sandbox_error")
    core.engine.reachable = True
    limited = core.resume("last", bash("touch a"), prompt=None, max_steps=1).expect("limit")
    assert "the-task" in limited.server.requests[0].text
    assert core.replay(limited.session, live_from=2).expect("completed").result.changed_files == ("a",)
    core.resume(limited.session, prompt=None, check="false", attempts=1).expect("failed")
    assert not core.resume(limited.session, prompt=None, check="true").expect("completed").server.requests
    assert core.has("a")
    with pytest.raises(UsageError, match="give a prompt"):
        core.resume(limited.session, prompt=None)


def test_a_callers_own_model_is_given_the_conversation_so_far(core):
    first = core.run(bash("echo one > a"), prompt="the-task").expect("completed")
    model = testing.ScriptedModel(testing.call("bash", command="cat a"), testing.say("Seen."))
    again = core.resume(first.session, hooks={"model": model}).expect("completed")
    texts = [message.text for message in model.requests[-1].messages]
    assert "the-task" in texts and texts[-1] == "one" and again.result.text == "Seen."


def test_the_check_decides_and_leaves_no_changes(core):
    check = "touch report; test -e fixed && exit 0; echo '``` still broken'; exit 4"
    failed = core.run(bash("touch tried"), check=check, attempts=2).expect("failed")
    assert (failed.result.check, failed.result.steps) == (4, 3) and not core.has("tried")
    assert "````\n``` still broken\n````" in failed.server.requests[-1].text
    fixed = core.resume(failed.session, say("Fixed."), bash("touch fixed")).expect("completed")
    assert fixed.result.check == 0 and core.git("status", "--porcelain") == "?? fixed\n?? tried\n"
    core.replay(fixed.session, strict=True).expect("completed")


def test_an_interrupted_check_leaves_no_changes(core):
    run = core.run(bash("touch a"), check="touch report; sleep 600", on_sleep=core.interrupt).expect("interrupted")
    assert run.result.changed_files == ("a",)
