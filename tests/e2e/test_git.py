"""Git in the sandbox through a session's life: turns, the user's commits, read rules, undo, export and replay."""

import re

import pytest

from tests.e2e.helpers import sentence
from tests.e2e.test_bundles import AUTO, exported, move, replay
from tests.support.model_server import bash, say

pytestmark = pytest.mark.slow

SECRET = "DUMMY-SECRET"
DENY = ["--deny", "read(.env)"]
BRANCH = ["--changes", "branch", "--branch", "work"]
SEARCH = "git cat-file --batch-all-objects --batch | grep -ac DUMMY-SECRET; true"


def said(run):
    return [result.strip() for result in run.server.results]


def test_the_agents_branches_and_stashes_outlast_a_users_commit(project):
    project.commit({"a": "1\n"})
    work = "git switch -qc feat; echo feat > a; git commit -qam Feat; git switch -q main; echo st > a; git stash -q"
    session = project.run(bash(work), say("Done.")).expect(0).session
    project.commit({"b": "1\n"})
    run = project.resume(session, bash("git show feat:a stash:a; git rev-parse HEAD; git status -s"), say("Done."))
    assert said(run.expect(0))[-1].split() == ["feat", "st", project.git("rev-parse", "HEAD").strip()]


def test_refs_follow_the_user_while_the_agent_is_on_its_own_commit(project):
    flags = ["--changes", "branch", "--branch", "work"]
    session = (
        project.run(bash("echo 1 > a; git add a; git commit -qm One"), say("Done."), flags=flags).expect(0).session
    )
    project.commit({"b": "1\n"})
    project.git("branch", "other")
    look = bash("git log -1 --format=%s; git ls-tree --name-only other b; echo 2 > a; git commit -qm Two a")
    run = project.resume(session, look, say("Done."), flags=["--base", "other"]).expect(0)
    assert said(run)[-1].split() == ["One", "b"]
    assert project.git("log", "--format=%s", "main..work").split() == ["Two", "One"]
    project.git("branch", "-D", "other")
    project.cli("undo", session, "--to", "0").expect(0)
    run = project.resume(session, bash("git rev-parse HEAD; git status -s; git branch"), say("Done.")).expect(0)
    assert said(run)[-1].split() == [project.git("rev-parse", "HEAD").strip(), "*", "main"]
    replay(project, session).expect(0, "completed")


def test_an_idle_turn_keeps_the_agents_commits_on_the_branch(project):
    session = project.run(bash("echo 1 > a; git add a; git commit -qm One"), say("."), flags=BRANCH).expect(0).session
    project.commit({"b": "1\n"})
    for _ in range(2):
        run = project.resume(session, bash("git log -1 --format=%s; git rev-parse USER_HEAD"), say(".")).expect(0)
        assert said(run)[-1].split() == ["One", project.git("rev-parse", "HEAD").strip()]
        assert project.git("log", "--format=%s", "main..work").split() == ["One"]
        assert "rewritten" not in run.stderr and "may undo" not in run.stderr


@pytest.mark.parametrize(
    "work",
    [
        "echo 2 > a; git commit -qam Agent",
        "git switch -qc feat",
        "git switch -q --detach; echo 2 > a; git commit -qam Agent",
    ],
)
def test_head_follows_a_user_who_has_all_the_agents_work(project, work):
    project.commit({"a": "1\n"})
    first = project.run(bash(f"{work}; git rev-parse HEAD"), say(".")).expect(0)
    project.commit({"a": "3\n", "b": "1\n"})
    tidy = bash(f"git status -s; git stash -qu; git branch --contains {said(first)[0]} | grep -q . && echo kept")
    run = project.resume(first.session, tidy, say(".")).expect(0)
    assert said(run)[-1] == "kept" and project.git("status", "-s") == ""
    assert "Your HEAD has followed" in str(run.server.requests[0]) and "Not delivered" not in run.stderr


@pytest.mark.parametrize(
    ("changes", "work", "revert"),
    [
        (BRANCH, "", "git stash -qu"),
        (["--changes", "keep"], "", "git checkout -q .; git clean -qf"),
        ([], "git switch -qc feat;", "git switch -q feat"),
    ],
)
def test_a_delivery_that_undoes_the_users_commits_says_so(project, changes, work, revert):
    project.commit({"a": "1\n", "b": "1\n"})
    session = project.run(bash(f"{work} echo 2 > a; git commit -qam Two"), say("."), flags=changes).expect(0).session
    project.commit({"b": "2\n", "c": "1\n"})
    run = project.resume(session, bash(revert), say(".")).expect(0)
    delivery = project.cli("apply", session).expect(0) if "keep" in changes else run
    assert "so check them: b, c" in delivery.stderr
    assert ("USER_HEAD" in str(run.server.requests[0])) == bool(changes)


def test_stashes_and_side_branches_are_named(project):
    project.commit({"a": "1\n"})
    work = "git branch idle; git switch -qc fix; echo 2 > a; git commit -qam Fix; git switch -q main"
    run = project.run(bash(f"{work}; echo 1 > n; git stash -qu"), say(".")).expect(0)
    named = "commits on the branch fix and 1 stash"
    assert named in run.stderr and f"agent-box resume {run.session}" in run.stderr
    assert named in project.cli("rm", run.session).expect(0).stderr


def test_side_work_that_was_brought_in_is_not_named(project):
    session = project.run(bash("echo 1 > n; git stash -qu"), say(".")).expect(0).session
    assert "stash" not in project.resume(session, bash("git stash pop -q"), say(".")).expect(0).stderr
    replay(project, session).expect(0, "completed")
    assert "dropped" not in project.cli("rm", session).expect(0).stderr


