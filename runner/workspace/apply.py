"""Decides what applying some changes would write to the working tree. `journal` does the writing."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import dropwhile

from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace.disk import OPAQUE, Disk
from agent_box.runner.workspace.excludes import Excludes, holds_repo
from agent_box.runner.workspace.git import git_text
from agent_box.runner.workspace.merge import merge_changes
from agent_box.runner.workspace.moves import other_halves
from agent_box.runner.workspace.paths import MAX_PATH_BYTES, fold, is_safe, parents
from agent_box.runner.workspace.secrets import HEAD_BYTES, has_private_key, has_secret_name
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.spelling import IndexSpelling
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.stored_forms import in_stored_form
from agent_box.runner.workspace.tree import Change, Entry, Tree

DENIED = "denied"
UNSAFE = "unsafe path"
IGNORED = "would overwrite an ignored file"
SECRET = "would overwrite a file withheld as a secret"
LINK = "link could lead outside the folder or into .git"
COLLISION = "name collides with another on this file system"
STORED_FORM = "it is as git stores it, before your filter; check it out yourself, or use --changes branch"
HALF_A_MOVE = "the other half of its move is left out"

_MAX_LINK_HOPS = 40


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What a session knows of its changes that the working tree doesn't show."""

    is_agents: Callable[[str], bool] = lambda path: False  # an earlier apply made the file
    was_ignored: Callable[[str], bool] = lambda path: False
    moves: Mapping[str, str] = field(default_factory=dict)  # old paths, by the new ones


@dataclass(frozen=True)
class Plan:
    """What an apply would write, what conflicts, and what it skips and why.

    `writes` never touches a path in `conflicts`.
    """

    writes: list[Change]
    conflicts: list[str]
    skipped: dict[str, str]
    in_the_way: list[str] = field(default_factory=list)  # the user's files that keep a new file from its place


def plan_apply(
    source: Source,
    store: Store,
    changes: Sequence[Change],
    *,
    denied: Callable[[str], bool] = lambda path: False,
    provenance: Provenance | None = None,
    restoring: bool = False,
) -> Plan:
    """Merges `changes` with the working tree, and writes nothing.

    With `restoring`, the changes put back what the user had, so their links may lead anywhere.
    """
    skipped = {change.path: UNSAFE for change in changes if not is_safe(change.path)}
    skipped |= {change.path: DENIED for change in changes if change.path not in skipped and denied(change.path)}
    try:
        allowed = [change for change in changes if change.path not in skipped]
        on_disk = _disk_spelling(source, allowed)
        allowed = [replace(each, path=on_disk[each.path]) if each.path in on_disk else each for each in allowed]
        provenance = provenance or Provenance()
        moves = {on_disk.get(new, new): on_disk.get(old, old) for new, old in provenance.moves.items()}
        plan = _plan(source, store, allowed, skipped, replace(provenance, moves=moves), restoring)
    except (PermissionError, FileNotFoundError) as error:
        raise UsageError(
            f"Nothing was applied to {source.folder}, because {str(error.filename)!r} can't be read "
            f"({error.strerror}); restore it and apply again."
        ) from None
    back = {there: path for path, there in on_disk.items()}
    return replace(plan, skipped={back.get(path, path): reason for path, reason in plan.skipped.items()})


def _disk_spelling(source: Source, changes: list[Change]) -> dict[str, str]:
    disk = Disk(source.folder)
    if not (disk.key and source.git_top):
        return {}
    tracked = git_text(source.folder, "ls-files", "-z", "--recurse-submodules").split("\0")[:-1]
    return IndexSpelling(tracked, disk.key).on_disk(disk, {change.path for change in changes})


def _plan(
    source: Source,
    store: Store,
    changes: list[Change],
    skipped: dict[str, str],
    provenance: Provenance,
    restoring: bool,
) -> Plan:
    disk = Disk(source.folder)
    tree = {change.path: entry for change in changes if (entry := disk.entry(change.path))}
    replaced = [change for change in changes if tree.get(change.path) not in (None, change.after)]
    unknown = {change.path for change in replaced if change.before is None}
    users = (c for c in replaced if not (provenance.is_agents(c.path) and tree[c.path] == c.before))
    at_risk = {change.path: tree[change.path] for change in users if change.path in unknown or not restoring}
    skipped |= _protected(source, disk, at_risk, unknown, provenance.was_ignored)
    if not restoring:
        new = {c.path: c.after for c in changes if c.after and c.after != tree.get(c.path) and c.path not in skipped}
        skipped |= dict.fromkeys(in_stored_form(source, store, new), STORED_FORM)
    for path, entry in list(tree.items()):
        if path not in skipped and entry != OPAQUE and not store.has(entry.digest):
            tree[path] = disk.entry(path, store) or OPAQUE
    # Dropping one write can change where another's link leads.
    while True:
        skipped = dict.fromkeys(other_halves(provenance.moves, skipped), HALF_A_MOVE) | skipped
        changes = [change for change in changes if change.path not in skipped]
        obstacles = _obstacles(disk, changes, tree)
        merged, conflicts = merge_changes(store, changes, obstacles | tree, ("yours", "agent"))
        unsettled = set(conflicts)
        writes = [write for write in merged if write.path not in unsettled]
        refused = dict.fromkeys(_collisions(disk, writes), COLLISION)
        if not refused and not restoring:
            refused = dict.fromkeys(_bad_links(disk, store, writes), LINK)
        if not refused:
            return Plan(writes, conflicts, dict(sorted(skipped.items())), sorted(obstacles.keys() - tree.keys()))
        skipped |= refused


