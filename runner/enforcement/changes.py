"""Makes a checkpoint of what the policy lets stand, and rolls back the rest, whichever program did it."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

from agent_box.policies.decision import Decision, Grant
from agent_box.runner.enforcement.approvals import Approvals
from agent_box.runner.enforcement.approver import Question
from agent_box.runner.enforcement.call import Call
from agent_box.runner.enforcement.left_behind import LeftBehind
from agent_box.runner.environment.environment import Environment
from agent_box.runner.environment.transfer import Report
from agent_box.runner.log import events as ev
from agent_box.runner.log.ignoring import ignore_files
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.moves import find_moves, stranded
from agent_box.runner.workspace.patch import patch
from agent_box.runner.workspace.paths import parents
from agent_box.runner.workspace.tree import Change, Entry, reverse

_UNSTORED = Entry("file", "", 0)  # stands for content that was too large to fetch
_STALE = Decision("deny", "it would drop lines that the user has just written; read the file again first")
_NAMED_PATHS = 20
_MOST_RULES = 10  # offered by one "always"
_MOST_ROUNDS = 8  # of one checkpoint. A `.gitignore` may uncover files, and among them another `.gitignore`.


class ChangeGuard:
    """Holds the changes in the sandbox to the path rules."""

    def __init__(self, log: SessionLog, environment: Environment, approvals: Approvals) -> None:
        self._log = log
        self._environment = environment
        self._approvals = approvals
        self._left_behind = LeftBehind(log, environment)

    async def checkpoint(
        self,
        call: Call,
        *,
        who: ev.Who = "agent",
        scan: bool = False,
        after_command: bool = False,
        may_ask: bool = True,
    ) -> bool:
        """Logs what changed, as part of `call`, and rolls back what may not stand. Returns whether anything was.

        `scan` is for the end of some work: it looks at every file, where a watch can miss one, and tells the user what
        stays behind. `after_command` says that one has just returned.
        """

        async def attempt(_: object) -> bool:
            rolled_back = False
            for _round in range(_MOST_ROUNDS):
                report = await uninterrupted(self._fetch(call, scan, after_command))
                if report.changes or report.oversize or report.ignored or report.unseen:
                    refused = await self._refused(call, report, may_ask, who)
                    await uninterrupted(self._settle(call, refused, who))
                    rolled_back |= bool(refused)
                if scan:
                    await self._left_behind.force_tracked(call)
                if not self._environment.mirror.has_old_rules:
                    break
            if scan:
                self._left_behind.tell_user(call)
            return rolled_back

        return await self._environment.surviving(attempt)

    async def discard(self, call: Call) -> list[str]:
        """Rolls back all that changed since the last checkpoint, and returns the paths."""
        report = await self._fetch(call, scan=True, after_command=False)
        mirror = self._environment.mirror
        mirror.take_unsettled()
        oversize = [Change(path, self._log.trees.current.get(path), _UNSTORED) for path in report.oversize]
        changes = [*report.changes, *oversize]
        await mirror.place(reverse(changes))
        return [change.path for change in changes]

    async def _fetch(self, call: Call, scan: bool, after_command: bool) -> Report:
        report = await self._environment.mirror.fetch(scan=scan, after_command=after_command)
        head = report.head
        logged = self._log.position.head
        if head and logged and (head.branch, head.commit) != (logged.branch, logged.commit):
            self._log.emit(ev.HeadMoved("agent", head.branch, head.commit, call_id=call.id))
        return report

    async def _refused(self, call: Call, report: Report, may_ask: bool, who: ev.Who) -> list[Change]:
        tree = self._log.trees.current
        oversize = [Change(path, tree.get(path), _UNSTORED) for path in report.oversize]
        refused: list[Change] = []
        for decision, changes in self._contested([*report.changes, *oversize], call, who):
            if decision.verdict == "ask" and who == "shell":
                continue  # an apply asks
            if decision.verdict == "ask" and self._came_with_their_ignore_rule(changes):
                names = name_list([change.path for change in changes], 3)
                what = f"would need approval, but git ignores them, so they were removed unasked: {names}"
                call.notes.append(f"these new files {what}")
                self._log.emit(ev.Notice(f"These new files {what}", call_id=call.id))
                refused += changes
            elif not await self._lets_stand(call, decision, changes, may_ask):
                refused += changes
        return refused

    def _came_with_their_ignore_rule(self, changes: Sequence[Change]) -> bool:
        """Whether files are reported only since a new `.gitignore` among them was not yet in force, as Husky's are."""
        if any(change.before or self._environment.mirror.is_guarded(change.path) for change in changes):
            return False
        new = {change.path: change.after for change in changes if change.after and change.after is not _UNSTORED}
        if not (files := ignore_files(new)):
            return False
        rules = self._log.trees.ignored
        rules = replace(rules, files={**rules.files, **files})
        return all(rules.covers(change.path) for change in changes)

    def _contested(self, changes: Sequence[Change], call: Call, who: ev.Who) -> list[tuple[Decision, list[Change]]]:
        """Groups the changes that are denied or need a yes by their reason, so that one question covers many."""
        groups: dict[Decision, list[tuple[Decision, Change]]] = {}
        policy = self._approvals.policy
        approved = call.approved_paths
        unreviewed: set[str] = set()
        if policy.asks_about_effects and who == "agent" and not call.changes_allowed:
            by_products = self._environment.start_commands.claim(
                [each for each in changes if each.after is not _UNSTORED]
            )
            unreviewed = {change.path for change in changes} - {change.path for change in by_products}
        for change in changes:
            link = bool(change.after and change.after.kind == "link")
            decision = policy.decide_change(change.path, link=link)
            if call.id and who == "agent" and self._drops_fresh_edit(change):
                decision = _STALE
            elif not decision and change.path in unreviewed:
                decision = policy.decide_effect(change.path)
            if decision and decision.verdict != "allow" and not (decision.verdict == "ask" and change.path in approved):
                groups.setdefault(replace(decision, always=()), []).append((decision, change))
        contested = []
        for shared, members in groups.items():
            rules = tuple(rule for decision, _ in members for rule in decision.always)
            offered = rules if len(members) <= _MOST_RULES else ()
            contested.append((replace(shared, always=offered), [change for _, change in members]))
        return contested

    def _drops_fresh_edit(self, change: Change) -> bool:
        """Whether a change loses a line that the user wrote while the model was choosing to make it."""
        edit = self._log.trees.step_edits.get(change.path)
        if not (edit and edit.after) or change.after is _UNSTORED:
            return False
        before, users, agents = (
            set(self._log.store.get(entry.digest).splitlines()) if entry else set()
            for entry in (edit.before, edit.after, change.after)
        )
        return not users - before <= agents

    async def _lets_stand(self, call: Call, decision: Decision, changes: list[Change], may_ask: bool) -> bool:
        paths = [change.path for change in changes]
        diff = None
        if decision.verdict == "ask" and self._environment.start_commands.alone:
            decision = Decision("deny", f"it needs approval ({decision.reason}), which no start command gets")
        elif decision.verdict == "ask" and not may_ask:
            decision = Decision("deny", f"it needs approval ({decision.reason}), but the turn was interrupted")
        elif decision.verdict == "ask" and any(change.after is _UNSTORED for change in changes):
            decision = Decision("deny", f"it needs approval ({decision.reason}), but is too large to show")
        elif decision.verdict == "ask" and self._approvals.can_ask:
            text = await asyncio.to_thread(patch, self._log.store, changes, binary=False)
            diff = text.decode(errors="replace").removesuffix("\n")
        policy = self._approvals.policy
        is_effect = not decision.rule and not policy.decide_change(paths[0])
        session: Grant | None = "edit" if is_effect and policy.with_grant("edit") else None
        question = Question(
            "edit", name_list(paths, _NAMED_PATHS), diff=diff, done=True, call_id=call.id, session=session
        )
        decided = await self._approvals.settle(decision, question)
        if not decided.allowed:
            call.notes.append(f"the change to {name_list(paths, 3)} was denied and rolled back: {decided.reason}")
        elif is_effect:  # so that a hook's touch does not ask again
            call.approved_paths.update(paths)
        return decided.allowed

    async def _settle(self, call: Call, refused: list[Change], who: ev.Who) -> None:
        """Logs the fetched changes but for those that are `refused`, which it rolls back."""
        trees = self._log.trees
        mirror = self._environment.mirror
        report = mirror.take_unsettled()
        refused = [*refused, *self._half_moves(call, report, refused)]
        refused += _in_the_way(report.changes, refused)
        undone = {change.path for change in refused}
        kept = tuple(change for change in report.changes if change.path not in undone)
        oversize = tuple(path for path in report.oversize if path not in undone)
        rules = trees.ignored
        kept = self._without_start_commands(kept)
        if kept or oversize:
            step = self._log.position.step
            moves = _with_other_content(report.moves, kept)
            self._log.emit(ev.FilesChanged(step, who, kept, moves=moves, oversize=oversize, call_id=call.id))
        call.written.update(change.path for change in kept if change.after and change.after.kind != "link")
        quota = self._log.quota
        quota.release(change.path for change in kept)
        if oversize:
            why = f"the size limits of a checkpoint, so left in the sandbox: {name_list(oversize)}"
            call.notes.append(f"past {why}")
            remedy = "" if quota.held.isdisjoint(oversize) else f". {quota.advice()}"
            self._log.emit(ev.Notice(f"Past {why}{remedy}", call_id=call.id))
        withheld = trees.withheld([change.path for change in kept] if trees.ignored is rules else None)
        if not self._environment.start_commands.alone:
            self._left_behind.note(call, [*report.ignored, *(path for path in withheld if not mirror.is_guarded(path))])
        await mirror.place(reverse(refused))

    def _without_start_commands(self, changes: tuple[Change, ...]) -> tuple[Change, ...]:
        """Logs the start commands' changes as by-products, which are never delivered, and returns the rest."""
        start = self._environment.start_commands
        theirs = start.claim(changes)
        paths = {change.path for change in theirs}
        if theirs:
            if start.alone and (work := [each.path for each in self._log.trees.pending() if each.path in paths]):
                start.report(f"The start commands changed files that hold undelivered work: {name_list(work)}.")
            self._log.emit(ev.FilesChanged(self._log.position.step, "setup", theirs))
            self._log.quota.release(paths)
        return tuple(change for change in changes if change.path not in paths)

    def _half_moves(self, call: Call, report: Report, refused: Sequence[Change]) -> list[Change]:
        """Returns the deletions of files that moved to where no checkpoint will hold them, and says that they stay."""
        moves = find_moves(report.changes) | report.moves
        undone = {change.path for change in refused}
        held = {change.path for change in report.changes if change.after}
        lost = (new for new in moves if new not in held and new not in self._log.trees.current)
        staying = stranded(moves, [*undone, *report.oversize, *lost]) - undone
        deletions = [change for change in report.changes if change.path in staying and not change.after]
        if deletions:
            names = name_list([change.path for change in deletions])
            what = f"were put back, since they can't be delivered from where they were moved to: {names}"
            call.notes.append(f"these files {what}")
            self._log.emit(ev.Notice(f"These files {what}", call_id=call.id))
        return deletions


def _with_other_content(moves: Mapping[str, str], changes: Sequence[Change]) -> dict[str, str]:
    """Returns the moves among `changes` that their content does not give away."""
    paths = {change.path for change in changes}
    plain = find_moves(changes) if moves else {}
    return {new: old for new, old in moves.items() if new in paths and old in paths and plain.get(new) != old}


def _in_the_way(changes: Sequence[Change], refused: Sequence[Change]) -> list[Change]:
    """Returns new files that can't stay once `refused` is undone: where a restored file's folder goes, or under it."""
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
