"""Deterministic and hybrid replay."""

import pytest

import agent_box
from agent_box.policies.shell.patterns import Pattern
from tests.support.core import YES, Answers
from tests.support.model_server import OVERFLOW, Answer, bash, call, error, say


def test_a_replay_crosses_retries_compactions_approvals_and_a_change_of_mode(core):
    script = error(500, "oops"), bash("seq 3000; touch a"), Answer("cut", finish="length"), OVERFLOW, say("A summary.")
    user = Answers(YES, agent_box.Answer(False, "not that"))
    core.run(*script, bash("mkdir no"), say("One."), mode="ask", approver=user).expect("completed")
    session = core.resume("last", bash("cp a b"), say("Two.")).expect("completed").session
    del core.env["LLM_API_KEY"]
    result = core.replay(session, strict=True).expect("completed").result
    assert (result.text, result.steps, result.changed_files) == ("Two.", 9, ("a", "b"))
    assert "not that" in result.denials[0].reason and result.usage.input_tokens == 0

    def conversation(name):
        told = ("message_added", "compacted", "call_finished")
        return [entry["text"] for entry in core.log(name) if entry["type"] in told]

    assert conversation(result.session) == conversation(session)


def test_the_first_divergence_is_named_and_shown(core):
    core.commit({"secret": "x"})
    session = core.run(bash("cat secret"), bash("rm README.md"), bash("date +%N > stamp")).expect("completed").session

    def divergence(**settings):
        found = core.replay(session, **settings).expect("diverged").result.divergence
        return found.step, found.what

    step, what = divergence()
    assert step == 3 and "stamp" in what and f"-{core.read('stamp')}" in what
    step, what = divergence(mode="ask")
    assert step == 2 and "needs approval" in what
    step, what = divergence(policy_files=[core.policy_file(deny=["read(secret)"])])
    assert step == 1 and "now exited with 1" in what


def test_a_hybrid_replay_forks_with_the_recorded_history(core):
    first = core.run(bash("date +%N"), bash("touch a"), bash("touch b"), changes="keep").expect("completed")
    fork = core.replay(first.session, bash("touch c"), live_from=3, max_steps=2).expect("completed")
    assert fork.server.requests[0].raw == first.server.requests[2].raw and fork.result.changed_files == ("a", "c")
    assert core.resume(fork.session, bash("ls")).expect("completed").server.results[-1] == "README.md\na\nc"
    stopped = core.replay(first.session, bash("rm a") + bash("touch d"), live_from=3, deny=["bash(rm *)"])
    assert stopped.expect("blocked").result.changed_files == ("a",) and core.git("status", "--porcelain") == ""
    with pytest.raises(agent_box.UsageError, match="1 to 4"):
        core.replay(first.session, live_from=9)


def test_results_are_sized_as_in_the_recording_after_an_overflow(core):
    core.run(bash("seq 5000"), OVERFLOW, say("A summary."), bash("seq 3000")).expect("completed")
    again = core.resume("last", bash("seq 3000")).expect("completed")
    cut, whole = again.server.results
    assert "/outputs" in cut and "/outputs" not in whole
    core.replay(again.session, strict=True).expect("completed")


def test_what_a_resume_lost_is_lost_in_the_replay_too(core):
    async def compact_then_go_on(session):
        await session.compact()
        await session.turn("Go on.")

    session = core.run(bash("mkdir /tmp/x"), bash("sleep 600", background=True)).session
    script = say("A summary."), bash("mkdir /tmp/x"), call("job", id=1)
    run = core.converse(compact_then_go_on, *script, session=session).expect("completed")
    assert "ended when its container stopped" in run.server.results[-1]
    core.replay(session, strict=True).expect("completed")


def test_a_recording_replays_that_relied_on_a_wider_always_than_is_saved_today(core, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr("agent_box.policies.shell.rules.suggest", lambda words: Pattern((words[0].text,), True))
        always = Answers(agent_box.Answer(True, always=True))
        run = core.run(bash("rm a"), bash("rm b"), mode="ask", approver=always).expect("completed")
    core.replay(run.session).expect("completed")
