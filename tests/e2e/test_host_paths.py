"""Calls that name the repo by its place on the host."""

import shutil

import pytest

from tests.support.model_server import bash, call

pytestmark = pytest.mark.slow


def test_they_lead_to_the_workspace_under_its_rules_and_replay_elsewhere(project):
    project.commit({"latin": b"th\xe9\n"})
    repo = project.repo
    run = project.run(
        call("write", path=f"{repo}/notes.txt", content="x\n"),
        call("write", path=f"{repo}/locked", content="x\n"),
        call("glob", pattern=f"{repo}/*.txt"),
        call("grep", pattern="th", path=f"{repo}/latin"),
        bash(f"cat {repo}/notes.txt"),
        flags=["--deny", "edit(/locked)"],
    ).expect(0)
    _, locked, found, latin, command = run.server.results
    assert project.has("notes.txt") and "denied and did not run" in locked and "notes.txt" in found
    assert "UTF-8" in latin and "use /workspace" in command
    bundle = project.folder / "run.bundle"
    project.cli("export", run.session, "-o", bundle).expect(0)
    shutil.copytree(repo, project.folder / "elsewhere")
    project.replay(bundle, "--strict", "--mode", "auto", "--repo", project.folder / "elsewhere").expect(0)
