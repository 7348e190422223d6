"""Rebuilds the agent's commits, and then whatever else it changed, on the user's HEAD."""

import contextlib
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from agent_box.policies.policy import Policy
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.sync.branch.checks import Checks, Overlay
from agent_box.runner.sync.branch.guest_commits import MAX_COMMITS, GuestCommits, Label, Unreadable
from agent_box.runner.sync.branch.message import TRAILER, account_of, as_body, subject_of, with_trailer
from agent_box.runner.sync.branch.repo import Repo
from agent_box.runner.sync.delivery import report_skipped, require_resolved
from agent_box.runner.sync.reverts import name_reverts
from agent_box.runner.util.aio import in_thread
from agent_box.runner.util.errors import Conflict, UsageError
from agent_box.runner.util.text import name_list, plural, shorten
from agent_box.runner.workspace.apply import UNSAFE
from agent_box.runner.workspace.git import GitError, git, git_text
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.container import Container
from agent_box.sandbox.errors import GuestError, SandboxDied

_UNREAD = (Unreadable, GuestError, SandboxDied)
_MAX_NAME_BYTES = 240  # A file's name, with room for git's `.lock`


class _Step(NamedTuple):
    """One commit to make."""

    label: Label | None  # None for what the agent left uncommitted
    overlay: Overlay
    empty: bool  # whether the agent made it empty


class _Wording(NamedTuple):
    """What the commit of the uncommitted changes says."""

    given: str | None  # the caller's message
    account: str  # the agent's, for the default one
    session: str

    def message(self, repo: Repo, old: str, new: str) -> str:
        """Returns the message for a commit that leads from one tree to another."""
        text = self.given or f"{subject_of(repo.statuses(old, new))}\n\n{as_body(self.account)}"
        return with_trailer(text, self.session)


def check_branch(log: SessionLog, source: Source, name: str) -> None:
    """Raises `UsageError` if the session could not deliver to this branch."""
    top = source.git_top
    if top is None:
        raise UsageError(
            f"{source.folder} is not in a git repo, so it can't get a branch; use --changes apply or keep."
        )
    if not _is_branch_name(top, name):
        raise UsageError(f"{shorten(name, 100)!r} is not a valid name for a branch; give --branch another.")
    if obstacle := _obstacle(top, name, log.position.branches.get(name)):
        raise UsageError(f"{obstacle}; give --branch another name.")


async def mention_commits(container: Container, log: SessionLog) -> None:
    """Tells the user that the agent's commits are about to arrive only as files. The sandbox reports their number."""
    with contextlib.suppress(*_UNREAD):
        if commits := await GuestCommits(container, log).count():
            made = f"The agent made {plural(commits, 'commit')}, which will arrive only as changes to files"
            offer = f"To have them on a branch too, type /branch, or run `agent-box apply {log.session} --branch NAME`"
            log.notify_once(f"{made}. {offer}; --changes branch always keeps commits.")


async def to_branch(
    container: Container, log: SessionLog, source: Source, policy: Policy, name: str, message: str | None
) -> None:
    """Commits the agent's work to a branch. With nothing to commit, none is made, and an earlier one goes to HEAD.

    `message` is for the commit of what the agent left uncommitted.
    """
    require_resolved(log)
    previous = log.position.branches.get(name)
    events = log.events()
    with tempfile.TemporaryDirectory(dir=log.store.folder / "tmp") as scratch:
        repo = await in_thread(Repo, source, log.store, Path(scratch))
        checks = await in_thread(Checks, repo, log, policy, events)
        tip = await in_thread(checks.tip)
        try:
            steps = await _own_steps(container, log, repo, checks) if tip else []
        except _UNREAD as error:
            why = error if isinstance(error, Unreadable) else "the sandbox did not answer"
            log.emit(ev.Notice(f"The agent's commits arrive as one, because {why}."))
            steps = []
        wording = _Wording(message and log.mask(message), log.mask(account_of(events)), log.session)
        commit, has_rest = await in_thread(_write, repo, [*steps, _Step(None, tip, empty=False)], previous, wording)
        lost = await in_thread(_lost_commits, repo, previous, commit) if previous else 0
    moved = await in_thread(_move, source, name, previous, commit, made=commit != repo.head)
    _report(log, checks.skipped | dict.fromkeys(repo.refused, UNSAFE), checks.entangled)
    if moved:
        log.emit(ev.Branched(name, moved))
        if message and steps and not has_rest:
            log.emit(ev.Notice("The agent committed all of its work itself, so the message given was not used."))
        if lost:
            text = f"The branch {name} was rewritten, and no longer has {plural(lost, 'commit')} that it had"
            log.emit(ev.Notice(f"{text}. Its old tip is {previous}."))
        name_reverts(log, source, [change for change in log.trees.pending() if change.path in tip])


