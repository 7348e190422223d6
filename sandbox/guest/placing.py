"""Puts the host's files in the workspace, whatever a command left in their way."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Callable, TypeVar

from .scan import ROOT

T = TypeVar("T")

_TRIES = 1000
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Placer:
    """Writes and deletes files. A link that stands where a folder should is replaced, never followed."""

    def __init__(self) -> None:
        self._ready: set[str] = set()

    def folders(self) -> set[str]:
        """Returns the folders that were written in, and all above them."""
        return self._ready

    def create(self, path: str, executable: bool) -> int:
        """Makes an empty file, and returns its descriptor."""
        folder = path.rpartition("/")[0]
        if folder not in self._ready:
            self._prepare(folder)
        mode = 0o755 if executable else 0o644
        try:
            return os.open(path, _NEW, mode)
        except FileExistsError:
            return self._replace(path, lambda: os.open(path, _NEW, mode))

    def link(self, path: str, target: bytes) -> None:
        """Makes a symbolic link."""
        self._prepare(path.rpartition("/")[0])
        self._replace(path, lambda: os.symlink(target, os.fsencode(path)))

    def delete(self, path: str) -> None:
        """Deletes a path, and the folders that this empties."""
        folder = path.rpartition("/")[0]
        if folder and (not os.path.isdir(folder) or os.path.realpath(folder) != os.path.abspath(folder)):
            return
        self._prepare(folder)
        self._clear(path)
        with contextlib.suppress(OSError):
            while folder:
                os.rmdir(folder)
                self._ready.discard(folder)
                folder = folder.rpartition("/")[0]

    def _replace(self, path: str, make: Callable[[], T]) -> T:
        """Clears a path and makes it anew, retrying if a background process makes it in between."""
        for _ in range(_TRIES):
            self._clear(path)
            with contextlib.suppress(FileExistsError):
                return make()
        self._clear(path)
        return make()

    def _prepare(self, folder: str) -> None:
        missing = []
        while folder not in self._ready:
            missing.append(folder)
            if not folder:
                break
            folder = folder.rpartition("/")[0]
        for folder in reversed(missing):
            self._make(folder or ROOT)
            self._ready.add(folder)

    def _make(self, folder: str) -> None:
        try:
            return os.mkdir(folder)
        except FileExistsError:
            mode = os.lstat(folder).st_mode
        if not stat.S_ISDIR(mode):
            os.unlink(folder)
            os.mkdir(folder)
        elif mode & 0o700 != 0o700:
            os.chmod(folder, mode | 0o700)

    def _clear(self, path: str) -> None:
        try:
            os.unlink(path)
        except FileNotFoundError:
            pass
        except IsADirectoryError:
            self._make(path)
            for name in os.listdir(path):
                self._clear(f"{path}/{name}")
            os.rmdir(path)
            self._ready.discard(path)
