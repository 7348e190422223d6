import random

import pytest

from agent_box.policies.errors import PolicyError
from agent_box.policies.rules import literal_glob, parse_call, parse_rule
from agent_box.sandbox.guest.ignore import Rules


@pytest.mark.parametrize(
    "text, normal",
    [
        ("Bash(npm test:*)", "bash(npm test *)"),
        (" Glob ", "glob"),
        ("notes__add", "notes__add"),
        ("mcp(notes.*)", "mcp(notes)"),
        ("edit(./x)", "edit(/x)"),
        ("edit(/workspace/docs/**)", "edit(docs/**)"),
        ("edit(./workspace/x)", "edit(workspace/x)"),
        ("Read( a//b/./c )", "read(a/b/c)"),
        ("edit(.)", "edit(**)"),
        ("read(#x)", "read(\\#x)"),
    ],
)
def test_normal_forms(text, normal):
    assert parse_rule(text, "deny", "here").text == parse_rule(normal, "deny", "here").text == normal


@pytest.mark.parametrize(
    "text, words",
    [
        ("bsh(ls)", "`bash`"), ("write(a)", "`edit(…)`"), ("git push", "`bash(git push)`"), ("bash(ls", "close"),
        ("bash()", "empty"), ("", "no name"), ("net", "needs brackets"), ("edit(!a)", "exception"),
        ("edit(../a)", "`..`"), ("read(~/.ssh)", "home folder"), ("read(a\\b)", "between folders"),
        ("read(a[b)", "never closed"), ("read(*.{pem,key})", "one rule for each"),
        ("mcp__notes__add", "mcp(notes.add)"),
    ],
)  # fmt: skip
def test_mistakes_come_with_their_fix(text, words):
    with pytest.raises(PolicyError, match=r"^here: ") as caught:
        parse_rule(text, "deny", "here")
    assert words in str(caught.value)


def test_extra_tools_and_calls():
    assert parse_rule("Lookup", "allow", "here", ["Lookup"]).text == "Lookup"
    assert parse_call("write(a.py)", "here") == ("edit", "a.py")
    assert parse_call("bash(echo $(ls))", "here") == ("bash", "echo $(ls)")


def test_a_literal_glob_survives_parsing_and_matches_only_its_path():
    rng = random.Random(5)
    pieces = [*"a*?[]{},\\ !#~é", "workspace"]
    for _ in range(2000):
        path = "/".join("".join(rng.choices(pieces, k=rng.randint(1, 3))) for _ in range(rng.randint(1, 3)))
        rule = parse_rule(f"edit({literal_glob(path)})", "deny", "here")
        assert parse_rule(rule.text, "deny", "here") == rule
        matcher = Rules({"": rule.pattern})
        assert matcher.covers(path) and not matcher.covers(path + "z") and not matcher.covers("z/" + path), path
