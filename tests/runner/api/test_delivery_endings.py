"""Turns whose changes are not delivered: read-only ones, and those whose repo fails."""

import errno
import shutil

import pytest

from agent_box.runner.archive.removal import unapplied
from agent_box.runner.sync import delivery
from agent_box.runner.util.home import Home
from tests.support.model_server import after, bash, say


@pytest.mark.parametrize("changes", ["apply", "branch", "keep"])
def test_a_read_only_resume_delivers_nothing_and_says_so(core, changes):
    first = core.run(bash("echo half > a"), max_steps=1, changes=changes).expect("limit")
    again = core.resume(first.session, say("Half way."), mode="read-only", max_steps=5).expect("completed")
    assert not core.has("a") and core.git("branch", "--list", "agent-box/*") == ""
    assert f"agent-box apply {first.session}" in again.notices and again.result.changed_files == ("a",)
    core.apply(first.session)
    assert core.read("a") == "half\n"


BREAKS = {
    "the repo is gone": (lambda core: core.repo.rename(core.folder / "away"), "does not exist"),
    "its .git is gone": (lambda core: shutil.rmtree(core.repo / ".git"), ".git is gone"),
    "git fails": (lambda core: core.write({".git/config": "[broken"}), "bad config"),
}


@pytest.mark.parametrize(
    ("how", "changes"), [*((how, "branch") for how in BREAKS), *((how, "apply") for how in BREAKS if "gone" in how)]
)
def test_a_failed_delivery_gives_a_result_with_the_cause_and_the_way_on(core, how, changes):
    damage, cause = BREAKS[how]
    shutil.copytree(core.repo, core.folder / "copy")
    run = core.run(bash("echo 2 > a"), after(lambda: damage(core), say("Done.")), changes=changes).expect("conflict")
    assert cause in run.result.error and f"agent-box diff {run.session}" in run.result.error
    assert run.result.changed_files == ("a",)
    shutil.copytree(core.folder / "copy", core.repo, dirs_exist_ok=True)
    core.apply(run.session)
    assert core.read("a") == "2\n"


def test_a_repo_that_breaks_between_a_tasks_steps_gives_a_result(core):
    script = bash("echo 2 > a"), after(lambda: shutil.rmtree(core.repo / ".git"), say("One."))
    run = core.task([{"agent": "One."}, {"agent": "Two."}], *script).expect("conflict")
    assert "changes are kept" in run.result.error


@pytest.mark.parametrize(("place", "status"), [("repo", "conflict"), ("home", "sandbox_error")])
def test_an_unreadable_file_is_blamed_on_its_own_place(core, monkeypatch, place, status):
    def refuse(*_, **__):
        raise OSError(errno.EACCES, "Permission denied", str(getattr(core, place) / "a"))

    monkeypatch.setattr(delivery, "apply", refuse)
    error = core.run(bash("echo 2 > a")).expect(status).result.error
    assert "Permission denied" in error and ("AGENT_BOX_HOME" in error) == (place == "home")


def test_only_what_no_branch_holds_is_lost_with_a_session(core):
    session = core.run(bash("touch a b"), changes="branch").expect("completed").session
    assert unapplied(Home(core.home), session) is None
    core.resume(session, bash("echo more > b"), max_steps=1).expect("limit")
    assert unapplied(Home(core.home), session).endswith("1 file: b")
