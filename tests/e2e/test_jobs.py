"""Jobs that take input, and what else makes the tools fit for a day's work."""

import pytest

from tests.support.model_server import bash, call, say


def typed(keys, until="", job=1):
    return call("job", id=job, action="write", input=keys, until=until, timeout=60)


def waiting(until, job=1):
    return call("job", id=job, action="wait", until=until, timeout=60)


@pytest.mark.slow
def test_pdb_is_driven_to_a_breakpoint(project):
    project.commit({"m.py": "def double(n):\n    return n * 2\n\n\nprint(double(21))\n"})
    prompt = r"\(Pdb\) $"
    script = waiting(prompt), typed("b 2\n", prompt), typed("c\n", prompt), typed("p n + 1000\n", prompt)
    run = project.run(
        bash("python3 -m pdb m.py", background=True, tty=True), *script, typed("\x04"), call("job", id=1, action="wait")
    )
    *_, stopped, printed, _, ended = run.expect(0).server.results
    assert "-> return n * 2" in stopped and printed.startswith("1021\n") and "exit code 0" in ended
    project.replay(run.session).expect(0)
    assert "exit code 0" in project.resume(run.session, call("job", id=1)).expect(0).server.results[-1]


def test_an_interactive_rebase_is_edited_with_the_tools(project):
    for name in ("one", "two"):
        project.commit({name: name})
    run = project.run(
        bash("git rebase -i HEAD~2"),
        bash("git rebase -i HEAD~2", background=True, tty=True),
        waiting("git-rebase-todo"),
        bash("sed -i '1s/pick/drop/' .git/rebase-merge/git-rebase-todo"),
        typed("\n", "Successfully"),
        bash("git rev-list --count HEAD; ls"),
    ).expect(0)
    assert "GIT_SEQUENCE_EDITOR" in run.server.results[0] and run.server.results[-1] == "2\nREADME.md\ntwo"
    assert not project.has("one")


@pytest.mark.slow
def test_input_is_asked_about_and_bound_by_the_rules(project):
    start = bash("bash --norc", background=True, tty=True)
    script = start, typed("git push\n"), typed("touch locked free; echo $((6*7))\n", "42"), say("Done.")
    run = project.run(*script, flags=["--deny", "bash(git push *)", "--deny", "edit(locked)"]).expect(0)
    assert "denied" in run.server.results[1] and run.result["changed_files"] == ["free"]
    run = project.run(start, typed("touch a\n"), mode="edit", flags=["--allow", "bash(bash --norc)"]).expect(3)
    assert not project.has("a")


@pytest.mark.slow
def test_waiting_is_no_loop_but_looking_is(project):
    job = bash("sleep 600", background=True)
    project.run(job, *[call("job", id=1, action="wait", timeout=0.05)] * 7).expect(0)
    project.run(job, *[bash("ls")] * 7).expect(5, "loop")


@pytest.mark.slow
def test_a_hook_may_fix_files_within_the_rules_and_starts_no_other(project):
    hooks = ['echo "$@" >> ~/seen; sed -i s/teh/the/ "$@"; touch locked', "echo bad-$((6*7)); exit 2"]
    flags = project.policy(deny=["edit(locked)"], hooks={"after_edit": hooks})
    run = project.run(call("write", path="-a $(b).txt", content="teh\n"), bash("cat ~/seen"), flags=flags).expect(0)
    written, seen = run.server.results
    assert all(part in written for part in ("bad-42", "exit code 2", "a hook then changed", "rolled back"))
    assert seen == "./-a $(b).txt" and project.read("-a $(b).txt") == "the\n" and not project.has("locked")
    project.replay(run.session, "--strict").expect(0)


@pytest.mark.slow
def test_bytecode_is_never_stale_within_a_command_nor_after_an_undo(project):
    project.commit({"m.py": "x = 0\n"})
    show = "python3 -c 'import m; print(m.x, end=\" \")'"
    run = project.run(bash(f"for n in 1 2 3 4; do echo x = $n > m.py; touch -d @1000 m.py; {show}; done")).expect(0)
    assert run.server.results == ["1 2 3 4 "]
    project.cli("undo", run.session).expect(0)
    assert project.resume(run.session, bash(f"touch -d @1000 m.py; {show}")).expect(0).server.results[-1] == "0 "


@pytest.mark.parametrize("folder", ["/tmp/new", "~/new"])
@pytest.mark.slow
def test_nor_is_it_stale_outside_the_workspace(project, folder):
    steps = [
        bash(f"mkdir -p {folder}; cd {folder}; echo x = {n} > m.py; python3 -c 'import m; print(m.x)'") for n in "123"
    ]
    run = project.run(sum(steps[1:], steps[0]), bash(f"python3 -m py_compile {folder}/m.py")).expect(0)
    assert run.server.results == ["1", "2", "3", "(no output)"]


def test_a_wait_that_fails_does_not_pass_for_a_match(project):
    kills_the_watcher = "until pkill -f '[/]outputs/job1.* neve[r]'; do sleep 0.1; done; sleep 600"
    run = project.run(
        bash("sleep 600", background=True),
        bash(kills_the_watcher, background=True),
        waiting("never"),
        bash("rm /outputs/job1*"),
        waiting("again"),
        say("Done."),
    ).expect(0)
    *_, killed, _, removed = run.server.results
    assert "the wait failed" in killed and "was killed" in killed and "job 1 is running" in killed
    assert "the wait failed" in removed and "job1" in removed
