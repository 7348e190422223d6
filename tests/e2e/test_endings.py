"""Signals and dead containers."""

import signal

from tests.e2e.helpers import kill_container, logged, until, wait_for_file
from tests.support.model_server import after, bash, say, stalled

BUSY = bash("echo half > a; touch /tmp/busy; sleep 999")


def test_sigint_during_a_command_keeps_its_work_and_answers_every_call(project):
    run = project.start(BUSY + bash("touch b"))
    wait_for_file(project, "/tmp/busy")
    run.process.send_signal(signal.SIGINT)
    run.expect(130, "interrupted")
    running, waiting = (event["text"] for event in logged(project, run, "call_finished"))
    assert "unknown" in running and "never started" in waiting
    assert run.result["changed_files"] == ["a"] and not project.has("a") and project.containers() == []


def test_sigterm_during_a_reply_leaves_it_out_of_the_history(project):
    run = project.start(stalled(say("Half a")))
    until(run.server.stalling.is_set)
    run.process.terminate()
    run.expect(143, "interrupted")
    assert [event["type"] for event in project.log(run.session)[-2:]] == ["step_failed", "turn_finished"]
    assert run.result["text"] == "" and project.containers() == []


def test_no_container_outlives_sigkill_and_the_checkpoint_is_in_the_log(project):
    run = project.start(bash("touch first"), BUSY)
    wait_for_file(project, "/tmp/busy")
    run.process.kill()
    until(lambda: not project.containers())
    (session,) = (project.home / "sessions").iterdir()
    changes = [change["path"] for event in project.log(session.name) for change in event.get("changes", ())]
    assert changes == ["first"] and project.git("status", "--porcelain") == ""


def test_two_deaths_are_survived_and_neither_passes_as_output(project):
    run = project.start(BUSY, after(lambda: kill_container(project), bash("cat a; git status --short")))
    wait_for_file(project, "/tmp/busy")
    kill_container(project)
    run.expect(0, "completed")
    during, between = run.server.results
    assert "unknown" in during and "restarted" in during and "exit code" not in during
    assert between.startswith("half\n?? a") and "restarted" in between and project.read("a") == "half\n"
