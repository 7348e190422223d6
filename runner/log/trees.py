"""The checkpoints, derived from the log and the store."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Self

from agent_box.runner.log import events as ev
from agent_box.runner.log.ignoring import IgnoreRules, ignore_files, is_ignore_file
from agent_box.runner.workspace.merge import merge_changes, merge_entry
from agent_box.runner.workspace.moves import find_moves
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
        self._above = ev.GuidanceAboveSet()
        self._ignored = IgnoreRules(store)
        self._ignored_at_work = self._ignored
        self._users_rules: list[IgnoreRules] = []  # every set that the working tree has had
        self._forced: frozenset[str] = frozenset()
        self._origins: dict[str, str] = {}  # where each moved file came from
        # For each file that an apply made: the rules then, and the number of the user's sets before it.
        self._delivered: dict[str, tuple[IgnoreRules, int]] = {}
        self._outgrown: set[str] = set()
        self._removed: set[str] = set()
        self._current: Tree = {}
        self._shared: Tree = {}
        self._step_changes: list[Change] = []
        self._step_edits: dict[str, Change] = {}
        self._marked: set[str] = set()
        self._taken_back: set[str] = set()
        self._set_up = False
        self._exports: Mapping[str, Sequence[str]] = {}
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
    def above(self) -> ev.GuidanceAboveSet:
        """The instructions and skills from above the workspace."""
        return self._above

    @property
    def ignored(self) -> IgnoreRules:
        """What git ignores, with the agent's changes to `.gitignore` files."""
        return self._ignored

    @property
    def ignored_at_work(self) -> IgnoreRules:
        """What git ignored as of the last step or undo, so without the user's changes since."""
        return self._ignored_at_work

    @property
    def forced(self) -> Set[str]:
        """The files that count though git ignores them."""
        return self._forced

    @property
    def outgrown(self) -> Set[str]:
        """The files that grew past the limits in steps that were undone, and have not changed since."""
        return self._outgrown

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
    def step_edits(self) -> Mapping[str, Change]:
        """The user's edits since the latest step started, which its reply knew nothing of."""
        return self._step_edits

    @property
    def set_up(self) -> bool:
        """Whether what set-up changes has been logged."""
        return self._set_up

    @property
    def exports(self) -> Mapping[str, Sequence[str]]:
        """The variables that the last set-up left in the shell's profile. Like its files, they outlast an undo."""
        return self._exports

    @property
    def removed(self) -> Set[str]:
        """The files that an undo or the user has deleted since the last step, and that a volume may still hold."""
        return self._removed

    @property
    def taken_back(self) -> Set[str]:
        """The files that a new fork has as they were before its origin's later work. A step empties it."""
        return self._taken_back

    def take(self, event: ev.Event) -> None:
        """Moves on by one event. Only whoever reads or writes the log calls this."""
        match event:
            case ev.WorkspaceOpened():
                self._opened = True
                self._current = self._store.get_tree(event.tree)
                self._shared = dict(self._current)
                self._ignored = replace(self._ignored, files=ignore_files(self._current))
            case ev.GitSet():
                self._git = event
            case ev.GuidanceAboveSet():
                self._above = event
            case ev.IgnoreRulesSet():
                users_files = ignore_files(self._shared)
                self._users_rules.append(IgnoreRules(self._store, event, users_files, users_files))
                self._ignored = replace(self._ignored, logged=event, users_files=users_files)
            case ev.SetUpFinished():
                self._exports = event.exports
            case ev.ForcedFilesSet():
                self._forced = frozenset(event.paths)
            case ev.StepStarted(agent=None):
                self._step_changes = []
                self._step_edits = {}
                self._removed = set()
                self._taken_back = set()
                self._ignored_at_work = self._ignored
            case ev.FilesChanged() | ev.Undone():
                self._step_changes += event.changes
                advance(self._current, event.changes)
                advance(self._shared, event.shared)
                self._note_by_products(event)
                self._note_paths(event)
            case ev.Applied():
                advance(self._shared, event.changes)
                made = (write.path for write in event.writes if not write.before)
                self._delivered |= dict.fromkeys(made, (self._ignored, len(self._users_rules)))

    def pending(self, paths: Collection[str] | None = None) -> list[Change]:
        """Returns the agent's changes that have not reached the working tree, among `paths` or all."""
        if paths is None:
            return differences(self.shared, self.deliverable())
        tree = self.without_by_products(paths)
        changes = (
            Change(path, self._shared.get(path), tree.get(path)) for path in sorted({*paths} - {*self.withheld(paths)})
        )
        return [change for change in changes if change.before != change.after]

    def unresolved(self) -> list[str]:
        """Returns the files that still hold the markers of a merge with the user's edits."""
        marker = re.compile(rb"^<{7} %s\r?$" % CONFLICT_LABELS[0].encode(), re.MULTILINE)
        entries = ((path, self.current.get(path)) for path in sorted(self._marked))
        return [path for path, entry in entries if entry and marker.search(self._store.get(entry.digest))]

    def is_agents(self, path: str) -> bool:
        """Whether the working tree has this file because an apply made it."""
        return path in self._delivered and path in self._shared

    def was_ignored(self, path: str, is_dir: bool = False) -> bool:
        """Whether the user's git has ignored a path during the session; for a file of the agent's, since it arrived.

        What the user put there was not meant for the sandbox, whatever has become of the rule.
        """
        rules = self._users_rules
        if self.is_agents(path):
            on_arrival, earlier = self._delivered[path]
            rules = [on_arrival, *rules[earlier:]]
        return any(each.covers(path, is_dir) for each in rules)

    def moves(self) -> dict[str, str]:
        """Returns the moves that have not reached the working tree: the old path of each, by the new."""
        return {new: old for new, old in self._origins.items() if self._is_moved(new)}

    def ignored_changes(self, paths: Iterable[str] | None = None) -> list[str]:
        """Returns the agent's own ignored files with content that the working tree lacks, among `paths` or all."""
        if paths is None:
            paths = (path for path, _ in self._current.items() - self._shared.items())
        changed = (path for path in paths if self._current.get(path) not in (None, self._shared.get(path)))
        own = (path for path in changed if path not in self._shared or self._arrived_unignored(path))
        return [path for path in own if self._ignored.covers(path) and not self._is_by_product(path)]

    def withheld(self, paths: Iterable[str] | None = None) -> list[str]:
        """Returns those of `ignored_changes` that are not delivered."""
        return [path for path in self.ignored_changes(paths) if path not in self._forced and not self._is_moved(path)]

    def deliverable(self) -> Mapping[str, Entry]:
        """Returns the sandbox's files as the user is to get them: without by-products, or what is withheld."""
        tree = self.without_by_products()
        if withheld := self.withheld():
            tree = dict(tree)
            for path in withheld:
                put(tree, path, self._shared.get(path))
        return tree

    def without_by_products(self, paths: Iterable[str] | None = None) -> Mapping[str, Entry]:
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

    def fitted_products(self, made: Sequence[Change]) -> tuple[Change, ...]:
        """Returns how set-up's changes to `shared` change the sandbox's files.

        They replace an earlier set-up's products, and give way to any other change.
        """
        taken = {change.path for change in differences(self.shared, self.current)} | self._by_products.keys()
        folders = {parent for path in taken for parent in parents(path)}
        new = [c for c in made if c.path not in folders and taken.isdisjoint((c.path, *parents(c.path)))]
        renewed = (replace(c, before=self._current.get(c.path)) for c in made if self._is_by_product(c.path))
        return (*new, *(change for change in renewed if change.before != change.after))

    def _arrived_unignored(self, path: str) -> bool:
        """Whether an apply made this file while git did not ignore it. One that came even so goes on counting."""
        return self.is_agents(path) and not self._delivered[path][0].covers(path)

    def _is_by_product(self, path: str) -> bool:
        """Whether a file is still as set-up or a start command left it."""
        return path in self._by_products and self._by_products[path][-1].after == self._current.get(path)

    def _is_moved(self, path: str) -> bool:
        old = self._origins.get(path, "")
        return path in self._current and old in self._shared and old not in self._current

    def _note_paths(self, event: ev.FilesChanged | ev.Undone) -> None:
        """Follows moves, `.gitignore` files, deletions and files past the limits."""
        paths = [change.path for change in event.changes]
        if any(map(is_ignore_file, paths)):
            self._ignored = replace(self._ignored, files=ignore_files(self._current))
        self._outgrown.difference_update(paths)
        self._removed.difference_update(paths)
        if isinstance(event, ev.Undone) or event.who == "user":
            self._removed.update(change.path for change in event.changes if not change.after)
        if isinstance(event, ev.FilesChanged) and event.who == "fork":
            self._taken_back.update(paths)
        if isinstance(event, ev.Undone):
            self._outgrown.update(event.oversize)
            moves = find_moves(event.changes)
        elif event.who in ev.WORKERS:
            self._outgrown.difference_update(event.oversize)
            moves = find_moves(event.changes) | event.moves
        else:
            return
        self._ignored_at_work = self._ignored
        self._origins |= {
            new: old if old in self._shared else self._origins.get(old, old) for new, old in moves.items()
        }

    def _note_by_products(self, event: ev.FilesChanged | ev.Undone) -> None:
        if isinstance(event, ev.Undone) or event.who in ev.WORKERS:
            return
        if event.who == "user":  # the user's edit was merged with the file as it would be delivered
            self._marked.update(event.conflicts)
            self._step_edits |= {change.path: change for change in event.shared}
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
