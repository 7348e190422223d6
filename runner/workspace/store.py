"""File contents by SHA-256: one store for each repo, shared by its sessions.

Small blobs are rows in SQLite, which is far quicker than a file each; large ones are files, so that they can stream.
A new version of a file is a delta from the one before, where that saves at least half.
`store_cleanup` removes blobs.
"""

import errno
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Self, cast

from agent_box.runner.workspace import durable, limits
from agent_box.runner.workspace.database import BUFFER_BYTES, FORMAT, Database
from agent_box.runner.workspace.delta import BASE, EXTENT_BYTES, Content, Delta, Extent, Layout, Match, flatten, matches
from agent_box.runner.workspace.quota import Quota
from agent_box.runner.workspace.tree import Entry, Kind, Tree
from agent_box.sandbox.locks import locked

CHUNK_BYTES = 1024**2
SMALL_BYTES = 256 * 1024
_PIECE_BYTES = 64 * 1024  # of a delta's new bytes in one row
_LEAST_DELTA_BYTES = 8192  # a smaller blob is not worth the time that a search takes
_LINK_BYTES = 1024  # what a delta is taken to cost its readers, apart from its bytes
_BATCH_ROWS = 900
DIGEST = re.compile("[0-9a-f]{64}")
_CHECKED = f"format-{FORMAT}"  # a file in `cache`


def store_folder(home: Path, repo: Path) -> Path:
    """Returns the folder of a repo's store."""
    return home / "stores" / hashlib.sha256(os.fsencode(repo.resolve())).hexdigest()[:24]


class NoRoom(Exception):
    """A blob would add more to the store than its writer was allowed."""


