import os
import shutil

import pytest

from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace import limits
from agent_box.runner.workspace import source as source_module
from agent_box.runner.workspace.source import Source, snapshot
from agent_box.sandbox.guest.ignore import Rules
from tests.runner.workspace.helpers import Link, Script, commit, fingerprint, git, init, on_disk, write

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nnot a real one\n"


def taken(folder, store, **options):
    return set(snapshot(Source.locate(folder), store, **options).tree)


def test_files_are_taken_raw_and_git_is_untouched(repo, store, monkeypatch):
    commit(repo, {".gitattributes": "* text=auto\n", "crlf": "a\r\n", "run": Script("x"), "gone": ""})
    write(repo, {'odd\n"é name': b"\0", "link": Link("/etc"), "big": os.urandom(2_000_000), "empty": ""})
    (repo / "gone").unlink()
    os.mkfifo(repo / "pipe")
    git(repo, "config", "core.fsmonitor", "touch monitored")
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    before = fingerprint(repo)
    shot = snapshot(Source.locate(repo), store)
    assert all(store.has(entry.digest) for entry in shot.tree.values())
    assert shot.tree == on_disk(store, repo)
    assert fingerprint(repo) == before


@pytest.mark.parametrize("inside", ["", "sub", "sub/deep"])
def test_the_files_and_rules_are_gits(repo, store, home, inside):
    write(home, {".config/git/ignore": "*.global\n"})
    write(repo, {".git/info/exclude": "*.local\n!keep.global"})
    commit(repo, {".gitignore": "out/\n/sub/deep/x\n/y\n", "sub/.gitignore": "!b.local\n*/y\n", "sub/deep/out/t": ""})
    names = ["a.global", "keep.global", "b.local", "x", "y", "out/z"]
    write(repo, {f"{folder}/{name}": "" for folder in (".", "sub", "sub/deep") for name in names})
    shot = snapshot(Source.locate(repo / inside), store)
    assert set(shot.tree) == set(git(repo / inside, "ls-files", "-co", "--exclude-standard").split())
    ignored = set(git(repo / inside, "ls-files", "-coi", "--exclude-standard").split())
    assert set(filter(Rules(shot.ignore).covers, on_disk(store, repo / inside))) == ignored


def test_an_ignored_sub_folder(repo, store):
    commit(repo, {".gitignore": "*\n", "tracked/a": ""})
    write(repo, {"tracked/b": "", "tracked/.gitignore": "!b", "project/c": ""})
    assert taken(repo / "tracked", store) == {"a"}
    assert Source.locate(repo / "project").git_top is None
    assert taken(repo / "project", store) == {"c"}


def test_a_plain_folder(tmp_path, store):
    files = {".gitignore": "\ufeff*.log\r\n", "a.log": "", "b": "", "env/pyvenv.cfg": "", "node_modules/x": ""}
    assert taken(write(tmp_path / "plain", files | {"broken/.git": "", "broken/c": ""}), store) == {
        ".gitignore",
        "b",
        "broken/c",
    }


def test_nested_repos_have_their_own_rules(repo, store):
    commit(init(repo / "module"), {".gitignore": "*.o\n", "kept.o": ""})
    commit(repo, {".gitignore": "*.log\n", "node_modules/patched": ""})
    git(repo, "add", "module")
    init(repo / "nested")
    write(repo, {"module/a.log": "", "module/b.o": "", "nested/c.log": "", "node_modules/other": ""})
    expected = {".gitignore", "module/.gitignore", "module/kept.o", "module/a.log", "nested/c.log"}
    assert taken(repo, store) == expected | {"node_modules/patched"}


def test_nothing_is_reached_through_a_link(repo, store, tmp_path):
    commit(repo, {"folder/a": ""})
    shutil.move(repo / "folder", tmp_path / "outside")
    write(repo, {"folder": Link(tmp_path / "outside")})
    assert taken(repo, store) == {"folder"}


