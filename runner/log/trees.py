"""The checkpoints, derived from the log and the store."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from agent_box.runner.log import events as ev
from agent_box.runner.workspace.merge import merge_changes, merge_entry
from agent_box.runner.workspace.paths import parents
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change, Entry, Tree, advance, differences, put

CONFLICT_LABELS = ("agent", "user")


class Trees:
    """A read-only view of the session's files: those in the sandbox, and those that the working tree shares."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._opened = False
        self._git: ev.GitSet | None = None
        self._ignore_event: ev.IgnoreRulesSet | None = None
        self._current: Tree = {}
        self._shared: Tree = {}
        self._step_changes: list[Change] = []
        self._marked: set[str] = set()
        self._set_up = False
        self._by_products: dict[str, list[Change]] = {}  # changes in the sandbox that are not meant for the user

    @classmethod
    def of(cls, store: Store, events: Iterable[ev.Event]) -> Self:
        """Derives the trees from a log's events."""
        trees = cls(store)
        for event in events:
            trees.take(event)
        return trees

    @property
    def opened(self) -> bool:
        """Whether the files that the session starts with have been logged."""
        return self._opened

    @property
    def git(self) -> ev.GitSet | None:
        """How to make the sandbox's `.git`."""
        return self._git

    @property
    def ignore_event(self) -> ev.IgnoreRulesSet | None:
        """The event that names the ignore rules in force."""
        return self._ignore_event

    @property
    def current(self) -> Mapping[str, Entry]:
        """The sandbox's files, as of the last checkpoint."""
        return self._current

    @property
    def shared(self) -> Mapping[str, Entry]:
        """What the sandbox and the working tree last had in common: the base of merges both ways."""
        return self._shared

    @property
    def step_changes(self) -> Sequence[Change]:
        """The changes since the latest step started."""
        return self._step_changes

    @property
    def set_up(self) -> bool:
        """Whether what set-up changes has been logged."""
        return self._set_up

    def take(self, event: ev.Event) -> None:
        """Moves on by one event. Only whoever reads or writes the log calls this."""
        match event:
            case ev.WorkspaceOpened():
                self._opened = True
                self._current = self._store.get_tree(event.tree)
                self._shared = dict(self._current)
            case ev.GitSet():
                self._git = event
            case ev.IgnoreRulesSet():
                self._ignore_event = event
            case ev.StepStarted():
                self._step_changes = []
            case ev.FilesChanged() | ev.Undone():
                self._step_changes += event.changes
                advance(self._current, event.changes)
                advance(self._shared, event.shared)
                self._note_by_products(event)
            case ev.Applied():
                advance(self._shared, event.changes)

    def ignore_rules(self) -> dict[str, str]:
        """Returns the gitignore text in force, by folder."""
        return dict(json.loads(self._store.get(self.ignore_event.rules))) if self.ignore_event else {}

    def pending(self) -> list[Change]:
        """Returns the agent's changes that have not reached the working tree."""
        return differences(self.shared, self.deliverable())

    def unresolved(self) -> list[str]:
        """Returns the files that still hold the markers of a merge with the user's edits."""
        marker = re.compile(rb"^<{7} %s\r?$" % CONFLICT_LABELS[0].encode(), re.MULTILINE)
        entries = ((path, self.current.get(path)) for path in sorted(self._marked))
        return [path for path, entry in entries if entry and marker.search(self._store.get(entry.digest))]

    def deliverable(self, paths: Iterable[str] | None = None) -> Mapping[str, Entry]:
        """Returns the sandbox's files without the by-products in `paths`, or in all.

        A by-product that the agent built on stays.
        """
        affected = self._by_products.keys() & paths if paths is not None else self._by_products.keys()
        if not affected:
            return self.current
        tree = dict(self.current)
        for path in affected:
            for change in reversed(self._by_products[path]):
                without, conflict = merge_entry(self._store, change.after, tree.get(path), change.before)
                if not conflict:
                    put(tree, path, without)
        return tree

    def untouched(self, changes: Iterable[Change]) -> tuple[Change, ...]:
        """Returns those of set-up's changes to `shared` that nothing in the sandbox is in the way of."""
        taken = {change.path for change in differences(self.shared, self.current)} | self._by_products.keys()
        folders = {parent for path in taken for parent in parents(path)}
        return tuple(c for c in changes if c.path not in folders and taken.isdisjoint((c.path, *parents(c.path))))

    def _note_by_products(self, event: ev.FilesChanged | ev.Undone) -> None:
        if isinstance(event, ev.Undone) or event.who in ("agent", "task"):
            return
        if event.who == "user":  # the user's edit was merged with the file as it would be delivered
            self._marked.update(event.conflicts)
            for change in event.shared:
                self._by_products.pop(change.path, None)
            return
        self._set_up = True
        for change in event.changes:
            self._by_products.setdefault(change.path, []).append(change)


def agents_changes(store: Store, events: Iterable[ev.Event]) -> list[Change]:
    """Returns all that the agent changed, applied or not, against the session's start plus the user's own edits."""
    trees = Trees(store)
    base: Tree = {}
    for event in events:
        trees.take(event)
        if isinstance(event, ev.WorkspaceOpened):
            base = dict(trees.current)
        elif isinstance(event, ev.FilesChanged) and event.shared:
            # An edit of lines that the agent wrote can't be told apart from the agent's work, and is left with it.
            merged, conflicts = merge_changes(store, event.shared, base)
            advance(base, (change for change in merged if change.path not in conflicts))
    return differences(base, trees.deliverable())
