"""Measures how large a set of changes is."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agent_box.runner.workspace.merge import is_binary
from agent_box.runner.workspace.patch import patch_parts
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change

_BINARY_LINE_BYTES = 80


class Size(NamedTuple):
    """The size of some changes. Sizes compare by their fields, in this order."""

    lines: int  # added and removed
    files: int
    bytes: int  # in those lines


def size_of(store: Store, changes: Sequence[Change]) -> Size:
    """Measures changes as their patch shows them. A binary file counts whole, before and after, at 80 bytes a line."""
    texts = []
    lines = size = 0
    for change in changes:
        sides = [entry for entry in (change.before, change.after) if entry]
        if not any(is_binary(store, entry) for entry in sides):
            texts.append(change)
        elif len(sides) == 1 or sides[0].digest != sides[1].digest:  # or only its mode has changed
            lines += sum(math.ceil(entry.size / _BINARY_LINE_BYTES) for entry in sides)
            size += sum(entry.size for entry in sides)
    for line in _changed_lines(patch_parts(store, texts, binary=False)):
        lines += 1
        size += len(line)
    return Size(lines, len(changes), size)


def _changed_lines(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the lines that a patch adds or removes, without their signs."""
    for part in parts:
        in_hunk = False
        for line in part.split(b"\n"):
            if line.startswith((b"diff ", b"@@")):
                in_hunk = line.startswith(b"@@")
            elif in_hunk and line.startswith((b"+", b"-")):
                yield line[1:]
