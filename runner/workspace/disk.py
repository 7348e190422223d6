"""Reaches paths in the working tree one folder at a time, so that no link is ever followed."""

import errno
import hashlib
import os
import stat
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from agent_box.runner.workspace import durable, limits
from agent_box.runner.workspace.paths import fold
from agent_box.runner.workspace.store import CHUNK_BYTES, Store
from agent_box.runner.workspace.tree import Entry

# Something that takes up a path, but whose content is not to be read: a pipe, a huge file, a file in the way.
OPAQUE = Entry("link", "", 0)

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def name_key(folder: Path) -> Callable[[str], str] | None:
    """Returns how the folder's file system compares names, or None if it compares bytes. Writes nothing."""
    names = os.listdir(folder)
    for name in names:
        if name.isascii() and name.swapcase() != name:
            if name.swapcase() not in names and os.path.lexists(folder / name.swapcase()):
                return fold
            return partial(unicodedata.normalize, "NFC") if sys.platform == "darwin" else None
    return fold if sys.platform == "darwin" else None


class Disk:
    """The working tree on disk.

    A name exists only under its exact spelling, even where the file system is more lenient.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.key = name_key(root)

    @contextmanager
    def folder(self, path: str, *, create: bool = False) -> Iterator[int]:
        """Opens a folder, and yields its descriptor. With `create`, missing folders are made."""
        handle = os.open(self.root, _FOLDER)
        try:
            for name in path.split("/") if path else ():
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=handle)
                self._check_spelling(handle, name)
                outer = handle
                handle = os.open(name, _FOLDER, dir_fd=handle)
                os.close(outer)
            yield handle
        finally:
            os.close(handle)

    @contextmanager
    def parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """Opens the folder that holds `path`, and yields its descriptor and the path's last name."""
        folder, _, name = path.rpartition("/")
        with self.folder(folder, create=create) as handle:
            yield handle, name

    def stat(self, path: str) -> os.stat_result | None:
        """Returns a path's own status, or None if it is absent or lies behind a link."""
        with _if_present(), self.parent(path) as (handle, name):
            self._check_spelling(handle, name)
            return os.lstat(name, dir_fd=handle)
        return None

    def is_folder(self, path: str) -> bool:
        """Says whether the path is a folder, and not a link to one."""
        info = self.stat(path)
        return info is not None and stat.S_ISDIR(info.st_mode)

    def names(self, path: str) -> list[str]:
        """Lists a folder. Empty if there is none."""
        with _if_present(), self.folder(path) as handle:
            return os.listdir(handle)
        return []

    def leaves(self, path: str) -> Iterator[str]:
        """Yields everything at or below an existing path, other than folders."""
        todo = [path]
        while todo:
            path = todo.pop()
            if self.is_folder(path):
                todo += (f"{path}/{name}" for name in self.names(path))
            else:
                yield path

    def link_target(self, path: str) -> str | None:
        """Returns a link's target, or None if the path is no link."""
        info = self.stat(path)
        if info is None or not stat.S_ISLNK(info.st_mode):
            return None
        with self.parent(path) as (handle, name):
            return os.readlink(name, dir_fd=handle)

    def entry(self, path: str, store: Store | None = None) -> Entry | None:
        """Returns what is at the path now; None for a folder or nothing. The content goes to `store`, if given."""
        info = self.stat(path)
        if info is None or stat.S_ISDIR(info.st_mode):
            return None
        digest = store.put_chunks if store else _digest
        if stat.S_ISLNK(info.st_mode):
            return Entry("link", *digest(iter([os.fsencode(self.link_target(path) or "")])))
        if not stat.S_ISREG(info.st_mode) or info.st_size > limits.MAX_FILE_BYTES:
            return OPAQUE
        with self._open(path) as read:
            content = digest(iter(partial(read, CHUNK_BYTES), b""))
        return Entry("executable" if info.st_mode & stat.S_IXUSR else "file", *content)

    def sync(self, path: str) -> None:
        """Writes a file, or a folder's list of names, to the drive. A link or a missing path is passed over."""
        with _if_present(), self.parent(path) as (folder, name):
            handle = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            try:
                durable.sync(handle)
            finally:
                os.close(handle)

    def head(self, path: str, size: int) -> bytes:
        """Reads a file's first `size` bytes."""
        with self._open(path) as read:
            return read(size)

    @contextmanager
    def _open(self, path: str) -> Iterator[Callable[[int], bytes]]:
        with self.parent(path) as (folder, name):
            handle = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            yield partial(os.read, handle)
        finally:
            os.close(handle)

    def _check_spelling(self, handle: int, name: str) -> None:
        if self.key and name not in os.listdir(handle):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


@contextmanager
def _if_present() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _ABSENT:
            raise


def _digest(chunks: Iterator[bytes]) -> tuple[str, int]:
    state = hashlib.sha256()
    size = 0
    for chunk in chunks:
        state.update(chunk)
        size += len(chunk)
    return state.hexdigest(), size
