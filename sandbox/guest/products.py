"""Packs and unpacks what set-up made, with its modes and times, which build tools go by."""

from __future__ import annotations

import contextlib
import io
import os
import re
import signal
import stat
import struct
import time
import zlib
from typing import Any, BinaryIO, Callable, Container, Iterable, Iterator, Sequence

from .frames import PIECE_BYTES
from .scan import ROOT
from .streams import Refused, Stream

_RECORD = struct.Struct(">IqHQ")  # mode, time of modification, length of the path, length of the content
_OUTPUTS = "/outputs"
_TRANSIENT = ("/tmp", "/var/tmp", "/run", "/dev", "/proc", "/sys")
_SEARCH_SECONDS = 5
_FILLED = f"{ROOT}/.git/agent-box-filled"  # written just before set-up starts
_LOOSE_OBJECT = re.compile(r"/objects/[0-9a-f]{2}/[0-9a-f]{38,62}$")


class Products:
    """The operations on what set-up made."""

    def __init__(self, given: Callable[[], Container[str]]) -> None:
        self._given = given  # the workspace's files that the host knows

    def scrub(self, _: Stream, secrets: Sequence[str]) -> dict[str, Any]:
        """Deletes all in the volumes that holds one of `secrets`, in its name or its content."""
        if os.getpid() == 1:
            with contextlib.suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)  # what set-up left running could write one afterwards
        needles = [os.fsencode(secret) for secret in secrets]
        filled = os.stat(_FILLED).st_mtime_ns if os.path.exists(_FILLED) else 0
        removed = []
        # In reverse, so that a folder is empty by the time that its own name is judged.
        for path, status in reversed(list(_walk([ROOT, os.environ["HOME"], _OUTPUTS]))):
            if path.startswith(f"{ROOT}/.git/objects/") and status.st_mtime_ns <= filled:
                continue  # the user's own history
            if _holds(_record(path, status), needles) or _holds(_inflated(path, status), needles):
                with _writable(os.path.dirname(path)):
                    (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(path)
                removed.append(path)
        return {"paths": removed[:1000]}

    def pack(self, stream: Stream, changed: Sequence[str]) -> None:
        """Sends the home folder, and all of the workspace that is `changed` or that the host doesn't know."""
        given = self._given()
        also = set(changed)
        batch = bytearray()
        for path, status in _walk([ROOT, os.environ["HOME"]], skipped=f"{ROOT}/.git"):
            inside = _in_workspace(path)
            if inside is not None and inside in given and inside not in also:
                continue
            for part in _record(path, status):
                batch += part
                if len(batch) >= PIECE_BYTES:
                    stream.send(bytes(batch))
                    batch.clear()
        stream.send(bytes(batch))

    def unpack(self, stream: Stream, changed: Sequence[str]) -> None:
        """Unpacks the stream's archive. The user's own files win, except those that are `changed`."""
        given = self._given()
        also = set(changed)
        folders = []
        source = io.BufferedReader(_Reader(stream), PIECE_BYTES)
        for header in iter(lambda: source.read(_RECORD.size), b""):
            mode, modified, name_length, size = _RECORD.unpack(header)
            path = os.fsdecode(source.read(name_length))
            inside = _in_workspace(path)
            content = _take(source, size)
            with contextlib.suppress(NotADirectoryError, IsADirectoryError, FileExistsError):
                if stat.S_ISDIR(mode):
                    os.makedirs(path, exist_ok=True)
                    folders.append((path, mode, modified))
                elif inside is None or inside not in given or inside in also:
                    _place(path, mode, modified, content)
            for _ in content:
                pass
        for path, mode, modified in reversed(folders):  # last, since a folder may be read-only, as Go's are
            os.chmod(path, stat.S_IMODE(mode))
            os.utime(path, ns=(modified, modified))


def find_strays(_: Stream, since: float) -> dict[str, Any]:
    """Lists the folders outside the volumes that were written in during the last `since` seconds."""
    began = time.time() - since
    deadline = time.monotonic() + _SEARCH_SECONDS
    passed_over = {ROOT, _OUTPUTS, os.environ["HOME"], *_TRANSIENT}
    device = os.stat("/").st_dev
    found = []
    pending = ["/"]
    for folder in pending:  # by depth, so that a search which is cut short has seen the likely places
        if time.monotonic() > deadline:
            break
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and entry.path not in passed_over:
                    status = entry.stat(follow_symlinks=False)
                    if status.st_dev != device:
                        continue
                    if status.st_mtime >= began and os.access(entry.path, os.W_OK):
                        found.append(entry.path)
                    else:
                        pending.append(entry.path)
    return {"paths": found[:1000]}


class _Reader(io.RawIOBase):
    """A stream as a binary file."""

    def __init__(self, stream: Stream) -> None:
        self._chunks = iter(stream)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size


def _in_workspace(path: str) -> str | None:
    return path[len(ROOT) + 1 :] if path.startswith(ROOT + "/") else None


def _walk(roots: Sequence[str], skipped: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yields the files, links and folders under `roots`; each folder before what it holds."""
    pending = list(roots)
    while pending:
        with os.scandir(pending.pop()) as entries:
            found = [(entry.path, entry.stat(follow_symlinks=False)) for entry in entries if entry.path != skipped]
        for path, status in found:
            if stat.S_ISDIR(status.st_mode):
                pending.append(path)
            if stat.S_IFMT(status.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                yield path, status


def _record(path: str, status: os.stat_result) -> Iterator[bytes]:
    name = os.fsencode(path)
    size = 0 if stat.S_ISDIR(status.st_mode) else status.st_size
    yield _RECORD.pack(status.st_mode, status.st_mtime_ns, len(name), size) + name
    if stat.S_ISLNK(status.st_mode):
        yield os.readlink(name)
    elif size:
        with open(path, "rb") as file:
            yield from _take(file, size)


def _take(source: BinaryIO, size: int) -> Iterator[bytes]:
    while size:
        chunk = source.read(min(size, PIECE_BYTES))
        if not chunk:
            raise Refused("a file ends early")
        size -= len(chunk)
        yield chunk


def _place(path: str, mode: int, modified: int, content: Iterator[bytes]) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    if stat.S_ISLNK(mode):
        return os.symlink(b"".join(content), os.fsencode(path))
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(mode)), "wb") as file:
        file.writelines(content)
    os.utime(path, ns=(modified, modified))


def _inflated(path: str, status: os.stat_result) -> Iterator[bytes]:
    """Yields the content of one of git's loose objects, which `git add` makes. Any other file yields nothing."""
    if not (stat.S_ISREG(status.st_mode) and _LOOSE_OBJECT.search(path)):
        return
    inflater = zlib.decompressobj()
    with open(path, "rb") as file, contextlib.suppress(zlib.error):
        for chunk in iter(lambda: file.read(1 << 14), b""):  # small, since it can grow a thousandfold
            yield inflater.decompress(chunk)


def _holds(parts: Iterable[bytes], needles: list[bytes]) -> bool:
    overlap = max(map(len, needles))
    window = b""
    for part in parts:
        window = window[-overlap:] + part
        if any(needle in window for needle in needles):
            return True
    return False


@contextlib.contextmanager
def _writable(folder: str) -> Iterator[None]:
    mode = os.stat(folder).st_mode
    os.chmod(folder, mode | 0o700)
    yield
    os.chmod(folder, mode)
