"""What the model and the user are told of a file's line ends, mark and encoding."""

from tests.support.core import YES, Answers
from tests.support.model_server import bash, call

LATIN = "a=thé\nb=x\n".encode("cp1252")


def test_a_write_keeps_the_form_says_so_and_is_undone_and_replayed(core):
    core.commit({"a.bat": "\ufeffone\r\ntwo\r\n"})
    approver = Answers(YES)
    run = core.run(call("write", path="a.bat", content="one\n2\n"), mode="ask", approver=approver).expect("completed")
    assert core.read("a.bat") == "\ufeffone\r\n2\r\n" and "\n \ufeffone" in approver.questions[0].diff
    assert all(words in run.server.results[0] for words in ("11 bytes", "CRLF", "byte order mark"))
    core.replay(run.session, strict=True).expect("completed")
    core.undo(run.session)
    assert core.read("a.bat") == "\ufeffone\r\ntwo\r\n"


def test_a_write_keeps_bare_carriage_returns(core):
    core.commit({"old.txt": b"a\rb\r"})
    core.run(call("write", path="old.txt", content="a\nc\n"))
    assert core.read("old.txt") == "a\rc\r"


def test_every_tool_names_the_cause_in_a_file_that_is_not_utf8(core):
    core.commit({"f": LATIN})
    run = core.run(
        call("read", path="f"),
        bash("cat f"),
        call("edit", path="f", old_string="b=x", new_string="b=café"),
        call("edit", path="f", old_string="thé", new_string="tea"),
        call("write", path="f", content="a=th\ufffd\n"),
        call("edit", path="f", old_string="b=x", new_string="b=y"),
    ).expect("completed")
    assert all("UTF-8" in result for result in run.server.results)
    assert (core.repo / "f").read_bytes() == LATIN.replace(b"x", b"y")


def test_the_user_hears_of_a_write_that_changed_the_encoding(core):
    core.commit({"f": "one\n".encode("utf-16")})
    run = core.run(call("write", path="f", content="two\n")).expect("completed")
    assert "not UTF-8" in run.server.results[0] and "'f' was not UTF-8" in run.notices


def test_a_write_to_the_sandboxs_home_is_flagged(core):
    run = core.run(call("write", path="~/repo/notes.txt", content="x")).expect("completed")
    assert "outside /workspace" in run.server.results[0]
