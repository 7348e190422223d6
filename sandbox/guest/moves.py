"""Works out where files that are gone from their place have moved to."""

from __future__ import annotations

import os
from typing import Container, Iterator, Mapping

from .index import Known


def find_moves(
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
    by_name = {os.path.basename(path): path for path in by_inode.values()}
    for path in arrived:
        if path not in moves and os.path.basename(path) in by_name:
            moves[path] = by_name.pop(os.path.basename(path))
    found = set(moves.values())
    by_inode = {inode: path for inode, path in by_inode.items() if path not in found}
    if by_inode:  # they may lie where no scan looks, as in a dependency folder
        moves.update((path, by_inode[inode]) for path, inode in _every_file() if inode in by_inode)
    return moves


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
