import dataclasses
import json
import random
import subprocess
import tempfile
from pathlib import Path

import pytest

from agent_box.runner.workspace.sandbox_git import history
from agent_box.runner.workspace.sandbox_git.gitfiles import materialise
from agent_box.runner.workspace.sandbox_git.gitseed import GitSeed, describe
from agent_box.runner.workspace.source import Source, snapshot
from tests.runner.workspace.helpers import commit, fingerprint, git, init, write


def sandbox(folder, store, seed=None, **options):
    source = Source.locate(folder)
    seed = seed or describe(source, **options)
    assert GitSeed(**json.loads(json.dumps(dataclasses.asdict(seed)))) == seed
    made = materialise(seed, source, store)
    box = Path(tempfile.mkdtemp(dir=store.folder.parent))
    write(box, {path: b"".join(chunks) for path, _, chunks in store.contents(snapshot(source, store).tree)})
    write(
        box, {path: data if isinstance(data, bytes) else data.read_bytes() for path, data in made.files + made.extras}
    )
    for _ in range(2):
        subprocess.run(["bash", "-c", made.script], cwd=box, check=True)
    return box


def release(repo):
    for n in range(6):
        commit(repo, {f"sub/{n % 2}": random.Random(n).randbytes(20_000)})
        if n in (0, 2):
            git(repo, "tag", "-am", "release", f"v{n}")
    return repo


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_only_the_branch_and_its_tags_come_along(tmp_path, store, home, object_format):
    repo = release(init(tmp_path / 'odd: "repo', f"--object-format={object_format}"))
    git(repo, "tag", "light", "HEAD~")
    git(repo, "switch", "-qc", "other")
    other = commit(repo, {"private": "x"})
    git(repo, "tag", "elsewhere")
    git(repo, "switch", "-q", "main")
    git(repo, "remote", "add", "origin", "https://token@example.com/repo")
    git(repo, "config", "user.name", 'A "B" \\')
    write(repo, {".git/hooks/pre-commit": "exit 1", ".git/info/exclude": "*.x\n", "sub/0": "edited", "new": ""})
    write(home, {".config/git/ignore": "*.y\n"})
    before = fingerprint(repo)
    box = sandbox(repo, store)
    assert fingerprint(repo) == before
    (home / ".config/git/ignore").rename(home / "ignore")
    write(box, {"a.x": "", "a.y": ""})
    for command in ("status -sb", "log", "describe", "config user.name"):
        assert git(box, *command.split()) == git(repo, *command.split())
    assert git(box, "for-each-ref", "--format=%(refname:short)").split() == ["main", "light", "v0", "v2"]
    assert other not in git(box, "cat-file", "--batch-all-objects", "--batch-check")
    assert "token" not in git(box, "config", "-l") and not (box / ".git/hooks").exists()
    git(box, "fsck", "--full")
    git(box, "commit", "-qam", "work")


@pytest.mark.parametrize("kind", ["worktree", "detached", "--depth=2", "--filter=blob:none", "--filter=tree:0", "-s"])
def test_other_checkouts(repo, store, tmp_path, kind):
    release(repo)
    copy = tmp_path / "copy"
    if kind.startswith("-"):
        git(repo, "config", "uploadpack.allowFilter", "true")
        git(tmp_path, "clone", "-q", kind, repo if kind == "-s" else repo.as_uri(), copy)
    else:
        git(repo, "worktree", "add", "-q", *(["--detach"] if kind == "detached" else []), copy)
    before = fingerprint(copy), fingerprint(repo)
    box = sandbox(copy, store)
    assert (fingerprint(copy), fingerprint(repo)) == before
    for command in ("log", "tag", "branch --show-current", "status -s"):
        assert git(box, *command.split()) == git(copy, *command.split())
    commit(box, {"more": ""})


@pytest.mark.parametrize(("cap", "tagged", "commits"), [(1, True, 4), (1, False, 1), (90_000, False, 2)])
def test_history_is_capped_but_reaches_the_nearest_tag(repo, store, monkeypatch, cap, tagged, commits):
    monkeypatch.setattr(history, "MAX_HISTORY_BYTES", cap)
    release(repo)
    if not tagged:
        git(repo, "tag", "-d", "v0", "v2")
    box = sandbox(repo, store)
    assert git(box, "rev-list", "--count", "HEAD") == str(commits)
    assert git(box, "describe", "--always") == git(repo, "describe", "--always")
    git(box, "fsck", "--full")


def test_synthetic_commits(repo, store, tmp_path):
    release(repo)
    boxes = [
        sandbox(repo, store, describe(Source.locate(repo)).without_history()),
        sandbox(repo, store, GitSeed(head="1" * 40)),
        sandbox(repo, store, GitSeed(head="--all")),
        sandbox(repo / "sub", store),
        sandbox(write(tmp_path / "plain", {"a": ""}), store),
        sandbox(write(init(tmp_path / "unborn"), {"a": ""}), store),
        sandbox(write(tmp_path / "empty", {}), store),
    ]
    for box in boxes:
        assert (git(box, "rev-list", "--count", "--all"), git(box, "status", "-s")) == ("1", "")
    assert len({git(box, "rev-parse", "HEAD") for box in boxes[:3]}) == 1
    assert git(boxes[3], "ls-files").split() == ["0", "1"]


def test_packs_are_reused_and_bounded(repo, store):
    source = Source.locate(repo)
    for n in range(history.MAX_PACKS + 2):
        commit(repo, {"a": str(n)})
        first, second = (
            [
                data.stat().st_ino
                for _, data in materialise(describe(source), source, store).files
                if type(data) is not bytes
            ]
            for _ in range(2)
        )
        assert first == second and len(first) == 2
    assert len(list((store.folder / "packs").iterdir())) == history.MAX_PACKS
