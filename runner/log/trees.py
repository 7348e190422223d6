"""The checkpoints, derived from the log and the store."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Self

from agent_box.runner.log import events as ev
from agent_box.runner.workspace.merge import merge_changes, merge_entry
from agent_box.runner.workspace.paths import parents
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change, Tree, advance, differences, put

CONFLICT_LABELS = ("agent", "user")


class Trees:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.opened = False
        self.git: ev.GitSet | None = None
        self.ignore_event: ev.IgnoreRulesSet | None = None
        self.current: Tree = {}  # the sandbox's files
        self.shared: Tree = {}  # what the sandbox and the working tree last had in common: the base of merges both ways
        self.step_changes: list[Change] = []
        self._marked: set[str] = set()
        self.set_up = False  # whether what set-up changes has been logged
        self._by_products: dict[str, list[Change]] = {}  # changes in the sandbox that are not meant for the user

    @classmethod
    def of(cls, store: Store, events: Iterable[ev.Event]) -> Self:
        trees = cls(store)
        for event in events:
            trees.take(event)
        return trees

    def take(self, event: ev.Event) -> None:
        match event:
            case ev.WorkspaceOpened():
                self.opened = True
                self.current = self._store.get_tree(event.tree)
                self.shared = dict(self.current)
            case ev.GitSet():
                self.git = event
            case ev.IgnoreRulesSet():
                self.ignore_event = event
            case ev.StepStarted():
                self.step_changes = []
            case ev.FilesChanged() | ev.Undone():
                self.step_changes += event.changes
                advance(self.current, event.changes)
                advance(self.shared, event.shared)
                self._note_by_products(event)
            case ev.Applied():
                advance(self.shared, event.changes)

    def ignore_rules(self) -> dict[str, str]:
        return dict(json.loads(self._store.get(self.ignore_event.rules))) if self.ignore_event else {}

    def pending(self) -> list[Change]:
        """The agent's changes that have not reached the working tree."""
        return differences(self.shared, self.deliverable())

    def unresolved(self) -> list[str]:
        """The files that still hold the markers of a merge with the user's edits."""
        marker = re.compile(rb"^<{7} %s\r?$" % CONFLICT_LABELS[0].encode(), re.MULTILINE)
        entries = ((path, self.current.get(path)) for path in sorted(self._marked))
        return [path for path, entry in entries if entry and marker.search(self._store.get(entry.digest))]

    def deliverable(self, paths: Iterable[str] | None = None) -> Tree:
        """The sandbox's files without the by-products in `paths`, or in all. One that the agent built on stays."""
        affected = self._by_products.keys() & paths if paths is not None else self._by_products.keys()
        tree = dict(self.current) if affected else self.current
        for path in affected:
            for change in reversed(self._by_products[path]):
                without, conflict = merge_entry(self._store, change.after, tree.get(path), change.before)
                if not conflict:
                    put(tree, path, without)
        return tree

    def untouched(self, changes: Iterable[Change]) -> tuple[Change, ...]:
        """Those of set-up's changes to `shared` that nothing in the sandbox is in the way of."""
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
        self.set_up = True
        for change in event.changes:
            self._by_products.setdefault(change.path, []).append(change)


def agents_changes(store: Store, events: Sequence[ev.Event]) -> list[Change]:
    """All that the agent changed in the session, applied or not, against the start plus the user's own edits."""
    trees, base = Trees(store), Tree()
    for event in events:
        trees.take(event)
        if isinstance(event, ev.WorkspaceOpened):
            base = dict(trees.current)
        elif isinstance(event, ev.FilesChanged) and event.shared:
            # An edit of lines that the agent wrote can't be told apart from the agent's work, and is left with it.
            merged, conflicts = merge_changes(store, event.shared, base)
            advance(base, (change for change in merged if change.path not in conflicts))
    return differences(base, trees.deliverable())
