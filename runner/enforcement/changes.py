"""Makes a checkpoint of what the policy lets stand, and rolls back the rest, whichever program did it."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace

from agent_box.policies.decision import Decision
from agent_box.runner.enforcement.approvals import Approvals
from agent_box.runner.enforcement.approver import Question
from agent_box.runner.environment.environment import Environment
from agent_box.runner.environment.transfer import Report
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.patch import patch
from agent_box.runner.workspace.paths import parents
from agent_box.runner.workspace.tree import Change, Entry, reverse

_UNSTORED = Entry("file", "", 0)  # stands for content that was too large to fetch
_NAMED_PATHS = 20
_MOST_RULES = 10  # offered by one "always"


class ChangeGuard:
    def __init__(self, log: SessionLog, environment: Environment, approvals: Approvals, notes: list[str]) -> None:
        self._log, self._environment, self._approvals, self._notes = log, environment, approvals, notes
        self._unsettled = Report()  # fetched, but neither logged nor rolled back: the turn was cancelled in between

    async def checkpoint(
        self, *, scan: bool = False, approved: Collection[str] = (), may_ask: bool = True, who: ev.Who = "agent"
    ) -> bool:
        """Returns whether anything was rolled back. `approved` are the paths that the call was approved for."""
        await uninterrupted(self._fetch(scan))
        tree, report = self._log.trees.current, self._unsettled
        if not report.changes and not report.oversize:
            return False
        oversize = [Change(path, tree.get(path), _UNSTORED) for path in report.oversize]
        refused: list[Change] = []
        for decision, changes in self._contested([*report.changes, *oversize], approved):
            if not await self._lets_stand(decision, changes, may_ask):
                refused += changes
        refused += _in_the_way(report.changes, refused)
        await uninterrupted(self._settle(report, refused, who))
        return bool(refused)

    async def discard(self) -> None:
        """Rolls back all that changed since the last checkpoint."""
        await uninterrupted(self._fetch(scan=True))
        await uninterrupted(self._settle(self._unsettled, self._unsettled.changes, "agent"))

    def forget(self) -> None:
        """A new container reports everything that differs from the last checkpoint again."""
        self._unsettled = Report()

    async def _fetch(self, scan: bool) -> None:
        await self._environment.changes(self._unsettled, scan=scan)
        head, logged = self._unsettled.head, self._log.history.head
        if head and logged and (head.branch, head.commit) != (logged.branch, logged.commit):
            self._log.emit(ev.HeadMoved("agent", head.branch, head.commit))

    def _contested(self, changes: Sequence[Change], approved: Collection[str]) -> list[tuple[Decision, list[Change]]]:
        groups: dict[str, tuple[Decision, list[Change]]] = {}
        for change in changes:
            link = bool(change.after and change.after.kind == "link")
            decision = self._approvals.policy.decide_change(change.path, link=link)
            if decision and decision.verdict != "allow" and not (decision.verdict == "ask" and change.path in approved):
                first, members = groups.setdefault(decision.reason, (replace(decision, always=()), []))
                members.append(change)
                always = (*first.always, *decision.always) if len(members) <= _MOST_RULES else ()
                groups[decision.reason] = replace(first, always=always), members
        return list(groups.values())

    async def _lets_stand(self, decision: Decision, changes: list[Change], may_ask: bool) -> bool:
        paths = [change.path for change in changes]
        diff = None
        if decision.verdict == "ask" and not may_ask:
            decision = Decision("deny", f"it needs approval ({decision.reason}), but the turn was interrupted")
        elif decision.verdict == "ask" and any(change.after is _UNSTORED for change in changes):
            decision = Decision("deny", f"it needs approval ({decision.reason}), but is too large to show")
        elif decision.verdict == "ask" and self._approvals.approver:
            text = await asyncio.to_thread(patch, self._log.store, changes, binary=False)
            diff = text.decode(errors="replace").removesuffix("\n")
        decided = await self._approvals.settle(
            decision, Question("edit", name_list(paths, _NAMED_PATHS), diff=diff, done=True)
        )
        if not decided.allowed:
            self._notes.append(f"the change to {name_list(paths, 3)} was denied and rolled back: {decided.reason}")
        return decided.allowed

    async def _settle(self, report: Report, refused: list[Change], who: ev.Who) -> None:
        self._unsettled = Report()
        undone = {change.path for change in refused}
        if kept := tuple(change for change in report.changes if change.path not in undone):
            self._log.emit(ev.FilesChanged(self._log.history.step, who, kept))
        if oversize := [path for path in report.oversize if path not in undone]:
            note = f"past the size limits of a checkpoint, so left in the sandbox: {name_list(oversize)}"
            self._notes.append(note)
            self._log.emit(ev.Notice(note[0].upper() + note[1:]))
        await self._environment.place(reverse(refused))


def _in_the_way(changes: Sequence[Change], refused: Sequence[Change]) -> list[Change]:
    """New files that can't stay once `refused` is undone: where a restored file's folder goes, or under it."""
    restored = {change.path for change in refused if change.before}
    if not restored:
        return []
    folders = {parent for path in restored for parent in parents(path)}
    undone = {change.path for change in refused}
    return [
        change
        for change in changes
        if change.after and change.path not in undone
        if change.path in folders or not restored.isdisjoint(parents(change.path))
    ]