def test_secrets_include_and_hidden(repo, store, monkeypatch):
    monkeypatch.setattr(source_module, "_is_settled", lambda *_: True)
    commit(repo, {".gitignore": "out/\n", "fixture.pem": KEY, ".env.ci": ""})
    secrets = {".env": "", ".env.local": "", ".netrc": "", "a/credentials.json": "", "deploy": KEY, "id_rsa": ""}
    write(repo, secrets | {".env.example": "", "credentials.py": f"HEADER = {KEY!r}", "out/x": "", "out/y": ""})
    plain = {".gitignore", "fixture.pem", ".env.ci", ".env.example", "credentials.py"}
    assert taken(repo, store, include=[".env", "deploy", "out/x", "gone"]) == plain | {".env", "deploy", "out/x"}
    shot = snapshot(Source.locate(repo), store)
    assert (set(shot.tree), shot.withheld) == (plain, sorted(secrets))
    assert taken(repo, store, include=[".env"], hidden=lambda path: path[0] == ".") == {"fixture.pem", "credentials.py"}


def test_settled_files_are_not_read_again(repo, store, monkeypatch):
    write(repo, {"a": "1", "b": "1"})
    monkeypatch.setattr(source_module, "_is_settled", lambda *_: True)
    taken(repo, store)
    write(repo, {"b": "22"})
    read, real = [], source_module._read
    monkeypatch.setattr(source_module, "_read", lambda path, *a, **k: read.append(path) or real(path, *a, **k))
    assert snapshot(Source.locate(repo), store).tree == on_disk(store, repo)
    assert read == [str(repo / "b")]


def test_quick_edits_of_the_same_size_and_time_are_seen(tmp_path, store):
    source = Source.locate(write(tmp_path / "plain", {}))
    for n in range(100, 200):
        write(source.folder, {"a": str(n)})
        os.utime(source.folder / "a", (0, 0))
        assert store.get(snapshot(source, store).tree["a"].digest) == b"%d" % n


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_WORKSPACE_BYTES", "MAX_FILES"])
def test_limits_name_the_largest_paths_before_reading(repo, store, monkeypatch, limit):
    write(repo, {"data/big": "x" * 100, "data/b": "", "data/c": "", "small": "x"})
    monkeypatch.setattr(limits, limit, 2)
    monkeypatch.delattr(source_module, "_read")
    with pytest.raises(UsageError, match=r"'data.*\.gitignore"):
        taken(repo, store)


def test_what_is_not_a_workspace(repo):
    write(repo, {"file": ""})
    for name, cause in [("nope", "does not exist"), ("file", "not a folder"), (".git", "not a working tree")]:
        with pytest.raises(UsageError, match=cause):
            Source.locate(repo / name)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a repo away")
def test_a_repo_that_git_refuses_is_an_error(repo):
    os.chown(repo, 12345, 12345)
    with pytest.raises(UsageError, match=r"dubious ownership.*safe\.directory"):
        Source.locate(repo)


def test_include(repo, store, tmp_path):
    commit(repo, {".gitignore": "out/\n*.local\nvendor/\n"})
    wanted = ["a.local", "out/deep/a.local", "out/keep/x", ".env", "node_modules/own/x"]
    write(repo, dict.fromkeys([*wanted, "out/x", "out/keep/no", "hidden.local", "out/node_modules/a.local"], "x"))
    write(repo, {"out/link": Link(write(tmp_path / "outside", {"x": "x"}))})
    commit(init(repo / "vendor/lib"), {"tracked": "x"})
    unmatched = ["out/link", "out/link/x", "../outside/x", "typo"]
    include = ["*.local", "out/keep/*", "!out/keep/no", "./.env", "node_modules/own", *unmatched]
    found = snapshot(Source.locate(repo), store, include=include, hidden=lambda path: path == "hidden.local")
    assert sorted(found.tree) == sorted([".gitignore", *wanted])
    assert found.unmatched_includes == unmatched and not found.withheld
