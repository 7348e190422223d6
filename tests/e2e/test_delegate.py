"""Subagents in a real container, from the command."""

import threading

import pytest

from tests.support.model_server import after, call, say, stalled
from tests.support.project import PATIENCE
from tests.support.subagents import delegate, once, read, requests_of, team


def test_their_searches_overlap_keep_their_own_files_and_replay(project):
    project.commit({name: f"a line about the {name} side\n" * 3000 for name in ("left", "right")})
    both = threading.Barrier(2)

    def search(side, number):
        wide = call("grep", pattern=side) + call("glob", pattern="*")
        return [once(both, wide), call("read", path=f"/outputs/step1-{number}-1-1.txt", limit=1), say(f"found-{side}")]

    script = team([delegate("left", "right")], left=search("left", 1), right=search("right", 2))
    run = project.run(then=script, mode="read-only", output="jsonl").expect(0, "completed")
    for side in ("left", "right"):
        assert f"{side}:1:a line" in requests_of(run.server, side)[-1].results[-1]
    assert requests_of(run.server)[-1].results == ["found-left", "found-right"]
    assert {event.get("agent") for event in run.events} == {None, "1.1", "1.2"}
    project.replay(run.session, "--strict").expect(0, "completed")


@pytest.mark.slow
def test_a_runner_that_is_killed_among_them_resumes(project):
    waiting = threading.Barrier(3)
    script = [read(), after(waiting.wait, stalled(say("hm")))]
    run = project.start(then=team([delegate("left", "right")], left=script, right=script))
    waiting.wait(PATIENCE)
    run.process.kill()
    run.wait()
    resumed = project.resume("last", prompt=None).expect(0, "completed")
    assert ["was stopped" in text for text in resumed.server.requests[0].results] == [True, True]
    project.replay(resumed.session, "--strict").expect(0, "completed")


@pytest.mark.slow
def test_the_terminal_shows_them_at_work_asks_in_their_name_and_escape_stops_them(project):
    project.commit({"private": "x\n"})
    script = team([delegate("left", "right")], left=[read("private"), stalled(say("hm"))], right=[stalled(say("hm"))])
    run = project.terminal(then=script, flags=project.policy(ask=["read(private)"]))
    run.child.expect("Subagent 1.1 wants to call read")
    run.child.expect("Allow")
    run.child.send("y")
    run.child.expect("1 call · read private")
    run.child.expect("2 subagents at work")
    run.child.send("\x1b")
    assert run.expect(130).stdout.count("This subagent was stopped") == 2