def test_the_model_gets_the_commit_of_a_base_that_has_no_name_in_the_sandbox(core):
    core.commit({"a": "1\n"})
    old = core.git("rev-parse", "HEAD").strip()
    core.commit({"a": "2\n"})
    core.git("update-ref", "refs/remotes/up/dev", old)
    core.git("symbolic-ref", "refs/remotes/up/HEAD", "refs/remotes/up/dev")
    run = core.run(say("."), base=("up", "main@{1}", "up/dev", old)).expect("completed")
    told = re.findall(r"the base (\S+) is the commit (\w+)", str(run.server.requests[0]))
    assert told == [("up", old), ("main@{1}", old)]


def test_a_new_read_rule_says_what_becomes_of_the_branch(project):
    project.commit({".env": SECRET})
    work = bash("echo 1 > a; echo more >> .env; git add -A; git commit -qm One")
    session = project.run(work, say("."), flags=BRANCH).expect(0).session
    tip = project.git("rev-parse", "work").strip()
    stderr = project.resume(session, say("."), flags=DENY).expect(0).stderr
    assert f"Its old tip is {tip}" in stderr and "leave the branch" in stderr and "are gone" in stderr
    assert "your version" not in stderr and "unapplied" not in stderr


def test_a_new_read_rule_speaks_of_no_commits_if_there_were_none(core):
    core.commit({".env": SECRET})
    notices = core.resume(core.run(say(".")).session, say("."), deny=("read(.env)",)).notices
    assert "made anew" in notices and "are gone" not in notices


def test_a_wrong_base_stops_the_run(project):
    assert "--base 'nope' names no commit" in sentence(project.run(flags=["--base", "nope"]).expect(2))


def test_a_revert_leaves_filtered_and_marked_files_alone(project):
    for side in ("clean", "smudge"):
        project.git("config", f"filter.scramble.{side}", "tr a-z n-za-m")
    project.commit({".gitattributes": "*.vault filter=scramble\n", "a.vault": "hello\n", "db.ini": "shared\n"})
    project.git("update-index", "--assume-unchanged", "db.ini")
    project.write({"db.ini": "mine\n"})
    revert = bash("git status -s; echo x > a.vault; git checkout -q .; git stash -q; git reset -q --hard; echo end")
    edit = bash("echo more >> a.vault; git commit -qam More")
    run = project.run(revert, edit, say("Done."), flags=["--changes", "branch", "--branch", "work"]).expect(0)
    assert said(run)[0] == "end" and run.result["changed_files"] == ["a.vault"]
    assert project.git("show", "work:a.vault") == "uryyb\nzber\n"


def test_a_change_is_reviewed_exported_and_replayed_without_a_denied_file(project):
    project.commit({".env": SECRET})
    project.git("switch", "-qc", "topic")
    project.commit({"feature": "1\n"})
    look = bash(f"git diff --name-only HEAD^1 HEAD; git diff --name-only main...HEAD; {SEARCH}; git rev-parse HEAD")
    run = project.run(look, say("Done."), mode="read-only", flags=DENY).expect(0)
    assert said(run)[0].split()[:3] == ["feature", "feature", "0"]
    assert "under other ids" in run.stderr and "under other ids" in str(run.server.requests[0])
    bundle = exported(project)
    move(project)
    replay(project, bundle, "--strict").expect(0, "completed")


def test_a_stricter_replay_keeps_the_history_but_for_the_denied_file(project):
    project.commit({".env": SECRET})
    project.commit({"feature": "1\n"})
    script = bash(f"git diff --name-only HEAD^ HEAD > seen; [ -e .env ] || ! ({SEARCH}) | grep -v '^0'")
    session = project.run(script, say("Done.")).expect(0).session
    replay(project, session, *DENY).expect(0, "completed")
    bundle = exported(project, session)
    move(project)
    replayed = replay(project, bundle, *AUTO, *DENY).expect(0, "completed")
    exported(project, replayed.session)


def test_a_rule_that_is_added_later_removes_the_agents_copies_too(project):
    project.write({"notes": SECRET})
    session = project.run(bash("git add notes; git commit -qm Notes"), say("Done.")).expect(0).session
    run = project.resume(session, bash(SEARCH), say("Done."), flags=["--deny", "read(notes)"]).expect(0)
    assert said(run)[-1] == "0" and "made anew" in run.stderr


def with_a_secret_on_main(project):
    project.git("config", "filter.c.clean", "base64")
    project.git("config", "filter.c.smudge", "base64 -d")
    project.commit({".gitattributes": "*.sec filter=c\n"})
    project.git("branch", "topic")
    project.commit({"new.sec": "plain\n", "other": "1\n"})
    project.git("switch", "-q", "topic")
    project.commit({"x": "1\n"})
    return bash("git merge -q --no-edit main")


def test_a_merged_file_is_not_encrypted_twice(project):
    merge = with_a_secret_on_main(project)
    run = project.run(merge, say("Done."), flags=["--changes", "branch", "--branch", "work"]).expect(0)
    assert "stored form" in said(run)[0]
    assert project.git("rev-parse", "work:new.sec") == project.git("rev-parse", "main:new.sec")


def test_a_merged_file_is_not_applied_as_ciphertext(project):
    run = project.run(with_a_secret_on_main(project), say("Done.")).expect(0)
    assert "check it out yourself" in run.stderr and "new.sec" in run.stderr
    assert (project.repo / "other").exists() and not (project.repo / "new.sec").exists()
