"""Three-way merges of files and of lists of changes."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from agent_box.runner.workspace.git import git, isolated
from agent_box.runner.workspace.paths import folders_of, parents
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change, Entry, Tree, put

_LABELS = ("ours", "theirs")
_SNIFF_BYTES = 8000


class Merged(NamedTuple):
    """The outcome of merging one path."""

    entry: Entry | None
    conflict: bool


class MergeResult(NamedTuple):
    """The changes that a merge makes, and the paths that conflict."""

    changes: list[Change]
    conflicts: list[str]


def is_binary(store: Store, entry: Entry) -> bool:
    """Says whether a file is binary, as git does: by a NUL near its start."""
    return b"\0" in next(store.chunks(entry.digest))[:_SNIFF_BYTES]


def merge_entry(
    store: Store, base: Entry | None, ours: Entry | None, theirs: Entry | None, labels: tuple[str, str] = _LABELS
) -> Merged:
    """Merges two versions of one path.

    A conflict in text gives markers. Any other keeps ours, or theirs if ours was deleted.
    """
    if theirs in (base, ours):
        return Merged(ours, False)
    if ours == base:
        return Merged(theirs, False)
    if ours is None or theirs is None or "link" in (ours.kind, theirs.kind):
        return Merged(ours or theirs, True)
    if base and base.kind == "link":
        base = None
    base_kind = base.kind if base else "file"
    kind = theirs.kind if ours.kind == base_kind else ours.kind
    base_digest = base.digest if base else None
    if theirs.digest in (base_digest, ours.digest):
        return Merged(ours._replace(kind=kind), False)
    if ours.digest == base_digest:
        return Merged(theirs._replace(kind=kind), False)
    if any(entry and is_binary(store, entry) for entry in (base, ours, theirs)):
        return Merged(ours, True)
    text, conflict = _merge_text(store, {"ours": ours, "base": base, "theirs": theirs}, labels)
    return Merged(Entry(kind, store.put(text), len(text)), conflict)


def merge_changes(
    store: Store, changes: Sequence[Change], tree: Mapping[str, Entry], labels: tuple[str, str] = _LABELS
) -> MergeResult:
    """Carries `changes` (theirs) onto `tree` (ours). The changes returned are relative to `tree`."""
    merged: dict[str, Entry | None] = {}
    conflicts = set()
    for change in changes:
        ours = merged.get(change.path, tree.get(change.path))
        merged[change.path], conflict = merge_entry(store, change.before, ours, change.after, labels)
        if conflict:
            conflicts.add(change.path)
    for path in clashing(tree, merged):
        del merged[path]
        conflicts.add(path)
    result = [Change(path, tree.get(path), merged[path]) for path in sorted(merged) if merged[path] != tree.get(path)]
    return MergeResult(result, sorted(conflicts))


def clashing(tree: Mapping[str, object], merged: Mapping[str, Entry | None]) -> list[str]:
    """Lists the new files that would lie under a file, or in the place of a folder."""
    added = sorted(path for path, entry in merged.items() if entry and path not in tree)
    if not added:
        return []
    files = tree.keys() - {path for path, entry in merged.items() if entry is None}
    folders = folders_of(files)
    clashes = []
    for path in added:  # Sorted, so a file comes before anything under it.
        if path in folders or not files.isdisjoint(parents(path)):
            clashes.append(path)
        else:
            files.add(path)
    return clashes


def _merge_text(store: Store, sides: Mapping[str, Entry | None], labels: tuple[str, str]) -> tuple[bytes, bool]:
    with tempfile.TemporaryDirectory(dir=store.folder / "tmp") as name:
        scratch = Path(name)
        for side, entry in sides.items():
            with (scratch / side).open("wb") as file:
                file.writelines(store.chunks(entry.digest) if entry else ())
        names = ("-L", labels[0], "-L", "base", "-L", labels[1])
        # The exit code is the number of conflicts, up to 127.
        done = git(scratch, "merge-file", "--stdout", *names, *sides, ok=range(128), env=isolated(scratch))
    return done.stdout, done.returncode > 0


def give_way(tree: Tree, paths: Collection[str], working_tree: Tree) -> None:
    """Sets `paths` in `tree` to what the working tree has, and drops whatever is in their way.

    Where markers can't show both sides, the user's wins: an apply must never take it away unasked.
    """
    if files := {path for path in paths if path in working_tree}:
        below = [other for other in tree if not files.isdisjoint(parents(other))]
        for other in [*folders_of(files), *below]:
            tree.pop(other, None)
    for path in paths:
        put(tree, path, working_tree.get(path))
