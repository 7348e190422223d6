"""Finds the agent's changes that take back what the user has committed during the session."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from agent_box.runner.log import events as ev
from agent_box.runner.log.position import Position
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.git import OBJECT_ID, GitError, git
from agent_box.runner.workspace.merge import merge_entry
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import KINDS, Change, Entry


def name_reverts(log: SessionLog, source: Source, changes: Sequence[Change]) -> None:
    """Tells the user which of the delivered `changes` lack a part of their commits that the sandbox's HEAD lacks.

    Such commits look like uncommitted changes to the agent, so a `git stash` or `git checkout .` takes them away.
    """
    seed = log.trees.git.seed if log.trees.git else {}
    start = _last_shared_commit(log.position)
    end = str(seed.get("original") or seed.get("head"))
    if not (source.git_top and start != end and OBJECT_ID.fullmatch(start) and OBJECT_ID.fullmatch(end)):
        return
    with contextlib.suppress(GitError):  # The repo no longer has the commits.
        if paths := list(_reverted(source.git_top, log.store, start, end, changes)):
            text = "The agent's changes to these may undo what you have committed since it began, so check them"
            log.emit(ev.Notice(f"{text}: {name_list(paths)}"))


def _last_shared_commit(position: Position) -> str:
    """Returns the latest commit of the user's that the sandbox's HEAD is taken to have."""
    left = {head.branch for head in position.past_heads if head.who == "agent"}
    if position.head and position.users_head and position.head.branch in left - {position.users_head.branch}:
        first = position.past_heads[0]  # The agent is back on a branch that stayed behind when HEAD followed.
        return first.original or first.commit
    return position.users_commit


def _reverted(top: Path, store: Store, start: str, end: str, changes: Sequence[Change]) -> Iterator[str]:
    """Yields the changed paths that would change again if the commits from `start` to `end` were merged in."""

    def entry(mode: str, blob: str) -> Entry | None:
        if mode not in KINDS:
            return None
        content = git(top, "cat-file", "blob", blob).stdout
        return Entry(KINDS[mode], store.put(content), len(content))

    agents = {change.path: change.after for change in changes}
    words = os.fsdecode(git(top, "diff-tree", "-r", "-z", "--no-renames", start, end).stdout).split("\0")[:-1]
    for record, path in zip(words[::2], words[1::2], strict=True):
        if path in agents:
            old_mode, new_mode, old, new, _ = record.removeprefix(":").split()
            merged, conflict = merge_entry(store, entry(old_mode, old), agents[path], entry(new_mode, new))
            if conflict or merged != agents[path]:
                yield path
