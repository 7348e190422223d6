import pytest

from tests.support.core import YES, Answers
from tests.support.model_server import bash, call


def install(*names):
    return call("install", packages=list(names))


@pytest.mark.parametrize("mode", ["ask", "edit", "auto"])
def test_it_asks_in_every_mode_for_what_no_rule_allows(core, mode):
    approver = Answers(YES)
    run = core.run(
        install("libpq-dev"), install("libpq5", "gdb"), mode=mode, allow=["install(libpq*)"], approver=approver
    )
    assert [(each.target, each.always) for each in approver.questions] == [("gdb libpq5", ("install(gdb)",))]
    assert [event.packages for event in run.of("packages_added")] == [("libpq-dev",), ("gdb", "libpq5")]


def test_a_deny_rule_wins_and_read_only_has_no_such_tool(core):
    run = core.run(install("a", "nmap"), allow=["install(*)"], deny=["install(nmap)"])
    assert "denied" in run.server.results[0] and not run.of("packages_added")
    assert "install" not in core.run(mode="read-only", allow=["install(*)"]).server.requests[0].tools


@pytest.mark.parametrize("name", ["-o", "./a", "a.deb", "https://example.com/a", "a=1", "a b", "bash-", "a;b", ""])
def test_only_plain_names_are_taken(core, name):
    run = core.run(install(name), allow=["install(*)"])
    assert "not a plain name" in run.server.results[0] and not run.of("decided")


def test_files_stay_and_a_package_is_added_once(core):
    script = bash("echo kept > /home/agent/note"), install("gdb"), install("gdb"), bash("cat /home/agent/note")
    run = core.run(*script, allow=["install(gdb)"])
    assert run.server.results[2:] == ["Already installed: gdb.", "kept"] and core.engine.started == 2
