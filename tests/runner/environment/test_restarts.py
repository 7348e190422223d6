"""Containers that die, and volumes that are lost."""

import pytest

from tests.support.model_server import after, bash

BUSY = bash("echo half > a; sleep 600")


def test_two_deaths_are_survived_and_neither_passes_as_output(core):
    run = core.run(BUSY, after(core.engine.kill, bash("cat a")), on_sleep=core.engine.kill).expect("completed")
    during, between = run.server.results
    assert "unknown" in during and "restarted" in during and "exit code" not in during
    assert between.startswith("half\n") and "restarted" in between and core.read("a") == "half\n"
    assert core.engine.started == 3


@pytest.mark.parametrize("mode", ["auto", "read-only"])
def test_the_third_death_ends_the_run(core, mode):
    run = core.run(then=after(core.engine.kill, bash("touch a")), mode=mode).expect("sandbox_error")
    assert len(run.server.requests) == 3 and "3 times" in run.result.error
    assert ["Read-only" in text for text in run.server.results] == [mode == "read-only"] * 2
    assert len(run.of("call_finished")) == 3 and not core.has("a") and core.engine.running == []


def test_a_death_that_takes_the_volumes_loses_only_the_call_under_way(core):
    def evict():
        core.engine.lose_volumes()
        core.engine.kill()

    run = core.run(bash("touch first"), BUSY, bash("ls"), on_sleep=evict).expect("completed")
    _, during, listing = run.server.results
    assert "unknown" in during and "rebuilt" in during and listing == "README.md\nfirst"
    assert core.git("status", "--porcelain") == "?? first\n"


def test_an_interrupt_during_a_command_keeps_its_work_and_answers_every_call(core):
    run = core.run(BUSY + bash("touch b"), on_sleep=core.interrupt).expect("interrupted")
    running, waiting = (event.text for event in run.of("call_finished"))
    assert "unknown" in running and "never started" in waiting
    assert run.result.changed_files == ("a",) and not core.has("a") and core.engine.started == 1
