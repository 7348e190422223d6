import shutil

import pytest

from tests.e2e.helpers import files, logged, sentence
from tests.support.model_server import after, bash, say

pytestmark = pytest.mark.slow

BRANCH = ["--changes", "branch", "--branch", "work"]


def deliver(project, *commands, flags=()):
    """Also checks that the checkout, its index and its HEAD are left alone."""

    def state():
        index = project.repo / ".git/index"
        return files(project.repo), index.exists() and index.read_bytes(), project.read(".git/HEAD")

    before = state()
    run = project.run(*map(bash, commands), say("Done."), flags=[*BRANCH, *flags]).expect(0)
    assert state() == before
    project.git("fsck", "--strict", "--no-dangling")
    return run


def history(project, commits="main..work"):
    """Oldest first: each commit's subject, then its files."""
    log = project.git("log", "--reverse", "--format=%x00%s", "--name-only", "--no-renames", commits)
    return [list(filter(None, entry.split("\n"))) for entry in log.split("\0")[1:]]


def notices(project, run):
    return "\n".join(event["text"] for event in logged(project, run, "notice"))


def test_commits_keep_their_order_authors_and_content(project):
    run = deliver(
        project,
        "seq 100000 > a; git add a; git commit -qm 'Add a' --author 'Ann <ann@example.com>'; echo 2 > a;"
        "git commit -qam 'Change a'; git checkout -qb side HEAD~; echo s > s; git add s; git commit -qm Side;"
        "git checkout -q main; git merge -q side; git commit -qm Empty --allow-empty; echo b > b; chmod +x b",
    )
    assert history(project) == [["Add a", "a"], ["Change a", "a"], ["Side", "s"], ["Empty"], ["Add b", "b"]]
    assert project.git("log", "-1", "--format=%an %ae", "work~4") == "Ann ann@example.com\n"
    assert project.git("show", "work~4:a").split() == [str(n + 1) for n in range(100000)]
    assert project.git("ls-tree", "work", "b").startswith("100755")
    assert run.result["commit"] == project.git("rev-parse", "work").strip()


def test_a_message_leaves_the_agents_own_commits_alone(project):
    run = deliver(project, "touch a; git add a; git commit -qm Mine", flags=["--message", "Add the marker"])
    assert history(project) == [["Mine", "a"]] and "message given was not used" in notices(project, run)
    project.resume(run.session, bash("touch b"), say("Done.")).expect(0)
    assert history(project) == [["Mine", "a"], ["Add the marker", "b"]]


def test_nothing_refused_rides_in_on_an_earlier_commit(project):
    project.commit({"locked/a": "a", ".gitignore": "*.log\n"})
    deliver(
        project,
        "mkdir -p env/lib node_modules; touch env/pyvenv.cfg env/lib/x node_modules/x;"
        "echo x > locked/a; echo x > .envrc; echo x > x.log; ln -s /etc out; echo x > brief; echo x > ok; git add -Af;"
        "git commit -qm One; git rm -qr locked .envrc x.log out brief; echo x > locked; git add -A; git commit -qm Two;"
        "rm locked; git checkout -q HEAD~2 -- locked",
        flags=["--deny", "edit(locked/**)"],
    )
    assert history(project) == [["One", "brief", "ok"], ["Two", "brief"]]


def test_the_users_work_stays_out_where_it_can(project):
    lines = "".join(f"{n}\n" for n in range(20))
    project.commit({"apart": lines, "same": "1\n", "theirs": "1\n", ".gitignore": "local\n"})
    project.write({"apart": "mine\n" + lines, "same": "2\n", "theirs": "2\n", "new": "", "local": "x", ".env": "x"})
    run = deliver(
        project,
        "echo agent >> apart; echo 3 > same; echo y >> local; echo y >> .env; git add -Af; git commit -qm All",
        flags=project.policy(sandbox={"include": ["local", ".env"]}),
    )
    assert history(project) == [["All", "apart", "same"]]
    assert project.git("show", "work:apart") == lines + "agent\n" and project.git("show", "work:same") == "3\n"
    assert "other changes to the file: same" in notices(project, run)


def test_line_ends_are_converted_and_no_hook_runs(project):
    project.commit({"legacy.txt": "a\r\n"})
    project.commit({".gitattributes": "*.bat text eol=crlf\n*.txt text=auto\n", "a.bat": "a\r\n"})
    for hook in ("reference-transaction", "post-index-change"):
        project.write({f".git/hooks/{hook}": f"#!/bin/sh\ntouch {project.repo}/ran\n"})
        (project.repo / ".git/hooks" / hook).chmod(0o755)
    deliver(project, r"printf 'b\r\n' | tee -a a.bat legacy.txt new.txt")
    sizes = [project.git("cat-file", "-s", f"work:{name}") for name in ("a.bat", "legacy.txt", "new.txt")]
    assert sizes == ["4\n", "6\n", "2\n"]


def test_a_sub_folder(project):
    project.commit({"pkg/a": "a\n", "pkg/gone": "", "other": "o\n"})
    deliver(project, "echo b > a; git commit -qam Edit; rm gone", flags=["--repo", "pkg"])
    assert history(project) == [["Edit", "pkg/a"], ["Remove pkg/gone", "pkg/gone"]]


def test_a_repo_without_commits(project):
    shutil.rmtree(project.repo / ".git")
    project.git("init", "-qb", "main")
    deliver(project, "echo a > a; git add -A; git commit -qm First")
    assert history(project, "work") == [["First", "a"]]


def test_a_rewritten_history_and_a_lost_one(project):
    project.commit({"secrets/key": "k"})
    run = deliver(project, "echo a > a; git add -A; git commit -qm First", flags=["--deny", "read(secrets/**)"])
    assert history(project) == [["First", "a"]]
    project.resume(run.session, bash("rm -rf .git/objects/*; echo b > b"), say("Done.")).expect(0)
    assert history(project) == [["Add a and b", "a", "b"]] and "arrive as one" in notices(project, run)


def test_later_turns_undo_and_a_merged_branch(project):
    session = deliver(project, "echo 1 > a; git add a; git commit -qm One; echo 2 > a; git commit -qam Two").session
    first = project.git("rev-parse", "work")
    project.resume(session, bash("echo b > b; git add b; git commit -qm Three"), say("Done.")).expect(0)
    assert project.git("rev-parse", "work~") == first
    project.cli("undo", session).expect(0)
    project.resume(session, say("Nothing.")).expect(0)
    assert project.git("rev-parse", "work") == first
    project.git("merge", "-q", "work")
    project.resume(session, bash("echo c > c"), say("Done.")).expect(0)
    assert history(project) == [["Add c", "c"]]


def test_no_changes_make_no_branch(project):
    deliver(project, "true")
    assert project.git("branch", "--list", "work") == ""


def test_a_branch_that_appears_meanwhile_is_left_alone(project):
    done = after(lambda: project.git("branch", "work"), say("Done."))
    project.run(bash("touch a"), done, flags=BRANCH).expect(8, "conflict")
    assert history(project) == []


@pytest.mark.parametrize(
    ("name", "cause"), [("a..b", "not a valid"), ("main", "checked out"), ("old", "exists"), ("old/x", "beside")]
)
def test_unusable_names_are_refused_at_once(project, name, cause):
    project.git("branch", "old")
    assert cause in sentence(project.run(flags=["--changes", "branch", "--branch", name]).expect(2))
