import random

import pytest

from agent_box.policies.paths import PathSet
from agent_box.policies.policy import Policy
from agent_box.policies.rules import parse_call, parse_rule


def policy(mode="ask", **lists):
    return Policy(mode, tuple(parse_rule(text, verdict, "test") for verdict in lists for text in lists[verdict]))


@pytest.mark.parametrize(
    ("kind", "target", "verdicts"),
    [
        ("read", "a.py", "allow allow allow allow"),
        ("bash", "ls -l", "allow allow allow allow"),
        ("edit", "a.py", "deny ask allow allow"),
        ("bash", "make", "allow ask ask allow"),
        ("edit", ".git/config", "deny ask ask allow"),
        ("mcp", "notes.add", "allow ask ask allow"),
        ("edit", ".github/workflows/ci.yml", "deny ask ask ask"),
        ("edit", "sub/.ENVRC", "deny ask ask ask"),
        ("net", "example.com", "deny ask ask ask"),
        ("edit", "src/../.agent-box/policy.yaml", "deny deny deny deny"),
    ],
)
def test_defaults_of_the_modes(kind, target, verdicts):
    modes = ("read-only", "ask", "edit", "auto")
    assert [policy(mode).explain(kind, target).verdict for mode in modes] == verdicts.split()


def test_deny_beats_ask_beats_allow_in_any_order():
    rules = list(policy(allow=["edit(docs/**)"], ask=["edit(docs/api/**)"], deny=["edit(*.lock)"]).rules)
    for seed in range(6):
        random.Random(seed).shuffle(rules)
        verdicts = [
            Policy("ask", tuple(rules)).explain("edit", p).verdict for p in ("docs/a", "docs/api/a", "docs/api/a.lock")
        ]
        assert verdicts == ["allow", "ask", "deny"]


def test_no_rule_lets_read_only_write_or_opens_the_policy_folder():
    assert policy("read-only", allow=["edit(**)", "write"]).decide("write", "edit", "a").verdict == "deny"
    assert policy("auto", allow=["edit(**)"]).decide("write", "edit", ".agent-box/x").verdict == "deny"


def test_an_ask_rule_opens_no_host_in_read_only_mode():
    assert policy("read-only", ask=["net(*)"]).decide_host("example.com", 443).verdict == "deny"


def test_a_host_is_explained_in_any_spelling():
    rules = policy(deny=["net(*.example.com)"])
    assert rules.explain(*parse_call("net(A.Example.com.)", "test")).verdict == "deny"


def test_a_bare_name_governs_the_whole_tool():
    assert not policy(deny=["glob"]).offers("glob", "read")
    assert policy("auto", ask=["bash"]).explain("bash", "ls").verdict == "ask"
    assert policy("auto", ask=["bash"]).explain("bash", "make").always == ()
    allowed = policy(allow=["bash", "write"], deny=["bash(rm *)"])
    assert [allowed.explain("bash", line).verdict for line in ("make", "rm a", "$X")] == ["allow", "deny", "ask"]
    assert [allowed.decide("write", "edit", path).verdict for path in ("a", ".envrc")] == ["allow", "ask"]


def test_only_tightening_rules_match_other_spellings():
    rules = policy(allow=["edit(docs/**)"], deny=["edit(caf\u00e9/**)"])
    assert rules.explain("edit", "CAFE\u0301/a").verdict == rules.explain("edit", "ca\u200cf\u00e9/a").verdict == "deny"
    assert rules.explain("edit", "DOCS/a").verdict == "ask"


def test_a_link_is_judged_as_all_that_lies_behind_it():
    rules = policy("auto", deny=["edit(db/migrations/**)"])
    assert rules.decide_change("db") is None
    assert [rules.decide_change(path, link=True).verdict for path in ("db", ".github", ".husky")] == [
        "deny",
        "ask",
        "ask",
    ]


def test_hidden_paths_cannot_be_written_either():
    rules = policy("auto", deny=["read(secrets/)"])
    assert rules.hides("a/secrets/key") and rules.forbids("secrets/new") and not rules.forbids("secrets.md")


@pytest.mark.parametrize(
    "path", ["a.py", "app/[id]/page*.tsx", "#notes", "a b/(c)", "!x", "back\\slash", "a{b,c}", "workspace/x"]
)
def test_always_allows_that_path_alone(path):
    (rule,) = policy().decide("write", "edit", path).always
    after = policy(allow=[rule])
    assert [after.decide("edit", "edit", p).verdict for p in (path, f"sub/{path}", f"{path}x")] == [
        "allow",
        "ask",
        "ask",
    ]


def test_the_first_matching_pattern_is_found_among_many():
    rng = random.Random(3)
    patterns = [f"d{rng.randrange(300)}/**" for _ in range(500)]
    found = PathSet(patterns, loose=True)
    for number in range(300):
        pattern = f"d{number}/**"
        assert found.find(f"d{number}/f") == (patterns.index(pattern) if pattern in patterns else None)