def _obstacles(disk: Disk, changes: list[Change], tree: Tree) -> Tree:
    """Finds other files that stand where a new file needs a folder, or that lie in a folder it would replace."""
    added = {change.path for change in changes if change.after and change.path not in tree}
    folders = {folder for path in added for folder in parents(path)}
    found = [folder for folder in folders if disk.stat(folder) and not disk.is_folder(folder)]
    for path in filter(disk.is_folder, added):
        if other := next((leaf for leaf in disk.leaves(path) if leaf not in tree), None):
            found.append(other)
    return dict.fromkeys(found, OPAQUE)


def _protected(
    source: Source, disk: Disk, files: Tree, unknown: set[str], was_ignored: Callable[[str], bool]
) -> dict[str, str]:
    """Finds the files not to overwrite, with the reason: ignored ones, and secrets that the sandbox never saw."""
    if not files:
        return {}
    excludes = Excludes(source.folder, source.git_top)
    repos = [""] if source.git_top else []
    for folder in ["", *sorted({folder for path in files for folder in parents(path)})]:
        is_repo = bool(folder) and holds_repo(source.folder / folder)
        if is_repo:
            repos.append(folder)
        excludes.enter(folder, is_repo=is_repo)
    reasons = {}
    for path, entry in files.items():
        if excludes.all_ignored or excludes.rules.covers(path) or was_ignored(path):
            reasons[path] = IGNORED
        elif path not in unknown:
            continue
        elif has_secret_name(path.rpartition("/")[2]) or (
            entry.kind != "link" and has_private_key(disk.head(path, HEAD_BYTES))
        ):
            reasons[path] = SECRET
    if not reasons:
        return {}
    for repo in repos:
        for name in git_text(source.folder / repo, "ls-files", "-z").split("\0"):
            reasons.pop(f"{repo}/{name}" if repo else name, None)
    return reasons


def _collisions(disk: Disk, writes: list[Change]) -> Iterator[str]:
    """Yields new files with a name, or a folder's name, that the file system takes for another that stays."""
    if (key := disk.key) is None:
        return
    deleted = {write.path for write in writes if write.after is None}

    @cache
    def spellings(folder: str) -> dict[str, str]:
        return {key(name): name for name in disk.names(folder)}

    @cache
    def goes_away(path: str) -> bool:
        leaves = set(disk.leaves(path)) if disk.stat(path) else set()
        return bool(leaves) and leaves <= deleted

    for write in writes:
        if write.before is not None:
            continue
        for path in [*reversed(list(parents(write.path))), write.path]:
            folder, _, name = path.rpartition("/")
            other = spellings(folder).get(key(name), name)
            if other != name and not goes_away(path.removesuffix(name) + other):
                yield write.path
                break
            spellings(folder)[key(name)] = name


def _bad_links(disk: Disk, store: Store, writes: list[Change]) -> list[str]:
    key = disk.key or str
    # Deletions come first, so that a name which only changes its case ends up present.
    planned: Mapping[str, Entry | None] = {
        key(write.path): write.after for write in sorted(writes, key=lambda write: write.after is not None)
    }

    def target_of(path: str) -> str | None:
        if key(path) in planned:
            entry = planned[key(path)]
            return os.fsdecode(store.get(entry.digest)) if entry and entry.kind == "link" else None
        if any(key(folder) in planned for folder in parents(path)):
            return None
        # No parent is a link, since `_stays_inside` has resolved them; the file system's own matching is wanted.
        return os.readlink(disk.root / path) if os.path.islink(disk.root / path) else None

    links = {write.path: write.after for write in writes if write.after and write.after.kind == "link"}
    return [path for path, entry in links.items() if not is_harmless_link(store, path, entry, target_of)]


def is_harmless_link(store: Store, path: str, entry: Entry, target_of: Callable[[str], str | None]) -> bool:
    """Says whether a link stays inside the folder and out of `.git`.

    `target_of` gives the target of any path that is a link, this one included.
    """
    target = store.get(entry.digest) if entry.size <= MAX_PATH_BYTES else b""
    # `name/..` could be turned outwards later, by making `name` a link that is harmless by itself.
    climbs_late = b".." in dropwhile(lambda part: part in (b"..", b".", b""), target.split(b"/"))
    return bool(target) and b"\0" not in target and not climbs_late and _stays_inside(path, target_of)


def _stays_inside(path: str, target_of: Callable[[str], str | None]) -> bool:
    place: list[str] = []
    todo = path.split("/")[::-1]
    hops = 0
    while todo:
        name = todo.pop()
        if name in ("", "."):
            continue
        if fold(name) == ".git" or (name == ".." and not place):
            return False
        if name == "..":
            place.pop()
        elif (target := target_of("/".join([*place, name]))) is None:
            place.append(name)
        elif target.startswith("/") or hops == _MAX_LINK_HOPS:
            return False
        else:
            hops += 1
            todo += target.split("/")[::-1]
    return True
