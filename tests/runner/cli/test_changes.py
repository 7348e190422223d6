"""What `diff`, `apply` and `undo` say and ask."""

import contextlib

from tests.support.model_server import bash, call
from tests.support.project import TerminalRun


def at_a_terminal(core, folder, *arguments):
    return contextlib.closing(TerminalRun(None, list(arguments), folder, core.env))


def test_they_name_the_repo_and_what_was_restored_where(core):
    core.run(bash("touch a"), changes="keep").expect("completed")
    said = core.cli("undo", "last").expect(0).stderr
    assert str(core.repo) in said and "only in the sandbox: a" in said and "tree was not touched" in said
    assert str(core.repo) in core.cli("apply", "last").expect(0).stderr


def test_last_asks_before_it_changes_another_repo(core):
    core.commit({"sub/b": ""})
    core.run(bash("touch a"), changes="keep").expect("completed")
    for answer, code in [("", 2), ("y", 0)]:
        with at_a_terminal(core, core.folder, "apply", "last") as run:
            run.child.expect(rf"(?s){core.repo}.*\[y/N\]")
            run.child.sendline(answer)
            run.expect(code)
        assert core.has("a") == (answer == "y")
    with at_a_terminal(core, core.repo / "sub", "undo", "last") as run:
        assert "y/N" not in run.expect(0).stdout and not core.has("a")


def test_a_diff_at_a_terminal_spells_out_escapes_and_says_when_it_is_empty(core):
    core.run(call("write", path="a", content="a\x1b[2K\n")).expect("completed")
    with at_a_terminal(core, core.repo, "diff", "last") as run:
        assert r"+a\x1b[2K" in run.expect(0).stdout
    with at_a_terminal(core, core.repo, "diff", "last", "--pending") as run:
        assert "No changes." in run.expect(0).stdout
