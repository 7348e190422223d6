"""Finds the moves in a list of changes."""

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence

from agent_box.runner.workspace.tree import Change


def find_moves(changes: Sequence[Change]) -> dict[str, str]:
    """Returns the old path of each file that moved with its content unchanged, by its new path."""
    deleted = [(change.path, change.before) for change in changes if change.before and not change.after]
    if not deleted:
        return {}
    by_name = {(entry.digest, posixpath.basename(path)): path for path, entry in deleted}
    by_content = {entry.digest: path for path, entry in deleted if entry.size}  # all empty files are alike
    moves = {}
    for change in changes:
        if entry := change.after:
            old = by_name.get((entry.digest, posixpath.basename(change.path))) or by_content.get(entry.digest)
            if old:
                moves[change.path] = old
    return moves


def stranded(moves: Mapping[str, str], dropped: Iterable[str]) -> set[str]:
    """Returns the old paths that must stay, since every new path that holds their content is `dropped`."""
    dropped = set(dropped)
    arrived = {old for new, old in moves.items() if new not in dropped}
    return set(moves.values()) - arrived


def other_halves(moves: Mapping[str, str], dropped: Collection[str]) -> set[str]:
    """Returns the paths to leave out along with `dropped`, so that each move arrives whole or not at all."""
    return stranded(moves, dropped) | {new for new, old in moves.items() if old in dropped}
