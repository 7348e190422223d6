"""Decides what each commit of a branch may hold. Every result is in the form that git stores."""

import os
from collections.abc import Collection, Mapping, Sequence

from agent_box.policies.policy import Policy
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.timeline import Timeline
from agent_box.runner.log.trees import agents_changes
from agent_box.runner.sync.branch.repo import Repo
from agent_box.runner.workspace.apply import DENIED, HALF_A_MOVE, LINK, UNSAFE, is_harmless_link
from agent_box.runner.workspace.merge import clashing, merge_entry
from agent_box.runner.workspace.moves import other_halves
from agent_box.runner.workspace.paths import MAX_PATH_BYTES, fold, folders_of, is_safe, parents
from agent_box.runner.workspace.sandbox_git.progress import SUBMODULE
from agent_box.runner.workspace.secrets import has_private_key, has_secret_name
from agent_box.runner.workspace.tree import GIT_MODES, Entry, advance, reverse
from agent_box.sandbox.guest.ignore import is_dependency_folder

IGNORED = "git ignores it"
SECRET = "an untracked file of yours that looks like a secret"
IN_SUBMODULE = "inside a submodule"
CLASH = "a file and a folder would share a name"

Overlay = dict[str, Entry | None]  # How a commit's files differ from HEAD's


class Checks:
    """Decides which of the agent's changes go into a branch's commits, and notes why the others don't."""

    def __init__(self, repo: Repo, log: SessionLog, policy: Policy, events: Sequence[ev.Event]) -> None:
        self._repo = repo
        self._store = log.store
        self._policy = policy
        trees = log.trees
        changes = agents_changes(log.store, events)
        self._final = {change.path: change.after for change in changes}
        self._base = dict(trees.current)  # The sandbox's files, but for the agent's work
        advance(self._base, reverse(changes))
        self._trees = trees
        self._checkpointed: dict[str, set[Entry | None]] = {}
        for event in Timeline(events).live():
            if isinstance(event, ev.FilesChanged) and event.who == "agent":
                for change in event.changes:
                    self._checkpointed.setdefault(change.path, set()).add(change.after)
        self.skipped: dict[str, str] = {}
        self.entangled: set[str] = set()  # Files that take work other than the agent's along

    def tip(self) -> Overlay:
        """Returns the files of the branch's last commit, and fills in `skipped` and `entangled`."""
        self.skipped = {path: reason for path in self._final if (reason := self._objection(path))}
        files = {path: entry for path, entry in self._final.items() if path not in self.skipped}
        self._repo.learn_attributes(files)
        overlay: Overlay = {}
        for path, entry in files.items():
            overlay[path], conflict = self._on_head(path, entry)
            if conflict:
                self.entangled.add(path)
        while True:
            overlay, refused = self._sound(overlay)
            self.skipped |= refused
            halves = other_halves(self._trees.moves(), self.skipped) & overlay.keys()
            if not halves:
                break
            self.skipped |= dict.fromkeys(halves, HALF_A_MOVE)
            overlay = {path: entry for path, entry in overlay.items() if path not in halves}
        self.entangled &= overlay.keys()
        return overlay

    def admitted(self, paths: Collection[str]) -> set[str]:
        """Returns those of `paths` that a commit before the tip may touch. Call `tip` first."""
        unwatched = _in_dependency_folders(paths) - self._final.keys() - self._base.keys()
        paths = {path for path in {*paths} - unwatched if path not in self.skipped and not self._objection(path)}
        self._repo.learn_attributes(paths)
        return {path for path in paths if path in self._final or self._is_as_committed(path)}

    def step(self, before: Overlay, files: Mapping[str, Entry | None]) -> Overlay:
        """Returns the files of the commit after `before`. `files` are the sandbox's claims, at admitted paths."""
        overlay = dict(before)
        for path, entry in files.items():
            if self._is_approved(path, entry):
                merged, conflict = self._on_head(path, entry)
                if not conflict or path in self.entangled:
                    overlay[path] = merged
        return self._sound(overlay)[0]

    def _objection(self, path: str) -> str | None:
        if not is_safe(path):
            return UNSAFE
        if self._policy.forbids(path):
            return DENIED
        if any(self._repo.files.get(name, ("",))[0] == SUBMODULE for name in (path, *parents(path))):
            return IN_SUBMODULE
        if path in self._repo.files:
            return None
        own = self._base.get(path)
        is_agents = path in self._final and not own  # then git would track it, or it would not be among the changes
        if not is_agents and (self._trees.ignored.covers(path) or self._trees.was_ignored(path)):
            return IGNORED
        if not own:
            return None
        if has_secret_name(path.rpartition("/")[2]) or has_private_key(next(self._store.chunks(own.digest))):
            return SECRET
        return None

    def _is_as_committed(self, path: str) -> bool:
        return self._repo.added(path, self._base.get(path)) == self._repo.committed(path)

    def _is_approved(self, path: str, entry: Entry | None) -> bool:
        """Whether a commit may hold this content.

        Where a change needs a yes, only content that got one, and so reached a checkpoint, will do.
        """
        decision = self._policy.decide_change(path, link=bool(entry and entry.kind == "link"))
        unasked = decision is None or decision.verdict == "allow"
        if unasked and (path in self._checkpointed or self._policy.mode in ("edit", "auto") or decision):
            return True
        known = {self._base.get(path), *self._checkpointed.get(path, ())}
        return self._repo.added(path, entry) in {self._repo.added(path, each) for each in known}

    def _on_head(self, path: str, entry: Entry | None) -> tuple[Entry | None, bool]:
        """Makes the agent's change alone to HEAD's file.

        If that conflicts, it returns the agent's whole file, and True.
        """
        base = self._repo.added(path, self._base.get(path))
        theirs = self._repo.added(path, entry)
        merged, conflict = merge_entry(self._store, base, self._repo.committed(path), theirs)
        return (theirs if conflict else merged), conflict

    def _sound(self, overlay: Overlay) -> tuple[Overlay, dict[str, str]]:
        """Drops what changes nothing or can't stand, and returns the rest with the reasons for refusals.

        Dropping one path can change the verdict on another.
        """
        overlay = {path: entry for path, entry in overlay.items() if entry != self._repo.committed(path)}
        refused: dict[str, str] = {}
        while found := dict.fromkeys(clashing(self._repo.files, overlay), CLASH) or self._bad_links(overlay):
            refused |= found
            overlay = {path: entry for path, entry in overlay.items() if path not in found}
        return overlay, refused

    def _bad_links(self, overlay: Overlay) -> dict[str, str]:
        new = {path: entry for path, entry in overlay.items() if entry and entry.kind == "link"}
        if not new:
            return {}
        link = GIT_MODES["link"]
        old = [path for path, (mode, _) in self._repo.files.items() if mode == link and path not in overlay]
        names = {fold(path): path for path in (*old, *new)}  # The branch may be checked out on any file system.

        def target_of(path: str) -> str | None:
            name = path if path in new else names.get(fold(path))
            if not name:
                return None
            entry = new.get(name) or self._repo.committed(name)
            return os.fsdecode(next(self._store.chunks(entry.digest))[:MAX_PATH_BYTES]) if entry else None

        return {path: LINK for path, entry in new.items() if not is_harmless_link(self._store, path, entry, target_of)}


def _in_dependency_folders(paths: Collection[str]) -> set[str]:
    """Returns the paths that are in dependency folders.

    No checkpoint holds these, but a `git add -A` takes them if the repo doesn't ignore them.
    """
    children: dict[str, set[str]] = {folder: set() for folder in folders_of(paths)}
    for folder, _, name in (path.rpartition("/") for path in paths):
        children.get(folder, set()).add(name)
    found = {folder for folder, names in children.items() if is_dependency_folder(folder.rpartition("/")[2], names)}
    return {path for path in paths if not found.isdisjoint(parents(path))}
