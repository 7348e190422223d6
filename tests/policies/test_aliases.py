from pathlib import PurePosixPath

import pytest

from agent_box.policies.aliases import check_alias
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer, combine
from agent_box.policies.lint.warnings import idle_rules
from agent_box.policies.rules import parse_rule


@pytest.mark.parametrize("text", ["/srv/a b", "//srv/x/../a b/"])
def test_an_alias_gets_its_plain_form(text):
    assert check_alias(text) == "/srv/a b"


@pytest.mark.parametrize("text", ["/", "app", "/a:b", "/workspace/a", "/home", "/usr", "/tmp", "/srv/../etc/a"])
def test_an_alias_hides_nothing_that_the_sandbox_needs(text):
    with pytest.raises(ValueError, match="write one such as"):
        check_alias(text)


def test_one_alias_cant_hold_another():
    layers = [Layer("project", path, sandbox={"workspace_aliases": [path]}) for path in ("/a/b", "/a")]
    with pytest.raises(PolicyError, match="/a holds /a/b"):
        combine(layers)


def denying(rule):
    rules = (parse_rule(rule, "deny", "here"),)
    return combine([Layer("project", "p", rules=rules, sandbox={"workspace_aliases": ["/app"]})])


@pytest.mark.parametrize(("path", "verdict"), [("/app/db/a", "deny"), ("/app/b", "ask"), ("app/db/a", "ask")])
def test_explain_follows_an_alias_as_a_run_does(path, verdict):
    assert denying("edit(/db/**)").explain("edit", path).verdict == verdict


def test_a_rule_that_starts_at_an_alias_gets_a_warning_unless_the_repo_has_that_folder():
    repo = PurePosixPath("/repo")
    (warning,) = idle_rules(denying("read(/app/keys/**)"), repo, lambda _: None)
    assert "alias" in warning and "write read(/keys/**)" in warning
    assert not idle_rules(denying("read(/app/keys/**)"), repo, lambda path: path)
    assert not idle_rules(denying("read(app/)"), repo, lambda _: None)
