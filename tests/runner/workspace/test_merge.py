import random

import pytest

from agent_box.runner.workspace.merge import merge_changes, merge_entry
from agent_box.runner.workspace.paths import folders_of
from agent_box.runner.workspace.tree import advance, differences
from tests.runner.workspace.helpers import Link, Script, git, random_files, tree_of


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected", "conflict"),
    [
        ("a\nb\nc\n", "A\nb\nc\n", Script("a\nb\nC\n"), Script("A\nb\nC\n"), False),
        ("a\r\nb\r\nc", "A\r\nb\r\nc", "a\r\nb\r\nC", "A\r\nb\r\nC", False),
        (Script("\0a"), "\0a", Script("\0b"), "\0b", False),
        ("a\n", "b\n", "c\n", "<<<<<<< me\nb\n=======\nc\n>>>>>>> you\n", True),
        (None, "b\n", "c\n", "<<<<<<< me\nb\n=======\nc\n>>>>>>> you\n", True),
        ("", "b", "\0c", "b", True),
        (Link("a"), Link("b"), Link("c"), Link("b"), True),
        ("a", None, "c", "c", True),
        ("a", "b", None, "b", True),
    ],
)
def test_merge_entry(store, home, base, ours, theirs, expected, conflict):
    git(home, "config", "--global", "merge.conflictStyle", "diff3")
    *sides, result = (None if x is None else tree_of(store, {"f": x})["f"] for x in (base, ours, theirs, expected))
    assert merge_entry(store, *sides, labels=("me", "you")) == (result, conflict)


def test_merged_trees_are_valid_and_lose_nothing_silently(store):
    for seed in range(400):
        rng = random.Random(seed)
        base, ours, theirs = (tree_of(store, random_files(rng)) for _ in range(3))
        changes = differences(base, theirs)
        assert merge_changes(store, changes, base) == (changes, [])
        assert merge_changes(store, changes, theirs) == ([], [])
        result = merge_changes(store, changes, ours)
        merged = dict(ours)
        advance(merged, result.changes)
        assert result.changes == differences(ours, merged)
        assert folders_of(merged).isdisjoint(merged)
        for path in {*base, *ours, *theirs}:
            if base.get(path) == theirs.get(path):
                assert merged.get(path) == ours.get(path)
            elif base.get(path) == ours.get(path) and path not in result.conflicts:
                assert merged.get(path) == theirs.get(path)
        assert bool(result.conflicts) == bool(merge_changes(store, differences(base, ours), theirs).conflicts)