async def _own_steps(container: Container, log: SessionLog, repo: Repo, checks: Checks) -> list[_Step]:
    claims = GuestCommits(container, log)
    commits = await claims.commits()
    if not commits:
        return []
    start = log.position.users_commit
    merged = repo.labels(repo.head, start if re.fullmatch("[0-9a-f]+", start) else None, 10 * MAX_COMMITS)
    commits = [commit for commit in commits if commit.label not in merged]
    admitted = await in_thread(checks.admitted, {path for commit in commits for path in commit.files})
    steps: list[_Step] = []
    for commit in commits:
        files = {
            path: await claims.content(path, *file) if file else None
            for path, file in commit.files.items()
            if path in admitted
        }
        overlay = await in_thread(checks.step, steps[-1].overlay if steps else {}, files)
        steps.append(_Step(commit.label, overlay, empty=not commit.files))
    return steps


def _write(repo: Repo, steps: Sequence[_Step], previous: str | None, wording: _Wording) -> tuple[str | None, bool]:
    """Writes a commit for each step. Returns the last, and whether that holds what the agent left uncommitted.

    A commit of which nothing is left is dropped.
    """
    commit = repo.head
    tree = repo.tree({})
    before = Overlay()
    for label, overlay, empty in steps:
        changes = {path: repo.committed(path) for path in before.keys() - overlay.keys()}
        changes |= dict(overlay.items() - before.items())
        old = tree
        tree = repo.tree(changes)
        before = overlay
        if tree == old and not empty:
            continue
        if label is None:
            message = wording.message(repo, old, tree)
            unchanged = previous and repo.holds(previous, tree, commit, message if wording.given else None)
            return previous if unchanged else repo.commit(tree, commit, repo.label(message)), True
        commit = repo.commit(tree, commit, label)
    return commit, False


def _lost_commits(repo: Repo, previous: str, commit: str | None) -> int:
    """Counts the commits of a branch's old tip that its new one lacks, even as copies.

    The commit of what the agent left uncommitted is replaced as a rule, and does not count.
    """
    old = repo.labels(previous, commit, 10 * MAX_COMMITS)
    new = repo.labels(commit, previous, 10 * MAX_COMMITS)
    return sum(f"\n{TRAILER}: " not in label.message for label in old - new)


def _move(source: Source, name: str, previous: str | None, commit: str | None, *, made: bool) -> str | None:
    assert source.git_top
    top = source.git_top
    ref = f"refs/heads/{name}"
    obstacle = _obstacle(top, name, previous)
    old = previous if ref in _branches(top) else None
    if not obstacle:
        if not made and not old:
            return None
        update = (ref, commit) if commit else ("-d", ref)
        try:
            git(top, "update-ref", "--no-deref", "-m", "agent-box", *update, old or "")
            return commit
        except GitError as error:
            obstacle = f"The branch {name} could not be moved ({error.cause})"
    raise Conflict(f"{obstacle}, so it was left alone; the changes are kept, so resume with another --branch.")


def _obstacle(top: Path, name: str, previous: str | None) -> str | None:
    ref = f"refs/heads/{name}"
    branches = _branches(top)
    if f"branch {ref}" in git_text(top, "worktree", "list", "--porcelain").split("\n"):
        return f"The branch {name} is checked out"
    if branches.get(ref, previous) != previous:
        return f"The branch {name} " + ("has moved since this session wrote it" if previous else "already exists")
    for other in branches:
        if other.startswith(f"{ref}/") or ref.startswith(f"{other}/"):
            return f"Git can't have a branch {name} beside the branch {other.removeprefix('refs/heads/')}"
    return None


def _branches(top: Path) -> dict[str, str]:
    lines = git_text(top, "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads").split("\n")
    return dict(line.split(" ") for line in lines if line)


def _is_branch_name(top: Path, name: str) -> bool:
    if (
        name in ("HEAD", "@")
        or name.startswith("-")
        or not name.isprintable()
        or len(os.fsencode(name)) > _MAX_NAME_BYTES
    ):
        return False
    return git(top, "check-ref-format", f"refs/heads/{name}", ok=(0, 1)).returncode == 0


def _report(log: SessionLog, skipped: dict[str, str], entangled: set[str]) -> None:
    report_skipped(log, dict(sorted(skipped.items())), "committed")
    if entangled:
        text = "Committed whole, since the agent's change can't be separated from other changes to the file"
        log.emit(ev.Notice(f"{text}: {name_list(sorted(entangled))}"))
