"""The checkpoints, derived from the log and the store."""

import json

from agent_box.runner.session import events as ev
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change, Tree, advance, differences


class Trees:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.opened: ev.WorkspaceOpened | None = None
        self.ignore_event: ev.IgnoreRulesSet | None = None
        self.current: Tree = {}  # the sandbox's files
        self.shared: Tree = {}  # what the sandbox and the working tree last had in common: the base of merges both ways
        self.step_changes: list[Change] = []

    def take(self, event: ev.Event) -> None:
        match event:
            case ev.WorkspaceOpened():
                self.opened = event
                self.current = self._store.get_tree(event.tree)
                self.shared = dict(self.current)
            case ev.IgnoreRulesSet():
                self.ignore_event = event
            case ev.StepStarted():
                self.step_changes = []
            case ev.FilesChanged():
                self.step_changes += event.changes
                advance(self.current, event.changes)
                advance(self.shared, event.shared)
            case ev.Applied():
                advance(self.shared, event.changes)

    def ignore_rules(self) -> dict[str, str]:
        return dict(json.loads(self._store.get(self.ignore_event.rules))) if self.ignore_event else {}

    def pending(self) -> list[Change]:
        """The agent's changes that have not reached the working tree."""
        return differences(self.shared, self.current)
