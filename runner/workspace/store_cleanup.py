"""Measures and removes a store's blobs, or the whole store. Whatever removes needs `sole_use`."""

import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from agent_box.runner.workspace import durable
from agent_box.runner.workspace.delta import Delta, Layout
from agent_box.runner.workspace.store import DIGEST, SMALL_BYTES, Store, store_lock


def sole_use(folder: Path) -> AbstractContextManager[None]:
    """Locks a store, so that everyone else waits to open it. Raises `BlockingIOError` if anyone has it open."""
    return store_lock(folder, shared=False, timeout=0)


def delete_store(folder: Path) -> None:
    """Deletes a store.

    The cache goes first and the lock last, so a crash part-way leaves a usable store.
    """
    for path in sorted(folder.iterdir(), key=lambda path: (path.name != "cache", path.name == "lock", path.name)):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    with suppress(OSError):  # Someone is already making it anew.
        folder.rmdir()


def sizes(store: Store) -> dict[str, int]:
    """Returns the bytes that each blob takes in the store, by digest."""
    deltas = {digest: delta.size for digest, delta in store.deltas().items()}
    small = {key.hex(): size for key, size in store.database.rows("blobs", "length(data)").items()}
    large = (path for path in (store.folder / "large").iterdir() if DIGEST.fullmatch(path.name))
    return deltas | small | {path.name: path.stat().st_size for path in large}


def freed_by(store: Store, digests: Collection[str]) -> int:
    """Returns the bytes that `drop` would free."""
    stored = sizes(store)
    orphans = _orphans(store.deltas(), digests).values()
    growth = sum(Layout(delta.extents).size - delta.size for delta in orphans)
    return max(sum(stored[digest] for digest in digests) - growth, 0)


def drop(store: Store, digests: Collection[str]) -> None:
    """Removes blobs, and the drafts that a crash left.

    A delta that stays while its base goes is stored whole. That takes room, so all else is removed first.
    """
    for name in ("tmp", "cache") if digests else ("tmp",):
        shutil.rmtree(store.folder / name)
        (store.folder / name).mkdir(mode=0o700)
    going = set(digests)
    deltas = store.deltas()
    orphans = _orphans(deltas, going)
    needed: set[str] = set()  # to read the orphans
    for digest in orphans:
        while digest in deltas and (digest := deltas[digest].base) not in needed:
            needed.add(digest)
    _remove(store, going - needed)
    if orphans:
        for digest, delta in orphans.items():
            _store_whole(store, digest, Layout(delta.extents).size)
        durable.sync_path(store.folder / "large")
        store.database.delete("deltas", map(bytes.fromhex, orphans))
        store.database.sync()
        _remove(store, going & needed)
    store.database.shrink()


def _orphans(deltas: Mapping[str, Delta], going: Collection[str]) -> dict[str, Delta]:
    """Returns the deltas that stay while their bases go."""
    return {digest: delta for digest, delta in deltas.items() if delta.base in going and digest not in going}


def _remove(store: Store, digests: set[str]) -> None:
    """Removes blobs. Files go first, since on a full disk the database needs room even to delete."""
    for name in digests.intersection(os.listdir(store.folder / "large")):
        store.large_file(name).unlink()
    database = store.database
    database.delete("deltas", map(bytes.fromhex, digests))
    used = {extent.source for delta in store.deltas().values() for extent in delta.extents}
    database.delete("pieces", database.rows("pieces", "length(data)").keys() - used)
    database.delete("blobs", map(bytes.fromhex, digests))


def _store_whole(store: Store, digest: str, size: int) -> None:
    if size <= SMALL_BYTES:
        store.database.unpack(bytes.fromhex(digest), store.get(digest))
        return
    handle, draft = tempfile.mkstemp(dir=store.folder / "tmp")
    try:
        with os.fdopen(handle, "wb") as file:
            file.writelines(store.chunks(digest))
        durable.sync_path(Path(draft), durable.barrier)
        os.replace(draft, store.large_file(digest))
    finally:
        Path(draft).unlink(missing_ok=True)
