"""Finds the workspace's files that belong in a checkpoint. The rules come from the host, never from the disk."""

from __future__ import annotations

import errno
import os
import stat
from typing import Container, Iterable, NamedTuple

from .ignore import Rules, is_dependency_folder
from .index import Index
from .watch import Watch

ROOT = "/workspace"  # also the working folder, but "." can't be looked up once its mode is 000
_PLAIN, _IGNORED, _DEPENDENCY, _GUARDED = range(4)
_LEFT_OUT = (_IGNORED, _DEPENDENCY)


class Found(NamedTuple):
    """The files that a scan found, each with its status."""

    counted: dict[str, os.stat_result]  # which belong in a checkpoint
    ignored: dict[str, os.stat_result]  # the others, but for dependency folders and set-up's products


class Scanner:
    """Walks the workspace, and watches what it walks."""

    def __init__(
        self,
        index: Index,
        watch: Watch,
        ignore: Rules,
        guarded: Rules,
        forced: Container[str] = (),
        products: Container[str] = (),
    ) -> None:
        """Files that are `guarded` or `forced` count even if ignored. Set-up's `products` don't, even if not."""
        self._index = index
        self._watch = watch
        self._ignore = ignore
        self._guarded = guarded
        self._forced = forced
        self._products = products

    def roots(self, touched: Iterable[str]) -> dict[str, int]:
        """Returns the fewest paths to look at to cover `touched`, each with its parent's state."""
        roots: dict[str, int] = {}
        states: dict[str, int] = {"": _PLAIN}
        for path in sorted(touched):
            at = ""
            state = _PLAIN
            for name in path.split("/"):
                if "" in roots or at in roots:
                    break
                at = f"{at}/{name}" if at else name
                if at != path and at not in states and self._is_established(at) and _is_folder(at):
                    states[at] = self._state(at, True, state)
                if at == path or at not in states:
                    # A new folder is judged whole: it may have become a dependency folder.
                    roots[at] = state
                    break
                state = states[at]
        return roots

    def files(self, root: str, parent_state: int, found: Found) -> None:
        """Walks from `root`, and watches each folder before it lists it, so that no change falls in between."""
        known = self._index.files
        pending = [(root, parent_state)]
        while pending:
            path, state = pending.pop()
            try:
                status = os.lstat(path or ROOT)
                if stat.S_ISDIR(status.st_mode):
                    pending += self._enter(path, state, status.st_mode)
                elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    if path not in known and path not in self._forced:
                        own = self._state(path, False, state)
                        if own == _DEPENDENCY or (own != _GUARDED and path in self._products):
                            continue
                        if own == _IGNORED:
                            found.ignored[path] = status
                            continue
                    found.counted[path] = status
                    if status.st_nlink > 1 or state == _GUARDED or self._guarded.matches(path, False):
                        self._watch.add(path)  # a write through a hard link is not reported to this file's folder
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
                    raise

    def watch_known(self) -> None:
        """Watches the known paths without a scan, for a workspace that the host has just filled."""
        guarded = self._guarded
        for folder, entries in self._index.folders.items():
            self._watch.add(folder)
            if guarded.matches_anywhere or guarded.leads_into(folder) or guarded.covers(folder, True):
                for path in filter(guarded.covers, entries):
                    self._watch.add(path)

    def _enter(self, path: str, parent_state: int, mode: int) -> list[tuple[str, int]]:
        state = self._state(path, True, parent_state) if path else _PLAIN
        wanted = path in self._index.folders or self._guarded.leads_into(path)
        if (state == _DEPENDENCY and not wanted) or os.path.basename(path) == ".git":
            return []
        make_listable(path, mode)
        self._watch.add(path)
        names = os.listdir(path or ".")
        ordinary = state in (_PLAIN, _IGNORED)
        if ordinary and is_dependency_folder(os.path.basename(path), names) and not self._is_established(path):
            state = _DEPENDENCY  # `*.lock` is not meant for the files of packages
            if not wanted:
                return []
        prefix = path + "/" if path else ""
        return [(prefix + name, state) for name in names if name != ".git"]

    def _is_established(self, folder: str) -> bool:
        """Whether a folder holds a known file. Guarded ones don't count, or they'd bring a dependency folder in."""
        return not folder or any(not self._guarded.covers(path) for path in self._index.below(folder) if path != folder)

    def _state(self, path: str, is_folder: bool, parent: int) -> int:
        if os.path.basename(path) == ".git":
            return _IGNORED
        if parent == _GUARDED or self._guarded.matches(path, is_folder):
            return _GUARDED
        if parent in _LEFT_OUT:
            return parent
        return _IGNORED if self._ignore.matches(path, is_folder) else _PLAIN


def make_listable(folder: str, mode: int) -> None:
    """Lets us list a folder, or its files would seem deleted."""
    if mode & 0o500 != 0o500:
        os.chmod(folder or ROOT, mode | 0o500)


def _is_folder(path: str) -> bool:
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return False
    return stat.S_ISDIR(mode) and mode & 0o500 == 0o500
