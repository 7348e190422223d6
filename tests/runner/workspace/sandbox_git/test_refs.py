import random

import pytest

from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace.sandbox_git import history
from agent_box.runner.workspace.sandbox_git.gitseed import describe
from agent_box.runner.workspace.source import Source
from tests.runner.workspace.helpers import commit, git, write
from tests.runner.workspace.sandbox_git.helpers import Box, shell

REFS = "git for-each-ref --format='%(refname)'"


@pytest.mark.parametrize("default", ["main", "master", "trunk"])
def test_the_default_branch_and_the_upstream_come_unasked(repo, store, tmp_path, default):
    commit(repo, {"a": "1"})
    shell(repo, f"git branch -m {default}; git branch v1.x; git branch other")
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "-q", repo, clone)
    shell(clone, "git switch -qc 'my.\"topic' --track origin/v1.x")
    commit(clone, {"feature": "1"})
    commit(repo, {"later": "1"})
    git(clone, "fetch", "-q")
    box = Box(clone, store)
    for base in (default, f"origin/{default}", "origin/HEAD", "@{u}"):
        assert box(f"git diff --name-only {base}...HEAD") == "feature"
    assert box("git status -sb") == git(clone, "status", "-sb")
    assert "other" not in box(REFS) and str(repo) not in box("git config -l") and box.is_sound()


def test_a_local_upstream_and_one_that_is_gone(repo, store):
    commit(repo, {"a": "1"})
    shell(repo, "git branch -m master; git branch develop; git switch -qc topic --track develop")
    box = Box(repo, store)
    assert box("git rev-parse --abbrev-ref @{u} master").split() == ["develop", "master"]
    git(repo, "branch", "-qD", "develop")
    box.follow()
    assert box("git status -sb") == "## topic" and "develop" not in box(REFS)


@pytest.mark.parametrize("base", ["release/1", "refs/heads/release/1", "release/1~", "v1", "FETCH_HEAD", "commit"])
def test_a_base_comes_under_its_own_name(repo, store, base):
    commit(repo, {"a": "1"})
    git(repo, "switch", "-qc", "release/1")
    commit(repo, {"b": "1"})
    tip = commit(repo, {"c": "1"})
    shell(repo, "git tag -am One v1; git switch -q main; git fetch -q . release/1")
    base = base.replace("commit", tip[:10])
    box = Box(repo, store, bases=[base])
    assert box(f"git rev-parse {base}") == git(repo, "rev-parse", base) and box.is_sound()


@pytest.mark.parametrize("base", ["nope", "--all", "", "main..main", "^main", "HEAD:a", "@{u}", "a\nb", "a\0"])
def test_a_wrong_base_is_refused(repo, base):
    commit(repo, {"a": "1"})
    with pytest.raises(UsageError, match=r"--base .* names no commit .* fetch it"):
        describe(Source.locate(repo), bases=[base])


def test_a_base_needs_the_top_of_a_repo(repo, tmp_path):
    commit(repo, {"sub/a": "1"})
    for folder, fix in ((repo / "sub", "use --repo"), (write(tmp_path / "plain", {}), "leave --base out")):
        with pytest.raises(UsageError, match=fix):
            describe(Source.locate(folder), bases=["main"])


def test_the_size_cap_keeps_a_merge_base_or_names_the_ref(repo, store, monkeypatch):
    monkeypatch.setattr(history, "MAX_HISTORY_BYTES", 1)
    for n in range(3):
        commit(repo, {"a": random.Random(n).randbytes(9000)})
    git(repo, "branch", "topic")
    for n in range(3):
        commit(repo, {"m": str(n)})
    git(repo, "switch", "-q", "topic")
    commit(repo, {"feature": "1"})
    shell(repo, "git merge -q --no-edit main~")
    box = Box(repo, store)
    assert box.seed.refs.too_far == ["refs/heads/main"] and box(REFS) == "refs/heads/topic"
    box.follow(bases=["main"])
    assert box("git merge-base --all main HEAD") == git(repo, "merge-base", "--all", "main", "HEAD")
    assert box("git diff --name-only main...HEAD") == "feature" and box.seed.shallow and box.is_sound()