class Store:
    """One repo's blobs, by digest.

    Safe to share between threads and processes. Every storage failure, a missing blob included, is an OSError.
    """

    def __init__(self, folder: Path, *, lock: bool = True) -> None:
        """Opens the store, making it if need be. `lock` is off only for a caller that holds `store_lock` itself."""
        self.folder = folder.resolve()
        self._cap = limits.max_stored_bytes()  # read here, so that a bad value stops a session before it is made
        self._last_tree: dict[str, Tree] = {}
        with ExitStack() as stack:
            if lock:
                stack.enter_context(store_lock(self.folder, shared=True, timeout=None))
            for name in ("large", "tmp", "cache"):
                (self.folder / name).mkdir(mode=0o700, exist_ok=True)
            large = f"{self.folder}/large/"
            self.database = Database(self.folder, is_large=lambda key: os.path.exists(large + key.hex()))
            stack.callback(self.database.close)
            if not (self.folder / "cache" / _CHECKED).exists():
                self._forget_baseless_deltas()
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Flushes and closes the store."""
        self._resources.close()

    def open_quota(self, session: str) -> Quota:
        """Returns the count of what a session has stored."""
        return Quota(self.database, session, self._cap)

    def put(self, data: bytes, *, like: str | None = None) -> str:
        """Stores a blob, and returns its digest. A small one stays in memory until `flush`.

        `like` is the digest of a blob that it may have much in common with, such as the file's last version.
        """
        if like or len(data) > SMALL_BYTES:
            return self.put_chunks([data], like=like)[0]
        hashed = hashlib.sha256(data)
        self.database.put("blobs", hashed.digest(), data)
        return hashed.hexdigest()

    def put_chunks(self, chunks: Iterable[bytes], *, like: str | None = None) -> tuple[str, int]:
        """Stores a blob from its pieces, and returns its digest and size."""
        writer = self.writer()
        try:
            for chunk in chunks:
                writer.write(chunk)
            return writer.finish(like=like)
        finally:
            writer.abort()

    def writer(self) -> "BlobWriter":
        """Starts a blob that is written piece by piece."""
        return BlobWriter(self.folder / "tmp", self._save)

    def flush(self) -> None:
        """Writes out everything put so far, so that it outlasts this process."""
        self.database.flush()

    def sync(self, entries: Iterable[Entry]) -> None:
        """Makes the content of these entries survive a power cut."""
        self.database.sync()
        # A small blob can be a delta from a large one.
        roots = {self._chain(entry.digest)[1] for entry in entries if entry.size >= _LEAST_DELTA_BYTES}
        files = [self.large_file(name) for name in roots.intersection(os.listdir(self.folder / "large"))]
        durable.sync_together(durable.sync_path, [*files, self.folder / "large", self.folder, self.folder.parent])

    def has(self, digest: str) -> bool:
        """Says whether the store holds a blob."""
        return bool(DIGEST.fullmatch(digest)) and (self._in_database(digest) or self.large_file(digest).exists())

    def get(self, digest: str) -> bytes:
        """Returns a whole blob."""
        return b"".join(self.chunks(digest))

    def content(self, digest: str) -> bytes | Path:
        """Returns a blob's file if it has one, and else its bytes."""
        return self.get(digest) if self._in_database(digest) else self.large_file(digest)

    def chunks(self, digest: str) -> Iterator[bytes]:
        """Yields a blob in pieces of `CHUNK_BYTES`. An empty one has one piece."""
        if (small := self.database.get("blobs", _key(digest))) is not None:
            yield small
            return
        with self._open(*self._chain(digest)) as content:
            yield from content.blocks(0, content.size, CHUNK_BYTES)

    def contents(self, tree: Mapping[str, Entry]) -> Iterator[tuple[str, Entry, Iterable[bytes]]]:
        """Yields every file with its content, in the tree's order."""
        for batch in _batches(tree):
            keys = [_key(entry.digest) for _, entry in batch]
            small = self.database.get_many("blobs", keys)
            for key, (path, entry) in zip(keys, batch, strict=True):
                data = small.get(key)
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

    def deltas(self) -> dict[str, Delta]:
        """Returns every blob that is stored as a delta, by digest."""
        return {key.hex(): Delta.parse(row) for key, row in self.database.rows("deltas", "data").items()}

    def large_file(self, digest: str) -> Path:
        """Returns where a blob lies if it is a file of its own."""
        return self.folder / "large" / digest

    def _forget_baseless_deltas(self) -> None:
        """Removes the deltas that a clean-up left without a base: one that crashed, or one by an earlier release.

        Every clean-up empties `cache`, so a file there says that this has been done since.
        """
        deltas = self.deltas()
        children: dict[str, list[str]] = {}
        for digest, delta in deltas.items():
            children.setdefault(delta.base, []).append(digest)
        lost = [digest for base in children.keys() - deltas.keys() if not self.has(base) for digest in children[base]]
        for digest in lost:
            lost += children.get(digest, ())
        self.database.delete("deltas", map(_key, lost))
        (self.folder / "cache" / _CHECKED).touch(0o600)

    def _save(self, digest: str, content: Content, draft: str, like: str | None, room: int | None) -> int:
        """Stores a blob, which is in the file `draft` if it is large. Returns the bytes that this added."""
        if self._in_database(digest):
            return 0
        with suppress(FileNotFoundError):  # A power cut may have left a file short.
            if draft and self.large_file(digest).stat().st_size == content.size:
                return 0
        shared = self._shared(content, like) if like and like != digest else []
        added = content.size - sum(match.length for match in shared)
        if room is not None and added > room:
            raise NoRoom
        if like and shared:
            self.database.put("deltas", _key(digest), Delta(like, list(self._extents(content, shared))).row())
        elif draft:
            os.replace(draft, self.large_file(digest))
        else:
            self.database.put("blobs", _key(digest), content.read(0, content.size))
        return added

    def _shared(self, content: Content, like: str) -> list[Match]:
        """Returns what a new blob shares with a stored one; nothing if it is better stored whole.

        A chain ends once it costs twice the blob's size to read, so the whole copies add at most half to that cost.
        """
        if content.size < _LEAST_DELTA_BYTES:
            return []
        with suppress(FileNotFoundError):
            chain, root = self._chain(like)
            if sum(delta.size + _LINK_BYTES for delta in chain) < 2 * content.size:
                with self._open(chain, root) as base:
                    shared = list(matches(content, base))
                if 2 * sum(match.length - 2 * EXTENT_BYTES for match in shared) >= content.size:
                    return shared
        return []

    def _extents(self, content: Content, shared: Iterable[Match]) -> Iterator[Extent]:
        """Yields a delta's extents, and stores the bytes between the matches as pieces."""
        position = 0
        for match in [*shared, Match(content.size, 0, 0)]:
            for piece in content.blocks(position, match.new, _PIECE_BYTES):
                key = hashlib.sha256(piece).digest()
                self.database.put("pieces", key, piece)
                yield Extent(key, 0, len(piece))
            if match.length:
                yield Extent(BASE, match.old, match.length)
            position = match.new + match.length

    def _chain(self, digest: str) -> tuple[list[Delta], str]:
        """Returns the deltas that lead to a blob, the newest first, and the whole blob that they start from."""
        chain: dict[str, Delta] = {}
        while row := self.database.get("deltas", _key(digest)):
            if digest in chain or len(row) % EXTENT_BYTES != 32:
                raise OSError(errno.EIO, "a delta is damaged", str(self.folder))
            chain[digest] = Delta.parse(row)
            digest = chain[digest].base
        return list(chain.values()), digest

    @contextmanager
    def _open(self, chain: Sequence[Delta], root: str) -> Iterator[Content]:
        with ExitStack() as stack:
            if (small := self.database.get("blobs", _key(root))) is not None:
                whole = Content.of(small)
            else:
                whole = _file_content(stack.enter_context(self.large_file(root).open("rb")))
            yield self._patched(whole, Layout(flatten([delta.extents for delta in chain]))) if chain else whole

    def _patched(self, whole: Content, layout: Layout) -> Content:
        @lru_cache(maxsize=16)
        def piece(key: bytes) -> Content:
            return Content.of(self.database.get("pieces", key) or b"")

        def read_extent(extent: Extent) -> bytes:
            source = whole if extent.source == BASE else piece(extent.source)
            if len(data := source.read(extent.start, extent.length)) < extent.length:
                raise FileNotFoundError(errno.ENOENT, "a part of a stored file is missing", str(self.folder))
            return data

        return Content(layout.size, lambda offset, length: b"".join(map(read_extent, layout.within(offset, length))))

    def _in_database(self, digest: str) -> bool:
        key = _key(digest)
        return self.database.get("blobs", key) is not None or self.database.get("deltas", key) is not None

    def _cache(self, name: str) -> Path:
        # With the format, since an earlier release must not find the digest of a delta there.
        return self.folder / "cache" / f"{FORMAT}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:24]}"


