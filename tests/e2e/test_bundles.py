import shutil
import stat

import pytest

from tests.e2e.helpers import sentence, wait_for_file
from tests.support.model_server import bash, say

pytestmark = pytest.mark.slow

AUTO = ("--mode", "auto")


def exported(project, session="last"):
    bundle = project.folder / "run.bundle"
    project.cli("export", session, "-o", bundle).expect(0)
    return bundle


def move(project):
    """As on another machine: an empty folder, and no state."""
    for folder in (project.repo, project.home):
        shutil.rmtree(folder)
    project.repo.mkdir()


def replay(project, bundle, *flags):
    return project.cli("replay", bundle, "--output", "json", *flags)


def test_a_bundle_replays_with_its_history_and_without_the_repo(project):
    project.git("tag", "--annotate", "--message", "One", "v1")
    project.commit({"a.txt": "a\n"})
    project.write({"loose": "x\n"})
    script = bash("git describe > seen; git log --format=%H >> seen; cat loose >> seen; ln -s a.txt $'caf\\xe9'")
    session = project.run(script, say("Done.")).expect(0).session
    assert project.read("seen").startswith("v1-1-g")
    project.commit({"b.txt": "b\n"})
    project.run(bash("git log --oneline; cat b.txt"), say("Again."), command=("resume", session)).expect(0)
    project.cli("undo", session).expect(0)
    bundle = exported(project)
    assert stat.S_IMODE(bundle.stat().st_mode) == 0o600
    move(project)
    assert "--mode auto" in sentence(replay(project, bundle).expect(2))
    replayed = replay(project, bundle, *AUTO, "--strict").expect(0, "completed")
    assert "seen" in replayed.result["changed_files"] and not list(project.repo.iterdir())
    replay(project, exported(project, replayed.session), *AUTO, "--strict").expect(0, "completed")


def test_a_running_or_killed_session_is_exported_as_far_as_it_got(project):
    run = project.start(bash("echo one > one"), bash("touch /tmp/waiting; sleep 100"))
    wait_for_file(project, "/tmp/waiting")
    running = exported(project).read_bytes()
    run.process.kill()
    run.wait()
    (log,) = project.home.glob("sessions/*/events.jsonl")
    log.write_bytes(log.read_bytes() + b'{"type":"call_fin')
    bundle = exported(project)
    assert bundle.read_bytes() == running
    assert replay(project, bundle, *AUTO).expect(0).result["changed_files"] == ["one"]


def test_a_lost_commit_is_noted_and_the_files_still_replay(project):
    project.run(bash("cp README.md copy"), say("Done.")).expect(0)
    shutil.rmtree(project.repo / ".git")
    assert "without their history" in project.cli("export", "last", "-o", "run.bundle").expect(0).stderr
    replay(project, "run.bundle", *AUTO).expect(0, "completed")
