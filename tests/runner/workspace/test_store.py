import hashlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_box.runner.workspace.paths import is_safe
from agent_box.runner.workspace.store import SMALL_BYTES, Store
from tests.runner.workspace.helpers import Link, tree_of


@pytest.mark.parametrize("size", [0, 5, SMALL_BYTES, SMALL_BYTES + 1, 3_000_000])
def test_blobs_round_trip(store, size):
    data = os.urandom(size)
    digest = hashlib.sha256(data).hexdigest()
    assert not store.has(digest)
    assert store.put_chunks(data[i : i + 100_000] for i in range(0, size, 100_000)) == (digest, size)
    assert store.get(digest) == data
    assert store.put(data) == digest
    store.flush()
    assert store.has(digest) and store.get(digest) == data
    assert not list((store.folder / "tmp").iterdir())
    assert not [path for path in [store.folder, *store.folder.rglob("*")] if path.stat().st_mode & 0o077]


@pytest.mark.parametrize("digest", ["0" * 64, "../lock"])
def test_a_missing_blob_is_an_error(store, digest):
    assert not store.has(digest)
    with pytest.raises(FileNotFoundError):
        store.get(digest)


def test_trees_round_trip(store):
    files = {f"f{n}": b"%d" % (n % 700) for n in range(2000)} | {"big": bytes(SMALL_BYTES + 1), "\n\udcff": Link("x")}
    tree = tree_of(store, files)
    store.flush()
    assert store.get_tree(store.put_tree(tree)) == tree
    assert store.put_tree(dict(reversed(tree.items()))) == store.put_tree(tree)
    assert store.get_tree(store.put_tree({})) == {}
    read = {path: b"".join(chunks) for path, _, chunks in store.contents(tree)}
    assert read == {path: os.fsencode(content) for path, content in files.items()}


def test_processes_share_a_new_store_and_flushed_blobs_outlive_them(tmp_path):
    code = """
import os, sys, pathlib
from agent_box.runner.workspace.store import Store
store = Store(pathlib.Path(sys.argv[1]))
for n in range(100):
    store.put(f"{sys.argv[2]} {n}".encode())
    store.flush()
os.kill(os.getpid(), 9)
"""
    children = [subprocess.Popen([sys.executable, "-c", code, tmp_path / "new", name]) for name in "abc"]
    assert [child.wait() for child in children] == [-signal.SIGKILL] * 3
    with Store(tmp_path / "new") as store:
        assert all(store.has(hashlib.sha256(f"{c} {n}".encode()).hexdigest()) for c in "abc" for n in range(100))


def test_threads_share_a_store(store):
    def round_trip(data):
        digest = store.put(data)
        store.flush()
        return store.get(digest)

    blobs = [b"%d" % n for n in range(300)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(round_trip, blobs)) == blobs


def test_a_full_database_is_an_os_error_and_loses_nothing(store):
    store.database._db.execute("PRAGMA max_page_count = 12")
    digest = store.put(b"x" * 100_000)
    with pytest.raises(OSError, match="full"):
        store.flush()
    store.database._db.execute("PRAGMA max_page_count = 1000")
    store.flush()
    assert store.get(digest) == b"x" * 100_000


def test_safe_paths():
    good = ["a", ".gitignore", "a.git/b", "-x", "a\nb", "\udcff", "a\\b", "..."]
    bad = ["", "/a", "a/", "a//b", "./a", "a/../b", "a\0", ".git", "a/.GIT/x", ".g\u200cit/x", "x" * 256, "\ud800"]
    bad += ["a/" * 3000 + "a", ".g\udce2\udc80\udc8cit/x"]
    assert list(filter(is_safe, good + bad)) == good
