"""Signals, unread output, and dead or frozen containers."""

import json
import os
import signal
import subprocess
import threading
import time

import pytest

from tests.e2e.helpers import kill_container, logged, until, wait_for_file
from tests.support import images
from tests.support.model_server import after, bash, say, stalled
from tests.support.project import COMMAND

pytestmark = pytest.mark.slow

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


@pytest.mark.parametrize("during", ["a command", "a reply", "the last checkpoint"])
def test_sigint_on_a_frozen_container_ends_the_run_and_keeps_its_work(project, during):
    frozen = threading.Event()

    def freeze():
        images.docker("pause", *project.containers())
        frozen.set()

    if during == "a command":
        run = project.start(BUSY)
        wait_for_file(project, "/tmp/busy")
        freeze()
    else:
        reply = stalled(say("Hm")) if during == "a reply" else say("Done.")
        run = project.start(bash("echo half > a"), after(freeze, reply))
    until(frozen.is_set)
    time.sleep(1)
    run.process.send_signal(signal.SIGINT)
    run.process.wait(60)
    assert run.expect(130, "interrupted").result["changed_files"] == ["a"]
    until(lambda: not project.containers())


def test_a_suspended_runner_loses_no_finished_call(project):
    run = project.start(bash("touch /tmp/busy; sleep 4; echo finished", timeout=6))
    wait_for_file(project, "/tmp/busy")
    run.process.send_signal(signal.SIGSTOP)
    time.sleep(37)  # the watchdog is the call's timeout plus 30 s
    run.process.send_signal(signal.SIGCONT)
    assert run.expect(0, "completed").server.results == ["finished"]


@pytest.mark.parametrize("reader", ["comes back", "stays away"])
def test_one_signal_ends_a_run_whose_reader_has_stopped(project, reader):
    server = project.serve(bash("touch a"), say("word " * 100_000) + bash("sleep 999"))
    command = [COMMAND, *project.arguments(server, output="jsonl")]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=project.repo, env=project.env, **pipes) as process:
        until(lambda: any(os.path.getsize(log) > 500_000 for log in project.home.glob("sessions/*/events.jsonl")))
        process.terminate()
        if reader == "comes back":
            time.sleep(2)
            *_, result = map(json.loads, process.stdout)
            assert result["status"] == "interrupted" and result["changed_files"] == ["a"]
        assert process.wait(60) == 143
        assert (b"stopped reading" in process.stderr.read()) == (reader == "stays away")
    (session,) = (project.home / "sessions").iterdir()
    assert project.log(session.name)[-1]["status"] == "interrupted"