class BlobWriter:
    """Takes one blob in pieces, holding at most `SMALL_BYTES` of it in memory."""

    def __init__(self, drafts: Path, save: Callable[[str, Content, str, str | None, int | None], int]) -> None:
        """A large blob is drafted in the folder `drafts`. `save` is the store's `_save`."""
        self.size = 0
        self.added = 0  # the bytes by which `finish` grew the store
        self._drafts = drafts
        self._save = save
        self._head = bytearray()
        self._hash = hashlib.sha256()
        self._file: IO[bytes] | None = None
        self._draft = ""

    def write(self, data: bytes) -> None:
        """Adds the next piece."""
        self.size += len(data)
        self._hash.update(data)
        if self.size <= SMALL_BYTES:
            self._head += data
            return
        if self._file is None:
            handle, self._draft = tempfile.mkstemp(dir=self._drafts)
            self._file = os.fdopen(handle, "w+b")
            self._file.write(self._head)
        self._file.write(data)

    def finish(self, *, like: str | None = None, room: int | None = None) -> tuple[str, int]:
        """Stores the blob, and returns its digest and size. `like` is as for `Store.put`.

        Raises `NoRoom`, and stores nothing, if it would add more than `room` bytes.
        """
        digest = self._hash.hexdigest()
        try:
            content = _file_content(self._file) if self._file else Content.of(bytes(self._head))
            self.added = self._save(digest, content, self._draft, like, room)
        finally:
            self.abort()
        return digest, self.size

    def abort(self) -> None:
        """Drops what was written. Harmless after `finish`."""
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
            Path(self._draft).unlink(missing_ok=True)


def _key(digest: str) -> bytes:
    try:
        return bytes.fromhex(digest)
    except ValueError:
        raise FileNotFoundError(errno.ENOENT, "Not a SHA-256 digest") from None


def _file_content(file: IO[bytes]) -> Content:
    file.flush()
    handle = file.fileno()
    return Content(os.fstat(handle).st_size, lambda offset, length: os.pread(handle, length, offset))


def _batches(tree: Mapping[str, Entry]) -> Iterator[list[tuple[str, Entry]]]:
    batch = []
    size = 0
    for item in tree.items():
        batch.append(item)
        size += item[1].size
        if len(batch) == _BATCH_ROWS or size > BUFFER_BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


@contextmanager
def store_lock(folder: Path, *, shared: bool, timeout: float | None) -> Iterator[None]:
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
