"""A workspace's content as a value: a map from path to entry. The bytes are in a `Store`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

Kind = Literal["file", "executable", "link"]
GIT_MODES: dict[Kind, str] = {"file": "100644", "executable": "100755", "link": "120000"}
KINDS = {mode: kind for kind, mode in GIT_MODES.items()}  # by git's mode


class Entry(NamedTuple):
    """What is at one path: a file or a link."""

    kind: Kind
    digest: str  # SHA-256 of the content, or of a link's target
    size: int


# Paths are relative, with forward slashes, decoded as by `os.fsdecode`. Folders have no entries, as in git.
Tree = dict[str, Entry]


@dataclass(frozen=True)
class Change:
    """One path's entry before and after. None stands for no file."""

    path: str
    before: Entry | None
    after: Entry | None


def differences(before: Mapping[str, Entry], after: Mapping[str, Entry]) -> list[Change]:
    """Lists the changes that lead from one tree to another, sorted by path."""
    paths = {path for path, _ in before.items() ^ after.items()}
    return [Change(path, before.get(path), after.get(path)) for path in sorted(paths)]


def total_size(tree: Mapping[str, Entry]) -> int:
    """Adds up the bytes of a tree's files."""
    return sum(entry.size for entry in tree.values())


def put(tree: Tree, path: str, entry: Entry | None) -> None:
    """Sets a path's entry in a tree, or removes it for None."""
    if entry is None:
        tree.pop(path, None)
    else:
        tree[path] = entry


def advance(tree: Tree, changes: Iterable[Change]) -> None:
    """Applies changes to a tree, in place."""
    for change in changes:
        put(tree, change.path, change.after)


def reverse(changes: Iterable[Change]) -> list[Change]:
    """Swaps each change's before and after. Their order stays."""
    return [Change(change.path, change.after, change.before) for change in changes]
