"""Resume, diff, apply and undo."""

import subprocess

import pytest

from tests.e2e.helpers import until, wait_for_file
from tests.e2e.test_terminal import enter, talk
from tests.support.images import docker
from tests.support.model_server import bash, say

pytestmark = pytest.mark.slow

LINES = "".join(f"line {n}\n" for n in range(1, 21))
KEEP = ["--changes", "keep"]


def test_a_killed_call_keeps_its_work_and_the_model_learns_what_is_unknown(project):
    run = project.start(bash("echo half > done; sleep 605") + bash("touch never"))
    wait_for_file(project, "done")
    assert "in use" in project.resume("last").expect(2).stderr
    run.process.kill()
    until(lambda: not project.containers())
    project.cli("undo", "last", "--to", 9).expect(2)
    again = project.resume("last", prompt=None).expect(0)
    unknown, never = again.server.results
    assert "unknown" in unknown and "never started" in never
    assert project.git("status", "--porcelain") == "?? done\n"
    assert "give a prompt" in project.resume("last", prompt=None).expect(2).stderr
    assert project.replay(again.session).expect(0).result["changed_files"] == ["done"]


def test_settings_are_kept_and_a_lost_volume_is_rebuilt(project):
    first = project.run(bash("echo one > a"), flags=[*KEEP, "--deny", "bash(rm *)", "--context-window", 50_000]).expect(
        0
    )
    until(lambda: not project.containers())
    docker("volume", "rm", *project.volumes())
    again = project.resume(first.session[:5], bash("cat a; git log --format=%s"), bash("rm a"), mode=None).expect(0)
    assert again.server.results[-2] == "one\nAdd files" and "denied" in again.server.results[-1]
    assert "rebuilt" in again.server.requests[0].text and not project.has("a") and again.result["steps"] == 3
    (header,) = [entry for entry in project.log(first.session) if entry["type"] == "header_set"][-1:]
    assert header["settings"]["context_window"] == {"value": 50_000, "origin": "caller"}


def test_the_users_edits_come_in_and_conflicts_arrive_as_markers(project):
    project.commit({"f": LINES, "g": LINES, "image": b"\0old", "gone": "x"})
    first = project.run(bash(r"sed -i '1s/.*/agent/' f g; printf '\0agent' > image"), flags=KEEP).expect(0)
    (project.repo / "gone").unlink()
    project.commit({"f": LINES.replace("line 20", "user"), "g": "user\n" + LINES[7:], "image": b"\0user"})
    look = bash("head -1 f; tail -1 f; head -1 g; tr -d '\\0' < image; echo; ls gone; git rev-list --count HEAD")
    again = project.resume(first.session, look, bash("sed -i '1,5cboth' g"), flags=["--changes", "apply"]).expect(0)
    lines = again.server.results[-2].split("\n")
    assert lines[:4] == ["agent", "user", "<<<<<<< agent", "user"] and "No such file" in lines[4] and lines[5] == "3"
    assert "conflict markers there: g" in again.server.requests[0].text and again.result["changed_files"] == ["f", "g"]
    assert project.read("g") == "both\n" + LINES[7:] and project.read("image") == "\0user"
    patch = project.cli("diff", "last").expect(0).stdout
    assert "+agent" in patch and "+user" not in patch and "gone" not in patch
    assert project.replay(first.session, "--strict").expect(0).result["divergence"] is None


def test_a_path_that_is_denied_later_leaves_the_files_and_the_history(project):
    project.commit({"secret": "marker\n"})
    first = project.run().expect(0)
    look = bash("grep -rl marker .; git cat-file --batch-all-objects --batch | grep -ac marker")
    again = project.resume(first.session, look, flags=["--deny", "read(secret)"]).expect(0)
    assert again.server.results[0].startswith("0\n") and project.has("secret")


def test_diff_applies_with_git_and_apply_stops_at_a_conflict(project):
    project.run(bash(r"printf '\0\377' > b; echo agent > README.md; ln -s b l"), flags=KEEP).expect(0)
    patch = project.cli("diff", "last").expect(0).stdout
    subprocess.run(["git", "apply", "--check"], cwd=project.repo, input=patch.encode(), check=True)
    project.write({"README.md": "user\n"})
    assert "README.md" in project.cli("apply", "last").expect(8).stderr and not project.has("b")
    project.git("checkout", "README.md")
    project.cli("apply", "last").expect(0)
    assert project.git("status", "--porcelain") == " M README.md\n?? b\n?? l\n"
    assert project.cli("diff", "last", "--pending").stdout == "" and project.cli("diff", "last").stdout == patch


def test_undo_keeps_later_edits_takes_back_commits_and_can_go_forward_again(project):
    project.commit({"f": LINES})
    (project.repo / "out").symlink_to("/etc/hosts")
    first = project.run(bash("touch a"), say("One.")).expect(0)
    second = bash("sed -i '1s/.*/agent/' f; rm out; git add -A; git commit -qm Second")
    project.resume(first.session, second, prompt="second-turn").expect(0)
    project.write({"f": project.read("f").replace("line 20", "user")})
    project.cli("undo", "last").expect(0)
    assert project.read("f") == LINES.replace("line 20", "user") and project.has("a") and project.has("out")
    again = project.resume("last", bash("git log -1 --format=%s; head -1 f; tail -1 f")).expect(0)
    assert again.server.results[-1] == "Add files\nline 1\nuser" and "second-turn" not in again.server.requests[0].text
    project.cli("undo", "last", "--to", 4).expect(0)
    project.cli("apply", "last").expect(0)
    assert project.read("f") == LINES.replace("line 20", "user").replace("line 1\n", "agent\n")
    project.write({"f": project.read("f").replace("agent", "mine")})
    assert "same lines of f" in project.cli("undo", "last", "--to", 0).expect(8).stderr and project.has("a")
    assert "0 to 6" in project.cli("undo", "last", "--to", 7).expect(2).stderr
    assert project.replay(first.session).expect(0).result["steps"] == 6


def test_a_conversation_follows_the_repos_policy_and_git_hooks(project):
    project.commit({"secret": "marker\n", "scripts/pre-commit": "old\n", ".gitignore": "build/\n"})
    first = bash("echo work > kept; mkdir build; echo made > build/out")
    look = "cat secret kept build/out /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>/dev/null"
    second = bash(f"{look}; echo agent > build/out"), bash("echo new > scripts/pre-commit")
    run = talk(project, first, say("One."), *second, say("Two."), flags=KEEP)
    enter(run, "first")
    project.write({".agent-box/policy.yaml": "deny: [read(secret), edit(build/**)]\nsandbox: {pids: 99}\n"})
    project.git("config", "core.hooksPath", "scripts")
    run.child.send("second\r")
    run.child.expect("Allow")
    enter(run, "n")
    enter(run, "/apply")
    run.child.sendeof()
    looked, hooked = run.expect(0).server.results[-2:]
    assert looked.startswith("work\nmade\n99") and "denied" in looked and "denied" in hooked
    assert project.has("kept") and not project.has("build") and project.read("scripts/pre-commit") == "old\n"
