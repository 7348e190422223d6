"""A store's SQLite file, with a buffer of the rows that are not yet written."""

import errno
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from agent_box.runner.util.errors import UsageError
from agent_box.sandbox.locks import locked

FORMAT = 2  # format 1 has only `blobs`, and leaves `user_version` at 0
BUFFER_BYTES = 8 * 1024**2

# Small blobs; the new bytes of deltas; deltas; and what each session has stored. In the order of writing.
Table = Literal["blobs", "pieces", "deltas", "quotas"]
_INSERTS: dict[Table, str] = {
    "blobs": "INSERT OR IGNORE INTO blobs SELECT ?1, ?2 WHERE NOT EXISTS (SELECT 1 FROM deltas WHERE digest = ?1)",
    "pieces": "INSERT OR IGNORE INTO pieces VALUES (?, ?)",
    # Only a blob that is not there in any form becomes a delta, so two processes can't make a cycle between them.
    "deltas": "INSERT OR IGNORE INTO deltas SELECT ?1, ?2 "
    "WHERE NOT is_large(?1) AND NOT EXISTS (SELECT 1 FROM blobs WHERE digest = ?1)",
    "quotas": "INSERT OR REPLACE INTO quotas VALUES (?, ?)",
}
_SETTINGS = """
PRAGMA page_size = 8192;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -8192;
PRAGMA journal_size_limit = 16777216;
"""
_TABLE = "CREATE TABLE IF NOT EXISTS {} (digest BLOB PRIMARY KEY, data BLOB NOT NULL);"
_SET_FORMAT = f"PRAGMA user_version = {FORMAT};"


class NewerStore(UsageError):
    """The store has a layout that this version doesn't know."""


class Database:
    """Tables of bytes by key. Safe to share between threads and processes, and every failure is an OSError."""

    def __init__(self, folder: Path, is_large: Callable[[bytes], bool]) -> None:
        """Opens the file, making it or adding today's tables. `is_large` says whether a blob is a file of its own."""
        self._folder = folder
        self._mutex = threading.RLock()
        self._pending: dict[Table, dict[bytes, bytes]] = {table: {} for table in _INSERTS}
        self._pending_bytes = 0
        # SQLite doesn't wait for its turn when it switches to WAL.
        with locked(folder / "open.lock"), self._using():
            path = folder / "blobs.sqlite"
            if not path.exists():  # Closing any handle on it would drop this process's SQLite locks.
                path.touch(0o600)
            self._db = sqlite3.connect(path, timeout=60, check_same_thread=False, isolation_level="IMMEDIATE")
            try:
                self._db.create_function("is_large", 1, is_large)
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        """Flushes and closes the file."""
        with self._mutex:
            try:
                self.flush()
            finally:
                self._db.close()

    def put(self, table: Table, key: bytes, data: bytes) -> None:
        """Adds a row, which stays in memory until `flush` or until the buffer is full."""
        with self._mutex:
            self._pending[table][key] = data
            self._pending_bytes += len(data) + 200  # The key and its slot count too.
            if self._pending_bytes > BUFFER_BYTES:
                self.flush()

    def get(self, table: Table, key: bytes) -> bytes | None:
        """Returns a row's bytes, or None."""
        with self._using():
            if (data := self._pending[table].get(key)) is not None:
                return data
            rows: list[tuple[bytes]] = self._db.execute(f"SELECT data FROM {table} WHERE digest = ?", [key]).fetchall()
        return rows[0][0] if rows else None

    def get_many(self, table: Table, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Returns those of the rows that exist."""
        query = f"SELECT digest, data FROM {table} WHERE digest IN ({','.join('?' * len(keys))})"
        with self._using():
            pending = self._pending[table]
            return dict(self._db.execute(query, keys)) | {key: pending[key] for key in keys if key in pending}

    def rows(self, table: Table, value: Literal["data", "length(data)"]) -> dict[bytes, Any]:
        """Returns every row's bytes or size."""
        with self._using():
            self.flush()
            return dict(self._db.execute(f"SELECT digest, {value} FROM {table}"))

    def flush(self) -> None:
        """Writes the buffered rows, all or none, so that they outlast this process."""
        if not self._pending_bytes:
            return
        with self._using():
            with self._db:
                for table, rows in self._pending.items():
                    if rows:
                        self._db.executemany(_INSERTS[table], rows.items())
            for rows in self._pending.values():
                rows.clear()
            self._pending_bytes = 0

    def sync(self) -> None:
        """Makes every row survive a power cut."""
        with self._using():
            self.flush()
            try:  # Any commit made with these settings syncs all those before it.
                self._db.executescript(f"PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; {_SET_FORMAT}")
            finally:
                self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA fullfsync = OFF;")

    def delete(self, table: Table, keys: Iterable[bytes]) -> None:
        """Removes rows."""
        with self._using():
            self.flush()
            with self._db:
                self._db.executemany(f"DELETE FROM {table} WHERE digest = ?", ([key] for key in keys))

    def unpack(self, key: bytes, data: bytes) -> None:
        """Adds a small blob that is so far only a delta."""
        with self._using(), self._db:
            self._db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", [key, data])

    def shrink(self) -> None:
        """Gives the disk back the space of deleted rows, if there is much of it."""
        with self._using():
            query = "SELECT freelist_count, page_count FROM pragma_freelist_count, pragma_page_count"
            [(free, pages)] = self._db.execute(query)
            if free * 10 > pages:  # Shrinking rewrites the whole file, and free pages are used again anyway.
                with suppress(sqlite3.OperationalError):  # It also needs room for a copy.
                    self._db.execute("VACUUM")

    def _prepare(self) -> None:
        [(found,)] = self._db.execute("PRAGMA user_version")
        if found > FORMAT:
            raise NewerStore(f"{self._folder} is in format {found}, from a newer agent-box; upgrade to open it.")
        self._db.executescript(_SETTINGS)
        if found < FORMAT:
            self._db.executescript(f"BEGIN IMMEDIATE; {''.join(map(_TABLE.format, _INSERTS))} {_SET_FORMAT} COMMIT;")

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._mutex:
            try:
                yield
            except sqlite3.DatabaseError as error:
                full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
                raise OSError(errno.ENOSPC if full else errno.EIO, str(error), str(self._folder)) from error
