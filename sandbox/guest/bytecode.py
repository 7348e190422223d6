"""Keeps Python from running stale bytecode.

Python trusts bytecode by the source's size and its time in whole seconds, so it misses a quick edit of the same length.
"""

from __future__ import annotations

import contextlib
import os
import stat
import struct
from typing import Sequence

from .frames import BYTECODE
from .scan import ROOT
from .watch import Watch

_HEADER = struct.Struct("<4xII")  # after the version: flags, and the source's time
_CHECKED_BY_HASH = struct.pack("<I8x", 0b11)  # with a hash that fits no source
_SAFE_SECONDS = 1.25  # after the start of the source's second, from when on any edit gives it another time


class FreshBytecode:
    """Finds bytecode that was made within its source's second, wherever that is, and has Python check it by content.

    Python then compiles it once more, and keeps to that way.
    """

    def __init__(self) -> None:
        self._watch = Watch(self._take, lambda _: None)

    def follow(self) -> None:
        """Watches the cache for as long as the guest lives."""
        with contextlib.suppress(OSError):
            os.makedirs(BYTECODE, exist_ok=True)
        self._watch.add(os.path.dirname(BYTECODE))
        for folder, _, _ in os.walk(BYTECODE):
            self._watch.add(folder)
        self._watch.follow()

    def catch_up(self) -> None:
        """Deals with all that was written so far."""
        self._watch.touched()

    def _take(self, path: str) -> None:
        if not f"{path}/".startswith(f"{BYTECODE}/"):
            return
        with contextlib.suppress(OSError, struct.error):
            found = os.lstat(path)
            if stat.S_ISDIR(found.st_mode):
                self._watch.add(path)
                for name in os.listdir(path):
                    self._take(f"{path}/{name}")
            elif stat.S_ISREG(found.st_mode) and path.endswith(".pyc"):
                with open(path, "rb") as file:
                    flags, source_time = _HEADER.unpack(file.read(_HEADER.size))
                if not flags and found.st_mtime < source_time + _SAFE_SECONDS:
                    with open(path, "r+b") as file:
                        os.pwrite(file.fileno(), _CHECKED_BY_HASH, 4)


class Bytecode:
    """Removes the bytecode of files that change, even if they keep their time. `workspaces` are the mounts."""

    def __init__(self, workspaces: Sequence[str]) -> None:
        self._workspaces = workspaces

    def forget(self, path: str) -> None:
        """Removes the bytecode of a file. A relative path starts at the workspace."""
        if not path.endswith(".py"):
            return
        folder, name = os.path.split(os.path.join(ROOT, path))
        for cache in (*self._caches(folder), f"{folder}/__pycache__"):
            with contextlib.suppress(OSError):
                _remove(cache, [each for each in os.listdir(cache) if each.startswith(name[: -len("py")])])

    def forget_folder(self, path: str) -> None:
        """Removes the bytecode of all in a folder of the workspace, whose place another has taken."""
        for cache in self._caches(os.path.join(ROOT, path)):
            for folder, _, names in os.walk(cache):
                _remove(folder, names)

    def _caches(self, folder: str) -> list[str]:
        if not f"{folder}/".startswith(f"{ROOT}/"):
            return [BYTECODE + folder]
        return [BYTECODE + top + folder[len(ROOT) :] for top in self._workspaces]


def _remove(folder: str, names: Sequence[str]) -> None:
    for name in names:
        if name.endswith(".pyc"):
            with contextlib.suppress(OSError):
                os.unlink(f"{folder}/{name}")
