import pytest

from agent_box.policies.aliases import check_alias
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer, combine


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
