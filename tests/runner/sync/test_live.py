"""`--changes live`, and applying by path."""

import shutil

import pytest

from agent_box import Answer, Conflict, UsageError
from tests.support.core import Answers
from tests.support.model_server import after, bash, call, say


def test_each_call_lands_at_once_but_nothing_before_its_approval(core):
    seen = []

    def look():
        seen.append([name for name in ("a", "locked", ".envrc") if core.has(name)])
        return Answer(False)

    script = bash("touch a locked"), after(look, bash("touch .envrc")), after(look, say("Done."))
    run = core.run(*script, changes="live", deny=["edit(locked)"], approver=Answers(look)).expect("completed")
    assert seen == [["a"]] * 3 and run.result.changed_files == ("a",)


def test_the_users_edits_arrive_between_calls_and_replay_there(core):
    core.commit({"old/f": "f\n", ".gitignore": "*.log\n"})

    def edit():
        core.write({"README.md": "mine\n", "new/deep/g": "g\n", "noise.log": "x"})
        shutil.move(core.repo / "old", core.folder / "away")

    both = bash("cat README.md new/deep/g; ls") + bash("touch b")
    script = (
        bash("touch a"),
        after(edit, both),
        after(lambda: core.write({"new/deep/g": "h\n"}), bash("cat new/deep/g")),
    )
    run = core.run(*script, changes="live").expect("completed")
    assert run.server.results[1].startswith("mine\ng\n") and run.server.results[3] == "h"
    assert "noise" not in run.server.results[1] and "The user has changed" in run.server.requests[2].text
    assert [c.path for e in run.of("files_changed") if e.who == "user" for c in e.changes][:3] == [
        "README.md",
        "new/deep/g",
        "old/f",
    ]
    core.replay(run.session, strict=True).expect("completed")


def test_undo_goes_back_to_any_step_and_spares_the_users_edits(core):
    script = bash("echo 1 > a"), after(lambda: core.write({"mine": "m"}), bash("echo 2 > a; touch b")), bash("rm a")
    run = core.run(*script, changes="live")
    core.undo(run.session, to=1)
    assert (core.read("a"), core.has("b"), core.has("mine")) == ("1\n", False, True)
    core.undo(run.session, to=0)
    assert not core.has("a") and core.has("mine")


def test_a_conflict_spares_the_users_line_holds_back_no_other_file_and_is_told(core):
    seen = []

    def user_edits():
        core.write({"README.md": "user\n"})
        return Answer(True)

    look = after(lambda: seen.append((core.read("README.md"), core.has("b"))), bash("cat README.md"))
    script = bash("echo agent > README.md; touch b"), look, call("write", path="README.md", content="both\n")
    approver = Answers(user_edits, Answer(True))
    run = core.run(*script, changes="live", mode="ask", approver=approver).expect("completed")
    assert seen == [("user\n", True)] and "own edits conflict: README.md" in run.server.requests[1].text
    assert "<<<<<<<" in run.server.results[1] and core.read("README.md") == "both\n"


def test_an_ignored_file_of_the_users_is_not_overwritten(core):
    core.commit({".gitignore": "local\n"})
    core.write({"local": "mine"})
    core.run(bash("echo > .gitignore"), bash("echo agent > local"), changes="live")
    assert core.read("local") == "mine"


def test_it_is_refused_with_a_check(core):
    with pytest.raises(UsageError, match="--check"):
        core.run(changes="live", check="true")


def applying(core, session, *paths):
    return core._offline(session, lambda opened: opened.apply(paths))


def test_paths_get_past_a_conflict_and_a_move_arrives_whole(core):
    core.commit({"old": "moved\n"})
    session = core.run(
        bash("echo agent > README.md; mkdir d; touch d/a b; cat old > d/new; rm old"), changes="keep"
    ).session
    core.write({"README.md": "user\n"})
    with pytest.raises(Conflict, match="PATH"):
        core.apply(session)
    with pytest.raises(UsageError, match=r"No kept change is at 'c'.*README"):
        applying(core, session, "b", "c")
    assert [change.path for change in applying(core, session, "./d/").changes] == ["d/a", "d/new", "old"]
    assert not core.has("b") and core.read("README.md") == "user\n"


def test_undo_takes_back_only_what_was_applied(core):
    session = core.run(bash("echo 1 > README.md")).session
    core.resume(session, bash("echo 2 > README.md; touch b"), changes="keep")
    applying(core, session, "b")
    core.undo(session, to=0)
    assert core.git("status", "--porcelain") == ""


@pytest.mark.parametrize("stale", [call("write", path="README.md", content="agent\n"), bash("echo agent > README.md")])
def test_a_call_that_was_chosen_before_the_users_edit_cannot_drop_it(core, stale):
    edit = after(lambda: core.write({"README.md": "user\n"}), stale + bash("echo more >> README.md"))
    run = core.run(bash("true"), edit, changes="live").expect("completed")
    assert core.read("README.md") == "user\nmore\n" and "read the file again" in run.server.results[1]
    core.replay(run.session, strict=True).expect("completed")
