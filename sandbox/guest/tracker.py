"""Takes files from the host, and tells it which ones changed since."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import io
import itertools
import os
import stat
import threading
from typing import Any, BinaryIO, Callable, Container, Iterable, Iterator, Mapping, Sequence

from . import frames
from .head import head
from .ignore import Rules
from .index import Index, Known, settled, stamp, unsure
from .moves import follow_moves, moves_by_name
from .placing import Placer
from .reading import open_regular
from .scan import Found, Scanner
from .streams import Refused, Stream
from .watch import Watch

_UNSURE = Known("file", "", 0)  # differs from every file, and from none being there
_IGNORED = Known("ignored", "", 0)
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.EISDIR, errno.ENXIO)


class Tracker:
    """Keeps the index in step with the workspace and the host."""

    def __init__(self, watch: Watch, on_change: Callable[[str], None]) -> None:
        """`on_change` hears of each file that was replaced or found changed, which the watch may have missed."""
        self._on_change = on_change
        self._lock = threading.Lock()
        self._index = Index()
        self._ignored = Index()  # the ignored files that the host has heard of
        self._products: set[str] = set()
        self._watch = watch
        self._scanner = Scanner(self._index, self._watch, Rules({}), Rules({}))
        self._limits: Mapping[str, int] = {}
        self._watching = False
        self._inherits_watches = False  # whether all is watched already, so that the first rules need no scan
        self._inherits_work = False
        self._reported: list[str] = []  # in the last report
        # A write to a mapped page that is already dirty moves no timestamp, so a scan reads these again.
        self._written: set[str] = set()

    def track(
        self,
        _: Stream,
        ignore: Mapping[str, str],
        ignore_case: bool,
        guarded: Sequence[str],
        forced: Sequence[str],
        limits: Mapping[str, int],
        files: Mapping[str, Sequence[Any]] | None,
        inherits_work: bool = False,
    ) -> None:
        """Sets the rules and, with `files`, what the host believes the workspace holds.

        `inherits_work` says that what differs is the work of a command under an earlier guest.
        """
        with self._lock:
            self._inherits_work = inherits_work
            if files is not None:
                self._index = Index()
                self._reported = []
                for path, entry in files.items():
                    self._index.put(path, Known(*entry))
                self._ignored = Index()
                self._read_products()
            guard = Rules({"": "\n".join(guarded)}, ignore_case=True)
            rules = Rules(ignore, ignore_case)
            self._scanner = Scanner(self._index, self._watch, rules, guard, set(forced), self._products)
            self._limits = limits
            self._watching = self._inherits_watches and files is None
            self._inherits_watches = False

    @property
    def index(self) -> Index:
        """The known files."""
        return self._index

    def inherit(self, index: Index, *, watched: bool) -> None:
        """Takes the index of the guest that filled this workspace. `watched` says that its watches are back too."""
        with self._lock:
            self._index = index
            self._inherits_watches = watched
            self._read_products()

    def note_products(self, _: Stream) -> None:
        """Takes the ignored files that were reported for set-up's products, for as long as the volumes last."""
        with self._lock:
            self._products.update(self._ignored.files)
            self._ignored = Index()
            with open(_products_file(), "wb") as file:
                file.write(b"\0".join(map(os.fsencode, self._products)))

    def paths(self) -> Container[str]:
        """Returns the known files."""
        return self._index.files

    def put(self, stream: Stream, tracked: bool, unused: bool) -> None:
        """Writes and deletes the stream's files. With `tracked`, they count as known.

        In an `unused` workspace there is nothing but the known files, so those can be watched without a scan.
        """
        with self._lock:
            placer = Placer()
            written = []
            pieces = (piece for payload in stream for piece in frames.unpack_pieces(payload))
            for path, kind, content, last in pieces:
                if not unused:
                    self._on_change(path)
                if kind == "deleted":
                    placer.delete(path)
                    if tracked:
                        self._index.remove(path)
                    continue
                if last and kind != "link":
                    known = _place_small(placer, path, kind, content)
                else:
                    known = _place(placer, path, kind, _rest_of_file(content, last, pieces))
                if tracked:
                    self._index.put(path, known)
                    written.append((path, known))
            if unused and self._limits and not self._watching:  # once the rules have come
                self._scanner.watch_known()
                self._watching = True
            elif tracked and self._watching:
                for folder in placer.folders():
                    self._watch.add(folder)  # an ignored folder may now hold a known file
            for path, known in reversed(written):
                if not known.stamp or settled(known.stamp[0]):
                    break
                self._index.put(path, known._replace(stamp=unsure(known.stamp)))

    def unchanged(self) -> dict[str, Any]:
        """Returns what `changes` would answer, if it would send no file.

        This spares most commands a second round trip.
        """
        if not self._lock.acquire(blocking=False):
            return {}
        try:
            return {"unchanged_at": head()} if self._watching and self._watch.silent() else {}
        finally:
            self._lock.release()

    def changes(self, stream: Stream, scan: bool, again: bool) -> dict[str, Any]:
        """Sends each changed file. With `scan`, looks everywhere and not only where the watch points.

        `again` says that the last report did not reach the host.
        """
        with self._lock:
            for path in self._reported if again else ():
                self._index.put(path, _UNSURE)
            self._reported = []
            if again:
                self._ignored = Index()
            touched = self._watch.touched()
            watched = self._watching and not (scan or again) and touched is not None
            self._watching = False  # until this report is whole
            roots, found = self._look(touched if watched and touched is not None else {""})
            gone = {path: self._index.files[path] for path in _missing(self._index, roots, found.counted)}
            suspects = [
                (path, status)
                for path, status in found.counted.items()
                if path in (touched or ())
                or (not watched and path in self._written)
                or path not in self._index.files
                or self._index.files[path].stamp != stamp(status)
            ]
            if watched and any(status.st_nlink > 1 for _, status in suspects):
                suspects = self._with_hard_links(suspects)
            renamed = None if touched is None else self._watch.renamed
            moves = follow_moves(gone, {**found.ignored, **dict(suspects)}, renamed) if gone else {}
            if self._inherits_work:  # the inodes went with that guest
                moves = moves_by_name(gone, found.ignored)
                self._inherits_work = False
            suspects += [(path, found.ignored.pop(path)) for path in self._moved_among(found.ignored, gone, moves)]
            report = itertools.chain(
                self._report_ignored(roots, found),
                self._report(list(gone), suspects),
                ((new, "moved", [os.fsencode(old)]) for new, old in moves.items()),
            )
            for payload in frames.pack_files(report):
                stream.send(payload)
            self._watching = True
        return head()

    def _read_products(self) -> None:
        with contextlib.suppress(OSError, Refused), open_regular(_products_file()) as file:
            self._products = set(os.fsdecode(file.read()).split("\0"))

    def _look(self, paths: set[str]) -> tuple[list[str], Found]:
        """Scans enough to cover `paths`. Returns the places that it started from, and what it found."""
        found = Found({}, {})
        roots = self._scanner.roots(paths)
        for root, state in roots.items():
            self._scanner.files(root, state, found)
        return list(roots), found

    def _with_hard_links(self, suspects: list[tuple[str, os.stat_result]]) -> list[tuple[str, os.stat_result]]:
        inodes = {status.st_ino for _, status in suspects}
        return [(path, status) for path, status in self._look({""})[1].counted.items() if status.st_ino in inodes]

    def _moved_among(
        self, ignored: Mapping[str, os.stat_result], gone: Mapping[str, Known], moves: Container[str]
    ) -> list[str]:
        """Returns the ignored files that took a known file's content along: renamed, or copied before a deletion."""
        if not gone:
            return []
        contents = {(known.size, known.digest) for known in gone.values() if known.size}
        sizes = {size for size, _ in contents}

        def is_copy(path: str, status: os.stat_result) -> bool:
            if path in self._ignored.files or status.st_size not in sizes:
                return False
            with _open(path, status) or io.BytesIO() as file:
                return (status.st_size, _digest(file, status.st_size)) in contents

        return [path for path, status in ignored.items() if path in moves or is_copy(path, status)]

    def _report_ignored(self, roots: Iterable[str], found: Found) -> Iterator[tuple[str, str, Iterable[bytes]]]:
        """Names the ignored files that are new, and those that are gone or no longer ignored."""
        for path in _missing(self._ignored, roots, found.ignored):
            self._ignored.remove(path)
            yield path, "unseen", ()
        for path in found.ignored:
            if path not in self._ignored.files and len(self._ignored.files) < self._limits["files"]:
                self._ignored.put(path, _IGNORED)
                yield path, "ignored", ()

    def _report(
        self, gone: list[str], suspects: list[tuple[str, os.stat_result]]
    ) -> Iterator[tuple[str, str, Iterable[bytes]]]:
        self._reported += gone
        for path in gone:
            self._index.remove(path)
            self._written.discard(path)
            yield path, "deleted", ()
        # Smallest first, so that it is the largest files that don't fit.
        for path, status in sorted(suspects, key=lambda suspect: suspect[1].st_size):
            old = self._index.files.get(path)
            if not self._fits(status.st_size, old):
                self._reported.append(path)
                self._written.discard(path)
                self._index.put(path, Known("oversize", "", 0, stamp(status)))
                yield path, "oversize", ()
                continue
            file = _open(path, status)
            if file:  # else a daemon has just replaced it, which the next report will tell
                with file:
                    yield from self._if_changed(path, status, file)

    def _if_changed(
        self, path: str, status: os.stat_result, file: BinaryIO
    ) -> Iterator[tuple[str, str, Iterable[bytes]]]:
        kind = "executable" if status.st_mode & 0o100 else "file"
        if stat.S_ISLNK(status.st_mode):
            kind = "link"
        sure = stamp(status) if settled(status.st_ctime_ns) else unsure(stamp(status))
        old = self._index.files.get(path)
        if old and (old.kind, old.size) == (kind, status.st_size) and _digest(file, status.st_size) == old.digest:
            self._index.put(path, old._replace(stamp=sure))
            return
        # The file may change again meanwhile, so the index holds the digest of what was really sent.
        sent = _Digest()
        self._reported.append(path)
        self._written.add(path)
        self._on_change(path)
        yield path, kind, sent.of(_content(file, status.st_size))
        self._index.put(path, sent.known(kind, sure))

    def _fits(self, size: int, old: Known | None) -> bool:
        total = self._index.bytes + size - (old.size if old else 0)
        room_for_one_more = (old and old.kind != "oversize") or len(self._index.files) < self._limits["files"]
        return bool(room_for_one_more) and size <= self._limits["file_bytes"] and total <= self._limits["bytes"]


