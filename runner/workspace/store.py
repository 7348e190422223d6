"""File contents by SHA-256: one store for each repo, shared by its sessions.

Small blobs are rows in SQLite, which is far quicker than a file each; large ones are files, so that they can stream.
"""

import errno
import hashlib
import os
import re
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Self, cast

from agent_box.runner.workspace.tree import Entry, Kind, Tree
from agent_box.sandbox.locks import locked

CHUNK_BYTES = 1024**2
SMALL_BYTES = 256 * 1024
_BUFFER_BYTES = 8 * 1024**2
_BATCH_ROWS = 900
_DIGEST = re.compile("[0-9a-f]{64}")
_SCHEMA = """
PRAGMA page_size = 8192;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -8192;
PRAGMA journal_size_limit = 16777216;
CREATE TABLE IF NOT EXISTS blobs (digest BLOB PRIMARY KEY, data BLOB NOT NULL);
"""


def store_folder(home: Path, repo: Path) -> Path:
    """Returns the folder of a repo's store."""
    return home / "stores" / hashlib.sha256(os.fsencode(repo.resolve())).hexdigest()[:24]


def sole_use(folder: Path) -> AbstractContextManager[None]:
    """Locks a store, so that everyone else waits to open it. Raises `BlockingIOError` if anyone has it open."""
    return _store_lock(folder, shared=False, timeout=0)


def delete_store(folder: Path) -> None:
    """Deletes a store, which needs `sole_use`.

    The cache goes first and the lock last, so a crash part-way leaves a usable store.
    """
    for path in sorted(folder.iterdir(), key=lambda path: (path.name != "cache", path.name == "lock", path.name)):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    with suppress(OSError):  # Someone is already making it anew.
        folder.rmdir()


class Store:
    """One repo's blobs, by digest.

    Safe to share between threads and processes. Every storage failure, a missing blob included, is an OSError.
    """

    def __init__(self, folder: Path, *, lock: bool = True) -> None:
        """Opens the store, making it if need be. `lock` is off only for a caller that is inside `sole_use`."""
        self.folder = folder.resolve()
        self._mutex = threading.RLock()
        self._pending: dict[str, bytes] = {}
        self._last_tree: dict[str, Tree] = {}
        self._pending_bytes = 0
        with ExitStack() as stack:
            if lock:
                stack.enter_context(_store_lock(self.folder, shared=True, timeout=None))
            for name in ("large", "tmp", "cache"):
                (self.folder / name).mkdir(mode=0o700, exist_ok=True)
            # SQLite doesn't wait for its turn when it switches to WAL.
            with locked(self.folder / "open.lock"), self._database_errors():
                database = self.folder / "blobs.sqlite"
                if not database.exists():  # Closing any handle on it would drop this process's SQLite locks.
                    database.touch(0o600)
                self._db = sqlite3.connect(database, timeout=60, check_same_thread=False, isolation_level="IMMEDIATE")
                stack.callback(self._db.close)
                self._db.executescript(_SCHEMA)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Flushes and closes the store."""
        with self._mutex, self._resources:
            self.flush()

    def put(self, data: bytes) -> str:
        """Stores a blob, and returns its digest. A small one stays in memory until `flush`."""
        if len(data) > SMALL_BYTES:
            return self.put_chunks([data])[0]
        digest = hashlib.sha256(data).hexdigest()
        with self._mutex:
            self._pending[digest] = data
            self._pending_bytes += len(data) + 200  # The digest and its slot count too.
            if self._pending_bytes > _BUFFER_BYTES:
                self.flush()
        return digest

    def put_chunks(self, chunks: Iterable[bytes]) -> tuple[str, int]:
        """Stores a blob from its pieces, and returns its digest and size."""
        writer = self.writer()
        try:
            for chunk in chunks:
                writer.write(chunk)
            return writer.finish()
        finally:
            writer.abort()

    def writer(self) -> "BlobWriter":
        """Starts a blob that is written piece by piece."""
        return BlobWriter(self)

    def flush(self) -> None:
        """Writes out everything put so far, so that it outlasts this process."""
        with self._mutex:
            if not self._pending:
                return
            rows = [(bytes.fromhex(digest), data) for digest, data in self._pending.items()]
            with self._database_errors(), self._db:
                self._db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", rows)
            self._pending.clear()
            self._pending_bytes = 0

    def has(self, digest: str) -> bool:
        """Says whether the store holds a blob."""
        return bool(_DIGEST.fullmatch(digest)) and (bool(self._small([digest])) or self._large(digest).exists())

    def get(self, digest: str) -> bytes:
        """Returns a whole blob."""
        return b"".join(self.chunks(digest))

    def content(self, digest: str) -> bytes | Path:
        """Returns a small blob's bytes, or a large one's file."""
        return self._small([digest]).get(digest, self._large(digest))

    def chunks(self, digest: str) -> Iterator[bytes]:
        """Yields a blob in pieces."""
        if small := self._small([digest]):
            yield small[digest]
            return
        with self._large(digest).open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def contents(self, tree: Mapping[str, Entry]) -> Iterator[tuple[str, Entry, Iterable[bytes]]]:
        """Yields every file with its content, in the tree's order."""
        for batch in _batches(tree):
            small = self._small([entry.digest for _, entry in batch])
            for path, entry in batch:
                data = small.get(entry.digest)
                yield path, entry, self.chunks(entry.digest) if data is None else (data,)

    def put_tree(self, tree: Mapping[str, Entry]) -> str:
        """Stores a tree as a blob, and returns its digest."""
        records = [f"{path}\0{kind}\0{digest}\0{size}\0" for path, (kind, digest, size) in tree.items()]
        records.sort()
        digest = self.put(os.fsencode("".join(records)))
        self._last_tree = {digest: dict(tree)}  # it is read back at once, and parsing a large one takes a while
        return digest

    def get_tree(self, digest: str) -> Tree:
        """Returns a tree that `put_tree` stored."""
        if digest in self._last_tree:
            return self._last_tree.pop(digest)
        fields = os.fsdecode(self.get(digest)).split("\0")[:-1]
        entries = map(Entry, cast(list[Kind], fields[1::4]), fields[2::4], map(int, fields[3::4]))
        return dict(zip(fields[::4], entries, strict=True))

    def read_cache(self, name: str) -> bytes | None:
        """Returns what `write_cache` kept under a name, or None."""
        with suppress(FileNotFoundError):
            return self._cache(name).read_bytes()
        return None

    def write_cache(self, name: str, data: bytes) -> None:
        """Keeps derived data that may name blobs. Whatever removes blobs must empty the `cache` folder first."""
        self.flush()
        with tempfile.TemporaryDirectory(dir=self.folder / "tmp") as scratch:
            draft = Path(scratch, "cache")
            draft.touch(0o600)
            draft.write_bytes(data)
            draft.replace(self._cache(name))

    def sizes(self) -> dict[str, int]:
        """Returns the size of every blob, by digest."""
        self.flush()
        with self._mutex, self._database_errors():
            small = {key.hex(): size for key, size in self._db.execute("SELECT digest, length(data) FROM blobs")}
        large = (path for path in (self.folder / "large").iterdir() if _DIGEST.fullmatch(path.name))
        return small | {path.name: path.stat().st_size for path in large}

    def drop(self, digests: Collection[str]) -> None:
        """Removes blobs, and the drafts that a crash left. Only inside `sole_use`."""
        for name in ("tmp", "cache") if digests else ("tmp",):
            shutil.rmtree(self.folder / name)
            (self.folder / name).mkdir(mode=0o700)
        for path in (self.folder / "large").iterdir():
            if path.name in digests:
                path.unlink()
        with self._mutex, self._database_errors():
            with self._db:
                self._db.executemany("DELETE FROM blobs WHERE digest = ?", ([bytes.fromhex(d)] for d in digests))
            query = "SELECT freelist_count, page_count FROM pragma_freelist_count, pragma_page_count"
            [(free, pages)] = self._db.execute(query)
            if free * 10 > pages:  # Shrinking rewrites the whole file, and free pages are used again anyway.
                with suppress(sqlite3.OperationalError):  # It also needs room for a copy.
                    self._db.execute("VACUUM")

    def _cache(self, name: str) -> Path:
        return self.folder / "cache" / hashlib.sha256(os.fsencode(name)).hexdigest()[:24]

    def _small(self, digests: list[str]) -> dict[str, bytes]:
        try:
            keys = [bytes.fromhex(digest) for digest in digests]
        except ValueError:
            raise FileNotFoundError(errno.ENOENT, "Not a SHA-256 digest") from None
        query = f"SELECT digest, data FROM blobs WHERE digest IN ({','.join('?' * len(keys))})"
        with self._mutex, self._database_errors():
            found = {key.hex(): data for key, data in self._db.execute(query, keys)}
            found.update((digest, self._pending[digest]) for digest in digests if digest in self._pending)
        return {digest: found[digest] for digest in digests if digest in found}

    def _large(self, digest: str) -> Path:
        return self.folder / "large" / digest

    @contextmanager
    def _database_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            raise OSError(errno.ENOSPC if full else errno.EIO, str(error), str(self.folder)) from error


