"""Works out where files that are gone from their place have moved to."""

from __future__ import annotations

import os
from typing import Container, Iterable, Iterator, Mapping

from .index import Known


def follow_moves(
    gone: Mapping[str, Known], arrived: Mapping[str, os.stat_result], renamed: Container[str] | None
) -> dict[str, str]:
    """Returns the old path of each file that moved, by its new one. It may have been changed since.

    `renamed` has the paths that the watch saw being renamed, if it saw everything. Only those count, since a new file
    often gets the inode of one that was just deleted.
    """
    lost = {path: known for path, known in gone.items() if renamed is None or _within(path, renamed)}
    if not lost:
        return {}
    by_inode = {known.inode: path for path, known in lost.items()}
    moves = {path: by_inode.pop(status.st_ino) for path, status in arrived.items() if status.st_ino in by_inode}
    if renamed is None or not by_inode:
        return moves
    # A program that edits a file often puts a new one in its place.
    moves.update(moves_by_name(by_inode.values(), (path for path in arrived if path not in moves)))
    found = set(moves.values())
    by_inode = {inode: path for inode, path in by_inode.items() if path not in found}
    if by_inode:  # they may lie where no scan looks, as in a dependency folder
        moves.update((path, by_inode[inode]) for path, inode in _every_file() if inode in by_inode)
    return moves


def moves_by_name(gone: Iterable[str], arrived: Iterable[str]) -> dict[str, str]:
    """Pairs each file that is gone with one of the same name in another folder."""
    old = {os.path.basename(path): path for path in gone}
    return {path: old.pop(os.path.basename(path)) for path in arrived if os.path.basename(path) in old}


def _within(path: str, places: Container[str]) -> bool:
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path)


def _every_file() -> Iterator[tuple[str, int]]:
    """Yields the path and the inode of each file in the workspace, outside git's own folders."""
    pending = [""]
    while pending:
        folder = pending.pop()
        try:
            entries = list(os.scandir(folder or "."))
        except OSError:
            continue
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                yield folder + entry.name, entry.inode()
            elif entry.name != ".git":
                pending.append(f"{folder}{entry.name}/")
