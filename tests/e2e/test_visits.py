"""`shell` and `cp`."""

import os
from contextlib import ExitStack, closing

import pytest

from tests.e2e.helpers import files, logged, sentence, until, wait_for_file
from tests.support.model_server import after, bash
from tests.support.project import PipedRun, TerminalRun


def shell(project, line, **options):
    return project.cli("shell", "last", "--", "sh", "-c", line, **options)


def test_a_command_has_its_streams_and_its_changes_are_kept_under_the_rules(project):
    run = project.run(bash("echo a > a"), flags=["--deny", "edit(locked)"]).expect(0)
    done = shell(project, "cat | tee mine; echo oops >&2; touch locked; exit 3", stdin="typed\n").expect(3)
    assert done.stdout == "typed\n" and "oops" in done.stderr and "locked" in done.stderr and "apply" in done.stderr
    assert not project.has("mine") and [each["how"] for each in logged(project, run, "visited")] == ["shell"]
    again = project.resume(run.session, bash("ls")).expect(0)
    assert again.server.results[-1] == "README.md\na\nmine" and project.read("mine") == "typed\n"
    project.replay(run.session, "--strict").expect(0)


@pytest.mark.slow
def test_a_change_during_a_run_is_the_users_and_replays_at_its_place(project):
    script = bash("echo one > a"), after(lambda: shell(project, "echo two >> a").expect(0), bash("cat a; echo 3 >> a"))
    run = project.run(*script).expect(0)
    assert run.server.results[1] == "one\ntwo" and project.read("a") == "one\ntwo\n3\n"
    assert [each["who"] for each in logged(project, run, "files_changed")] == ["agent", "shell", "agent"]
    project.replay(run.session, "--strict").expect(0)
    project.cli("undo", run.session).expect(0)
    assert not project.has("a")


@pytest.mark.slow
def test_read_only_mode_and_the_network_rules_bind_a_shell(project):
    project.run(mode="read-only").expect(0)
    done = shell(project, "touch a; curl -s http://host.docker.internal:1").expect(0)
    assert "Read-only file system" in done.stderr and "denied" in done.stderr


@pytest.mark.slow
def test_what_needs_approval_is_not_applied_unasked(project):
    project.run().expect(0)
    shell(project, "touch .envrc plain").expect(0)
    project.cli("apply", "last")
    assert project.has("plain") and not project.has(".envrc")


@pytest.mark.slow
def test_a_killed_shell_loses_nothing(project):
    run = project.run().expect(0)
    words = ["shell", "last", "--", "sh", "-c", "echo work > mine; sleep 600"]
    with closing(PipedRun(None, words, project.repo, project.env, "")):
        wait_for_file(project, "/workspace/mine")
    until(lambda: not project.containers())
    project.resume(run.session).expect(0)
    assert project.read("mine") == "work\n"


@pytest.mark.slow
def test_at_a_terminal_it_is_a_terminal(project):
    project.run().expect(0)
    with closing(TerminalRun(None, ["shell", "last"], project.repo, project.env)) as run:
        run.child.expect(r"\$ ")
        # One job prints and sleeps: an interactive shell drops a Ctrl-C that comes between two jobs.
        run.child.send("sh -c 'stty size; exec sleep 600'\r")
        run.child.expect("50 200")
        run.child.sendintr()
        run.child.expect(r"\$ ")
        run.child.send("exit 4\r")
        run.expect(4)


@pytest.mark.slow
def test_a_copy_holds_nothing_that_leads_outside(project):
    made = (
        "mkdir -p /tmp/x ~/out/sub/.git; cd ~/out; echo a > a; ln -s ../a sub/near; ln -s /etc/passwd far; "
        "ln -s ../.. sub/up; mkfifo pipe; echo c > sub/.git/config; install -m 4755 a program"
    )
    project.run(bash(made)).expect(0)
    out = project.folder / "out"
    done = project.cli("cp", "last:/home/agent/out", out).expect(0)
    assert files(out) == {b"a": ("file", b"a\n"), b"program": ("executable", b"a\n"), b"sub/near": ("link", b"../a")}
    assert all(name in done.stderr for name in ("far", "sub/up", "pipe", "sub/.git"))
    assert not os.stat(out / "program").st_mode & 0o7000
    assert "exists" in sentence(project.cli("cp", "last:README.md", out).expect(2))
    assert "does not exist" in sentence(project.cli("cp", "last:nothing", project.folder / "new").expect(2))
    assert sorted(each.name for each in project.folder.glob("*") if each.name in ("new", "out")) == ["out"]


@pytest.mark.slow
def test_a_visit_empties_no_volume_for_a_changed_set_up(project):
    project.commit({".agent-box/policy.yaml": "sandbox: {setup: ['true']}"})
    project.cli("trust").expect(0)
    project.run(bash("echo built > ~/result")).expect(0)
    project.write({".agent-box/policy.yaml": "sandbox: {setup: ['touch ~/new']}"})
    project.cli("trust").expect(0)
    project.cli("cp", "last:/home/agent/result", project.folder / "result").expect(0)
    assert project.resume("last", bash("ls ~")).expect(0).server.results[-1] == "new"


@pytest.mark.slow
def test_a_shell_publishes_a_port_and_outlasts_the_one_that_let_it_in(project):
    project.run().expect(0)
    with ExitStack() as stack:

        def start(*words):
            return stack.enter_context(
                closing(PipedRun(None, ["shell", "last", *words], project.repo, project.env, ""))
            )

        first = start("--", "sh", "-c", "touch /tmp/one; until test -e /tmp/two; do sleep 0.1; done")
        wait_for_file(project, "/tmp/one")
        second = start("--publish", "0:8123", "--", "sh", "-c", "touch /tmp/two; sleep 2; echo whole")
        assert second.expect(0).stdout == "whole\n" and "port 8123 is at http://127.0.0.1:" in second.stderr
        first.expect(0)
