import os
import random

import pytest

from agent_box.runner.workspace import apply, disk
from agent_box.runner.workspace.apply import plan_apply
from agent_box.runner.workspace.journal import commit_plan
from agent_box.runner.workspace.merge import merge_changes
from agent_box.runner.workspace.paths import fold
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.tree import advance
from tests.runner.workspace.helpers import Link, changes_of, commit, on_disk, random_files, tree_of, write


def plan(folder, store, before, after, **options):
    return plan_apply(Source.locate(folder), store, changes_of(store, before, after), **options)


def test_applying_is_merging_with_the_whole_working_tree(store, tmp_path):
    for seed in range(200):
        rng = random.Random(seed)
        base, theirs = random_files(rng), random_files(rng)
        source = Source(write(tmp_path / str(seed), rng.choice([base, random_files(rng)])), None)
        changes, tree = changes_of(store, base, theirs), on_disk(store, source.folder)
        expected = merge_changes(store, changes, tree)
        result = plan_apply(source, store, changes)
        assert (result.conflicts, result.skipped) == (expected.conflicts, {})
        if not result.conflicts:
            commit_plan(source, store, result.writes, tmp_path / "journal", {})
            advance(tree, expected.changes)
            assert on_disk(store, source.folder) == tree
            assert all(folders or files for _, folders, files in list(os.walk(source.folder))[1:])


def test_the_users_edit_is_merged(repo, store):
    write(repo, {"a": "mine\n2\n3\n", "b": "mine\n"})
    result = plan(repo, store, {"a": "1\n2\n3\n", "b": "1\n"}, {"a": "1\n2\nagent\n", "b": "agent\n"})
    assert [store.get(change.after.digest) for change in result.writes] == [b"mine\n2\nagent\n"]
    assert result.conflicts == ["b"]


def test_skipped_paths(repo, store):
    commit(repo, {".gitignore": "*.log\n", "sub/.gitignore": "out/\n", "tracked.log": "mine"})
    write(repo, {"a.log": "mine", "sub/out/x": "mine", ".env": "mine", "known.log": "old"})
    write(repo, {"key": "-----BEGIN PRIVATE KEY-----\n"})
    skipped = {"a.log": apply.IGNORED, "sub/out/x": apply.IGNORED, ".env": apply.SECRET, "key": apply.SECRET}
    skipped["known.log"] = apply.IGNORED
    skipped |= {"../up": apply.UNSAFE, ".Git/hooks/x": apply.UNSAFE, "no": apply.DENIED}
    after = dict.fromkeys([*skipped, "new.log", "tracked.log"], "agent")
    result = plan(repo, store, {"known.log": "old"}, after, denied=lambda path: path == "no")
    assert result.skipped == skipped
    assert [change.path for change in result.writes] == ["new.log"]
    assert result.conflicts == ["tracked.log"]


def test_links_must_stay_inside(repo, store, tmp_path):
    write(repo, {"users": Link(tmp_path), "d/file": ""})
    good = {"ok": "d/file", "d/up": "..", "d/chain": "../ok", "dangling": "nothing"}
    bad = {"abs": "/etc", "out": "../x", "git": ".GIT/hooks", "via": "users/x", "hop": "out", "loop": "loop"}
    bad |= {"back": "d/up/..", "later": "missing/../x", "deep": "d/up/.git", "empty": "", "nul": "a\0"}
    result = plan(repo, store, {}, {path: Link(target) for path, target in (good | bad).items()})
    assert result.skipped == dict.fromkeys(bad, apply.LINK)
    assert {change.path for change in result.writes} == set(good)


def test_what_stands_in_the_way_is_a_conflict(repo, store, tmp_path):
    write(repo, {"link": Link(write(tmp_path / "outside", {"a": "old"})), "d/a": "old", "d/mine": ""})
    os.mkfifo(repo / "pipe")
    result = plan(repo, store, {"link/a": "old", "d/a": "old"}, {"link/a": "", "link/b": "", "d": "", "pipe": ""})
    assert result.conflicts == ["d", "link/a", "link/b", "pipe"]


@pytest.fixture
def lenient(monkeypatch):
    monkeypatch.setattr(disk, "name_key", lambda folder: fold)


def test_colliding_names(repo, store, lenient):
    write(repo, {"README": "", "src/a": "", "caf\u00e9": ""})
    result = plan(repo, store, {}, dict.fromkeys(["readme", "SRC/b", "cafe\u0301", "New", "new", "src/c"], "x"))
    assert result.skipped == dict.fromkeys(["readme", "SRC/b", "cafe\u0301", "new"], apply.COLLISION)


def test_a_change_of_case_alone_is_applied(repo, store, lenient, tmp_path):
    before, after = {"README": "1", "Src/a": "2"}, {"readme": "1", "src/a": "2"}
    result = plan(write(repo, before), store, before, after)
    commit_plan(Source.locate(repo), store, result.writes, tmp_path / "journal", {})
    assert on_disk(store, repo) == tree_of(store, after)
