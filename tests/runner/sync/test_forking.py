"""A fork has the history and the files of one step, whatever its origin did afterwards."""

import shutil

import pytest

from agent_box.runner.enforcement.approver import Answer
from agent_box.runner.util.errors import UsageError
from tests.support.core import Answers
from tests.support.model_server import bash, call, say

STEPS = bash("echo one > a"), bash("echo two > b; echo changed > a"), say("Done.")
LOOK = bash("cat a; ls")


def seen(run):
    return run.server.results[-1].split()


def asked(run):
    return str(run.server.requests[0].body)


@pytest.mark.parametrize("changes", ["keep", "apply"])
@pytest.mark.parametrize(
    ("at", "files", "lacks"),
    [(1, ["one", "README.md", "a"], "echo two"), (2, ["changed", "README.md", "a", "b"], "Done.")],
)
def test_a_fork_has_the_files_and_history_of_its_step(core, changes, at, files, lacks):
    origin = core.run(*STEPS, changes=changes)
    log = core.log(origin.session)
    fork = core.fork(origin.session, LOOK, at=at).expect("completed")
    assert seen(fork) == files
    assert "echo one" in asked(fork)
    assert lacks not in asked(fork)
    assert [event.target for event in fork.of("call_started")] == ["cat a; ls"]
    assert (fork.result.steps, fork.of("applied"), core.log(origin.session)) == (2, [], log)
    core.replay(fork.session, strict=True).expect("completed")


def test_without_a_step_it_stands_where_its_origin_does_and_outlives_it(core):
    origin = core.run(*STEPS, changes="keep")
    core.undo(origin.session, to=1)
    fork = core.fork(origin.session, LOOK)
    assert seen(fork) == ["one", "README.md", "a"]
    assert seen(core.fork(origin.session, LOOK, at=2))[0] == "changed"
    core.cli("rm", origin.session)
    assert not (core.home / "sessions" / origin.session).exists()
    core.apply(fork.session)
    assert core.read("a") == "one\n"


def test_step_0_is_the_start_without_the_prompt(core):
    fork = core.fork(core.run(*STEPS).session, bash("ls"), at=0)
    assert seen(fork) == ["README.md"]
    assert "Do the task." not in asked(fork)


def test_to_apply_a_fork_takes_back_later_work_and_undo_restores_it(core):
    core.commit({"mine": "1\n"})
    origin = core.run(*STEPS)
    core.write({"mine": "2\n"})
    core.resume(origin.session, bash("echo three > c"))
    fork = core.fork(origin.session, bash("cat mine; echo new > d"), at=1, changes="apply").expect("completed")
    assert seen(fork) == ["2"]
    assert "puts them back: a, b, c" in fork.notices
    assert [core.read("a"), core.read("mine"), *map(core.has, "bcd")] == ["one\n", "2\n", False, False, True]
    core.undo(fork.session)
    assert [core.read("a"), *map(core.has, "bcd")] == ["changed\n", True, True, False]


def test_later_work_that_the_user_has_discarded_takes_nothing_from_the_fork(core):
    origin = core.run(*STEPS)
    core.git("clean", "-f")
    fork = core.fork(origin.session, LOOK, at=1)
    assert (seen(fork), fork.result.changed_files) == (["one", "README.md", "a"], ("a",))


def test_a_fork_of_a_fork_leaves_out_the_later_work_of_both(core):
    first = core.fork(core.run(*STEPS, bash("echo never")).session, bash("echo four > d"), at=2, changes="apply")
    assert seen(core.fork(first.session, LOOK, at=1)) == ["one", "README.md", "a"]
    assert seen(core.fork(first.session, LOOK, at=2)) == ["changed", "README.md", "a", "b"]


def test_the_origins_latest_rules_bind_but_not_its_answers(core):
    core.commit({"secret": "hush\n"})
    write = call("write", path="a", content="1")
    origin = core.run(write, mode="ask", approver=Answers(Answer(True, session=True)), changes="keep")
    core.resume(origin.session, mode=None, deny=("read(secret)",))
    fork = core.fork(origin.session, call("read", path="secret"), write, at=1, mode=None).expect("blocked")
    assert [denial.tool for denial in fork.result.denials] == ["read", "write"]


def test_a_call_that_was_cut_short_is_answered_and_not_run_again(core):
    origin = core.run(bash("echo one > a"), bash("sleep 60"), on_sleep=core.interrupt)
    path = core.home / "sessions" / origin.session / "events.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    started = max(place for place, line in enumerate(lines) if '"call_started"' in line)
    path.write_text("".join(lines[: started + 1]))
    fork = core.fork(origin.session, LOOK).expect("completed")
    assert "outcome is unknown" in asked(fork)
    assert seen(fork)[0] == "one"


@pytest.mark.parametrize("at", [-1, 4])
def test_a_step_that_does_not_exist_is_refused_and_leaves_no_session(core, at):
    origin = core.run(*STEPS)
    with pytest.raises(UsageError, match="from 0 to 3"):
        core.fork(origin.session, at=at)
    assert [path.name for path in (core.home / "sessions").iterdir()] == [origin.session]


def test_a_fork_is_shown_listed_reported_and_exported(core):
    origin = core.run(*STEPS)
    fork = core.fork(origin.session, LOOK, at=1)
    assert f"Forked from session {origin.session} at the end of step 1" in core.cli("show", fork.session).stdout
    assert "(fork)" in core.cli("sessions").expect(0).stdout
    bundle = core.folder / "fork.bundle"
    core.cli("export", fork.session, "-o", bundle).expect(0)
    core.cli("report", fork.session, "-o", core.folder / "report.html").expect(0)
    shutil.rmtree(core.home)
    core.replay(bundle, strict=True, mode="auto").expect("completed")


def test_a_fork_has_its_steps_file_though_the_later_lines_were_edited(core):
    origin = core.run(*STEPS)
    core.fork(origin.session, bash("echo other > a"), at=1, changes="apply").expect("completed")
    fork = core.fork(origin.session, LOOK, at=1).expect("completed")
    assert seen(fork) == ["one", "README.md", "a"] and core.read("a") == "other\n"
    core.replay(fork.session, strict=True).expect("completed")
    core.apply(fork.session)
    assert core.read("a") == "one\n"


def test_an_undo_in_a_fork_leaves_what_the_origin_applied(core):
    fork = core.fork(core.run(*STEPS).session, bash("true"))
    core.undo(fork.session, to=1)
    assert (core.read("a"), core.has("b")) == ("changed\n", True)
    assert seen(core.resume(fork.session, LOOK)) == ["one", "README.md", "a"]