class _Digest:
    """Hashes content as it passes."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._size = 0

    def of(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Passes chunks on, hashing them."""
        for chunk in chunks:
            self._hash.update(chunk)
            self._size += len(chunk)
            yield chunk

    def known(self, kind: str, stamp: tuple[int, ...] | None) -> Known:
        """Returns the index entry for what has passed."""
        return Known(kind, self._hash.hexdigest(), self._size, stamp)


def _products_file() -> str:
    return os.path.join(os.environ["HOME"], ".agent-box-products")


def _missing(index: Index, roots: Iterable[str], found: Container[str]) -> list[str]:
    """Returns the files of an index that a scan from `roots` did not find."""
    return [path for root in roots for path in index.below(root) if path not in found]


def _digest(file: BinaryIO, size: int) -> str:
    digest = hashlib.sha256()
    for chunk in _content(file, size):
        digest.update(chunk)
    return digest.hexdigest()


def _rest_of_file(content: bytes, last: bool, pieces: Iterator[tuple[str, str, bytes, bool]]) -> Iterator[bytes]:
    yield content
    while not last:
        _, _, content, last = next(pieces)
        yield content


def _place(placer: Placer, path: str, kind: str, content: Iterable[bytes]) -> Known:
    digest = _Digest()
    if kind == "link":
        placer.link(path, b"".join(digest.of(content)))
        return digest.known(kind, stamp(os.lstat(path)))
    fd = placer.create(path, kind == "executable")
    try:
        for chunk in digest.of(content):
            while chunk:
                chunk = chunk[os.write(fd, chunk) :]
        return digest.known(kind, stamp(os.fstat(fd)))
    finally:
        os.close(fd)


