import os
import shutil
import time
from contextlib import closing

import pytest

from tests.e2e.helpers import sentence, until
from tests.support.model_server import bash, say, stalled
from tests.support.project import TerminalRun

pytestmark = pytest.mark.slow

KEEP = ["--changes", "keep"]


def listed(project):
    return [(each["session"], each["status"]) for each in project.cli("sessions", "--output", "json").expect(0).result]


def age(project, session, days):
    os.utime(project.home / "sessions" / session / "events.jsonl", (time.time() - days * 86400,) * 2)


def with_volumes(project):
    return {name.split("-")[2] for name in project.volumes()}


def test_a_session_is_listed_shown_and_removed_and_its_neighbour_still_works(project):
    first = project.run(bash("echo one > a.txt"), say("Wrote it."), flags=KEEP).expect(0).session
    second = project.run(bash("echo two > b.txt"), say("Done."), flags=KEEP).expect(0).session
    assert listed(project) == [(second, "completed"), (first, "completed")]
    shown = project.cli("show", first[:8]).expect(0).stdout
    assert all(part in shown for part in ("> Do the task.", "Step 1", "echo one", "a.txt (new)", "Wrote it."))
    assert "never applied, to 1 file: a.txt" in project.cli("rm", first).expect(0).stderr
    assert listed(project) == [(second, "completed")] and with_volumes(project) == {second}
    project.cli("apply", second).expect(0)
    assert project.read("b.txt") == "two\n"
    assert project.cli("rm", "last").expect(0).stderr == ""
    assert not project.volumes() and not [*project.home.glob("stores/*"), *project.home.glob("sessions/*")]


def test_a_running_session_is_left_alone_and_a_killed_one_is_interrupted(project):
    run = project.start(stalled(say("Hm")))
    until(lambda: run.server.requests)
    [(session, status)] = listed(project)
    assert status == "running" and "in use" in sentence(project.cli("rm", session).expect(2))
    age(project, session, 40)
    assert project.cli("prune", "--yes").expect(0).stdout == "Nothing to remove.\n" and project.containers()
    run.process.kill()
    run.wait()
    assert listed(project) == [(session, "interrupted")]
    (project.home / "sessions" / session / "events.jsonl").write_text("nonsense\n")
    project.cli("rm", session).expect(0)
    assert not project.volumes() and not project.containers() and not [*project.home.glob("stores/*")]


def test_prune_keeps_unapplied_work_until_told_and_expired_volumes_are_rebuilt(project):
    applied = project.run(bash("echo one > a.txt"), say("Done.")).expect(0).session
    kept = project.run(bash("echo two > b.txt"), say("Done."), flags=KEEP).expect(0).session
    stray = project.run(say("Done.")).expect(0).session
    shutil.rmtree(project.home / "sessions" / stray)
    age(project, applied, 31)
    age(project, kept, 31)
    plan = project.cli("prune", "--dry-run").expect(0).stdout
    assert f"Would remove session {applied}" in plan and f"Would keep session {kept}" in plan and "Would free" in plan
    assert len(listed(project)) == 2 and with_volumes(project) == {applied, kept, stray}
    assert f"Kept session {kept}" in project.cli("prune").expect(0).stdout
    assert listed(project) == [(kept, "completed")] and not project.volumes()
    resumed = project.run(bash("cat a.txt b.txt"), say("Done."), command=("resume", kept), flags=KEEP).expect(0)
    assert "one\ntwo" in resumed.server.results[-1]
    for answer, left in (("n", 1), ("y", 0)):
        with closing(TerminalRun(None, ["prune", "--older-than", "0"], project.repo, project.env)) as run:
            run.child.expect("b.txt")
            run.child.sendline(answer)
            run.expect(0)
        assert len(listed(project)) == left
