"""What the host knows of each file in the workspace, and how to tell cheaply that it still holds."""

from __future__ import annotations

import os
import time
from typing import Iterator, NamedTuple

# A file may change again, unseen by its timestamps, within one tick of the kernel's clock.
_TICK_NS = 20_000_000


class Known(NamedTuple):
    """One file as the host knows it."""

    kind: str
    digest: str
    size: int
    stamp: tuple[int, ...] | None = None  # None: it has not been looked at

    @property
    def inode(self) -> int:
        """The file's inode when it was last looked at, or 0."""
        return self.stamp[3] if self.stamp else 0


def stamp(status: os.stat_result) -> tuple[int, ...]:
    """Returns the parts of a status that change when the file does."""
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode


def unsure(stamp: tuple[int, ...]) -> tuple[int, ...]:
    """Returns a stamp that no file has, so that the content will be read. It keeps the inode."""
    return (0, *stamp[1:])


def settled(ctime_ns: int) -> bool:
    """Whether a further change is sure to move the timestamp."""
    return ctime_ns < time.time_ns() - _TICK_NS


class Index:
    """The known files, by path and by folder."""

    def __init__(self) -> None:
        self.files: dict[str, Known] = {}
        self.folders: dict[str, set[str]] = {"": set()}  # each folder with a known file below it, and its entries
        self.bytes = 0

    def put(self, path: str, known: Known) -> None:
        """Adds or replaces a file."""
        old = self.files.get(path)
        self.files[path] = known
        self.bytes += known.size - (old.size if old else 0)
        while path and not old:
            folder = path.rpartition("/")[0]
            if folder in self.folders:
                return self.folders[folder].add(path)
            self.folders[folder] = {path}
            path = folder

    def remove(self, path: str) -> None:
        """Forgets a file, and the folders that this empties."""
        old = self.files.pop(path, None)
        if old is None:
            return
        self.bytes -= old.size
        while path and path not in self.folders and path not in self.files:
            folder = path.rpartition("/")[0]
            self.folders[folder].discard(path)
            if folder and not self.folders[folder]:
                del self.folders[folder]
            path = folder

    def below(self, path: str) -> Iterator[str]:
        """Yields the known files at or under `path`."""
        pending = [path]
        while pending:
            path = pending.pop()
            if path in self.files:
                yield path
            pending.extend(self.folders.get(path, ()))