def _place_small(placer: Placer, path: str, kind: str, content: bytes) -> Known:
    """Writes a file of one piece. Nearly all are, and a start waits for them."""
    fd = placer.create(path, kind == "executable")
    try:
        done = os.write(fd, content)
        while done < len(content):
            done += os.write(fd, content[done:])
        return Known(kind, hashlib.sha256(content).hexdigest(), done, stamp(os.fstat(fd)))
    finally:
        os.close(fd)


def _open(path: str, status: os.stat_result) -> BinaryIO | None:
    """Opens a file's content or a link's target; None if it is no longer what `status` says."""
    try:
        if stat.S_ISLNK(status.st_mode):
            return io.BytesIO(os.readlink(os.fsencode(path)))
        with contextlib.ExitStack() as restore:
            if not status.st_mode & 0o400:
                os.chmod(path, status.st_mode | 0o400)
                restore.callback(os.chmod, path, status.st_mode)
            fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in _REPLACED:
            return None
        raise
    if stat.S_ISREG(os.fstat(fd).st_mode):
        return open(fd, "rb", buffering=0)
    os.close(fd)
    return None


def _content(file: BinaryIO, size: int) -> Iterator[bytes]:
    """Yields at most the `size` bytes that were counted against the limits."""
    file.seek(0)
    while size > 0:
        chunk = file.read(min(size, frames.PIECE_BYTES))
        if not chunk:
            return
        size -= len(chunk)
        yield chunk
