"""`--changes live`: lands each call's checked changes in the working tree, and notices the user's edits there."""

import os
from collections.abc import Callable, Sequence

from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.sync import delivery
from agent_box.runner.util.errors import Conflict, UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.disk import Disk
from agent_box.runner.workspace.git import read_config
from agent_box.runner.workspace.journal import TEMPORARY_PREFIX
from agent_box.runner.workspace.paths import folders_of, is_safe, parents
from agent_box.runner.workspace.sandbox_git.filters import configured
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.tree import Change
from agent_box.runner.workspace.tree_watch import TreeWatch


class LiveSync:
    """Keeps the working tree in step with one turn."""

    def __init__(self, log: SessionLog, source: Source, home: Home) -> None:
        self._log = log
        self._source = source
        self._home = home
        self._disk = Disk(source.folder)
        self._has_filters = bool(source.git_top and not all(configured(read_config(source.git_top)).values()))
        self._watch: TreeWatch | None = None
        self._waiting: set[str] = set()  # the paths that the agent has changed, and that have not landed
        self._held: set[str] = set()  # those that the model has been told of

    def __call__(self, event: ev.Event | ev.Live) -> None:
        """Follows the checkpoints. What the user's shell changed has had no approval, so it waits for the end."""
        if isinstance(event, ev.FilesChanged) and event.who == "agent":
            self._waiting.update(change.path for change in event.changes)
        elif isinstance(event, ev.FilesChanged) and event.who == "shell":
            self._waiting.difference_update(change.path for change in event.changes)

    def user_has_edited(self) -> bool:
        """Says whether the working tree may differ from what the sandbox shares with it."""
        trees = self._log.trees
        if self._watch is None:
            self._watch = TreeWatch(
                self._source.folder, lambda folder: trees.was_ignored(folder, is_dir=True), folders_of(trees.shared)
            )
            return True  # since the turn's own look
        touched = self._watch.touched()
        return touched is None or any(map(self._differs, touched))

    def land(self, denied: Callable[[str], bool], call_id: str) -> str | None:
        """Lands all that waits and is in no conflict. Returns what the model should hear, if anything."""
        trees = self._log.trees
        paths = self._waiting.difference(trees.unresolved())
        if not paths:
            return None
        changes = trees.pending(paths)
        self._waiting -= paths
        try:
            if all(self._is_plain(change) and not denied(change.path) for change in changes):
                delivery.land(self._log, self._source, self._home, changes, call_id)
                return None
            conflicts = delivery.apply_around_conflicts(self._log, self._source, self._home, denied, changes, call_id)
        except (Conflict, UsageError) as error:  # the turn's end tries again
            self._log.notify_once(str(error), call_id)
            return None
        self._waiting.update(conflicts)
        if not (new := sorted(set(conflicts) - self._held)):
            return None
        self._held.update(new)
        self._log.emit(ev.Notice(f"Held back, since your edits are in the way: {name_list(new)}", call_id=call_id))
        return f"Your changes to these files have not reached the user, whose own edits conflict: {name_list(new, 30)}"

    def close(self) -> None:
        """Stops watching."""
        if self._watch:
            self._watch.close()

    def _differs(self, path: str) -> bool:
        trees = self._log.trees
        shared = trees.shared.get(path)
        if shared is None and trees.was_ignored(path):
            return False
        if shared is None and not os.path.lexists(self._source.folder / path):
            # Our own temporary file, or else a folder that was moved away whole.
            is_ours = os.path.basename(path).startswith(TEMPORARY_PREFIX)
            return not is_ours and any(each.startswith(f"{path}/") for each in trees.shared)
        try:
            return self._disk.entry(path) != shared
        except OSError:
            return True

    def _is_plain(self, change: Change) -> bool:
        """Whether a change needs no merge and none of the checks that ask git, which would take longer than a step."""
        folders: Sequence[str] = list(parents(change.path))
        return (
            not (self._has_filters or self._disk.key)
            and is_safe(change.path)
            and all(entry.kind != "link" for entry in (change.before, change.after) if entry)
            and not self._log.trees.was_ignored(change.path)
            and not self._disk.is_folder(change.path)
            and all(self._disk.is_folder(each) or not self._disk.stat(each) for each in folders)
            and not any(self._disk.stat(f"{each}/.git") for each in folders)
            and self._disk.entry(change.path) == change.before
        )
