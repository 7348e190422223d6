"""The user's edits on their way in, the agent's on their way back, and undo."""

import pytest

from agent_box import Conflict, UsageError
from tests.support.model_server import after, bash, call, say

LINES = "".join(f"line {n}\n" for n in range(1, 21))


def first_line(path):
    return call("edit", path=path, old_string="line 1\n", new_string="agent\n")


def test_edits_made_meanwhile_are_merged(core):
    core.commit({"a": LINES})
    mine = {"a": LINES.replace("line 18", "mine"), "b": "mine"}
    run = core.run(first_line("a"), after(lambda: core.write(mine), say("Done."))).expect("completed")
    assert core.read("a") == mine["a"].replace("line 1\n", "agent\n") and run.result.changed_files == ("a",)


def test_a_conflict_leaves_the_whole_working_tree_alone_until_it_is_gone(core):
    meanwhile = after(lambda: core.write({"README.md": "mine\n"}), say("Done."))
    run = core.run(bash("echo agent > README.md; touch other"), meanwhile).expect("conflict")
    assert "README.md" in run.result.error and run.result.changed_files == ("README.md", "other")
    with pytest.raises(Conflict, match=r"README\.md"):
        core.apply(run.session)
    assert core.read("README.md") == "mine\n" and not core.has("other")
    core.git("checkout", "README.md")
    core.apply(run.session)
    assert core.git("status", "--porcelain") == " M README.md\n?? other\n"


def test_the_users_edits_come_in_and_conflicts_arrive_as_markers(core):
    core.commit({"f": LINES, "g": LINES, "gone": "x"})
    first = core.run(first_line("f") + first_line("g"), changes="keep").expect("completed")
    (core.repo / "gone").unlink()
    core.commit({"f": LINES.replace("line 20", "user"), "g": LINES.replace("line 1\n", "user\n")})
    script = bash("cat f"), bash("cat g"), bash("ls"), bash("echo both > g")
    again = core.resume(first.session, *script, changes="apply").expect("completed")
    merged, marked, listing, _ = again.server.results[-4:]
    assert merged.startswith("agent\n") and merged.endswith("\nuser") and marked.startswith("<<<<<<< agent")
    assert listing == "README.md\nf\ng" and "conflict markers there: g" in again.server.requests[0].text
    assert again.result.changed_files == ("f", "g") and core.read("g") == "both\n"
    assert core.replay(first.session, strict=True).expect("completed").result.divergence is None


def test_read_only_sees_the_users_edits(core):
    first = core.run(mode="read-only").expect("completed")
    core.write({"new": "mine"})
    again = core.resume(first.session, bash("cat new; touch x"), mode=None).expect("completed")
    assert "mine" in again.server.results[0] and "Read-only" in again.server.results[0]


def test_undo_keeps_later_edits_and_can_go_forward_again(core):
    core.commit({"f": LINES})
    session = core.run(bash("touch a"), say("One.")).expect("completed").session
    core.resume(session, first_line("f"), prompt="second-turn").expect("completed")
    core.write({"f": core.read("f").replace("line 20", "user")})
    core.undo(session)
    mine = LINES.replace("line 20", "user")
    assert core.read("f") == mine and core.has("a")
    again = core.resume(session, bash("cat f")).expect("completed")
    assert again.server.results[-1] == mine.strip() and "second-turn" not in again.server.requests[0].text
    core.undo(session, to=4)
    core.apply(session)
    assert core.read("f") == mine.replace("line 1\n", "agent\n")
    core.write({"f": core.read("f").replace("agent", "mine")})
    with pytest.raises(Conflict, match="same lines of f"):
        core.undo(session, to=0)
    with pytest.raises(UsageError, match="0 to 6"):
        core.undo(session, to=7)
    assert core.has("a") and core.replay(session).expect("completed").result.steps == 6


def test_undoing_a_resolved_conflict_gives_the_user_their_own_version_back(core):
    core.commit({"f": "base\n"})
    core.run(bash("echo agent > f"), changes="keep").expect("completed")
    core.write({"f": "user\n"})
    core.resume("last", bash("echo both > f"), changes="apply").expect("completed")
    core.undo("last")
    assert core.read("f") == "user\n"
    core.undo("last", to=4)
    core.apply("last")
    assert core.read("f") == "both\n"


def test_markers_are_never_delivered_and_undo_goes_back_past_them(core):
    core.run(bash("echo agent > README.md"), changes="keep").expect("completed")
    core.write({"README.md": "user\n"})
    for _ in range(2):
        again = core.resume("last", changes="apply").expect("conflict")
        assert "conflict markers there: README.md" in again.server.requests[0].text.rpartition("Done.")[2]
    core.undo("last", to=0)
    assert core.resume("last", bash("cat README.md")).expect("completed").server.results == ["user"]


def test_a_base_that_cannot_come_beside_a_synthetic_commit_is_named_once(core):
    core.commit({"a": "1\n"})
    core.git("tag", "v1")
    core.git("checkout", "-q", "--orphan", "fresh")
    run = core.run(say("."), base=("v1",)).expect("completed")
    assert "--base can't bring these: v1" in run.notices
    assert "--base" not in core.resume(run.session, say(".")).expect("completed").notices