class BlobWriter:
    """Takes one blob in pieces, holding at most `SMALL_BYTES` of it in memory."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._head = bytearray()
        self._hash = hashlib.sha256()
        self._size = 0
        self._file: IO[bytes] | None = None
        self._draft = ""

    def write(self, data: bytes) -> None:
        """Adds the next piece."""
        self._size += len(data)
        if self._size <= SMALL_BYTES:
            self._head += data
            return
        if self._file is None:
            handle, self._draft = tempfile.mkstemp(dir=self._store.folder / "tmp")
            self._file = os.fdopen(handle, "wb")
            self._hash.update(self._head)
            self._file.write(self._head)
        self._hash.update(data)
        self._file.write(data)

    def finish(self) -> tuple[str, int]:
        """Stores the blob, and returns its digest and size."""
        if self._file is None:
            return self._store.put(bytes(self._head)), self._size
        digest = self._hash.hexdigest()
        try:
            self._file.close()
            if not (target := self._store._large(digest)).exists():
                os.replace(self._draft, target)
        finally:
            self.abort()
        return digest, self._size

    def abort(self) -> None:
        """Drops what was written. Harmless after `finish`."""
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
            Path(self._draft).unlink(missing_ok=True)


def _batches(tree: Mapping[str, Entry]) -> Iterator[list[tuple[str, Entry]]]:
    batch = []
    size = 0
    for item in tree.items():
        batch.append(item)
        size += item[1].size
        if len(batch) == _BATCH_ROWS or size > _BUFFER_BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


@contextmanager
def _store_lock(folder: Path, *, shared: bool, timeout: float | None) -> Iterator[None]:
    """Holds the store's lock. If the store was deleted during the wait, it is made again."""
    while True:
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700, parents=True)
        with ExitStack() as stack:
            try:
                handle = stack.enter_context(locked(folder / "lock", shared=shared, timeout=timeout))
                current = os.path.samestat(os.fstat(handle), os.stat(folder / "lock"))
            except FileNotFoundError:
                if (folder / "lock").is_symlink():  # A broken link would never come right.
                    raise
                continue
            if current:
                yield
                return
