"""Deterministic and hybrid replay."""

from tests.e2e.test_long_runs import OVERFLOW
from tests.support.model_server import Answer, bash, error, say


def test_a_replay_crosses_retries_compactions_approvals_and_a_change_of_mode(project):
    script = error(500, "oops"), bash("seq 3000; touch a"), Answer("cut", finish="length"), OVERFLOW, say("A summary.")
    run = project.terminal(*script, bash("mkdir no"), say("One."))
    for answer in ("y", "n not that"):
        run.child.expect(r"Allow\?")
        run.child.sendline(answer)
    run.expect(0)
    session = project.resume("last", bash("cp a b"), say("Two.")).expect(0).session
    del project.env["LLM_API_KEY"]
    result = project.replay(session, "--strict").expect(0, "completed").result
    assert (result["text"], result["steps"], result["changed_files"]) == ("Two.", 9, ["a", "b"])
    assert "not that" in result["denials"][0]["reason"] and result["usage"]["input_tokens"] == 0

    def conversation(name):
        told = ("message_added", "compacted", "call_finished")
        return [entry["text"] for entry in project.log(name) if entry["type"] in told]

    assert conversation(result["session"]) == conversation(session)


def test_the_first_divergence_is_named_and_shown(project):
    project.commit({"secret": "x"})
    session = project.run(bash("cat secret"), bash("rm README.md"), bash("date +%N > stamp")).expect(0).session

    def divergence(*flags):
        return tuple(project.replay(session, *flags).expect(1, "diverged").result["divergence"].values())

    step, what = divergence()
    assert step == 3 and "stamp" in what and f"-{project.read('stamp')}" in what
    step, what = divergence("--mode", "ask")
    assert step == 2 and "needs approval" in what
    step, what = divergence(*project.policy(deny=["read(secret)"]))
    assert step == 1 and "now exited with 1" in what


def test_a_hybrid_replay_forks_with_the_recorded_history(project):
    first = project.run(bash("date +%N"), bash("touch a"), bash("touch b"), flags=["--changes", "keep"]).expect(0)
    replay = {"command": ("replay", first.session, "--live-from", 3), "prompt": None}
    fork = project.run(bash("touch c"), flags=["--max-steps", 2], **replay).expect(0)
    assert fork.server.requests[0].raw == first.server.requests[2].raw and fork.result["changed_files"] == ["a", "c"]
    assert project.resume(fork.session, bash("ls")).expect(0).server.results[-1] == "README.md\na\nc"
    stopped = project.run(bash("rm a") + bash("touch d"), flags=["--deny", "bash(rm *)"], **replay).expect(3, "blocked")
    assert stopped.result["changed_files"] == ["a"] and project.git("status", "--porcelain") == ""
    assert "1 to 4" in project.cli("replay", first.session, "--live-from", 9).expect(2).stderr


def test_results_are_sized_as_in_the_recording_after_an_overflow(project):
    project.run(bash("seq 5000"), OVERFLOW, say("A summary."), bash("seq 3000")).expect(0)
    again = project.resume("last", bash("seq 3000")).expect(0)
    cut, whole = again.server.results
    assert "/outputs" in cut and "/outputs" not in whole
    project.replay(again.session, "--strict").expect(0, "completed")
