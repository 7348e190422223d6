"""Holds back kept changes that need a yes by now, but were made when they needed none."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from agent_box.policies.decision import Decision, Rule
from agent_box.policies.policy import Policy
from agent_box.policies.rules import literal_glob
from agent_box.runner.enforcement.approvals import Approvals
from agent_box.runner.enforcement.approver import Approver, Question
from agent_box.runner.log import events as ev
from agent_box.runner.log.policy import recorded_rules
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.timeline import Timeline
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.patch import patch
from agent_box.runner.workspace.tree import Change

_NAMED_PATHS = 20


class Unapproved:
    """The pending changes that a policy asks about, and that have had no yes.

    One that reached a checkpoint under a policy that asked has had its yes, or it would have been rolled back.
    Only what is done in the user's shell stands unasked, since nobody can be asked while that has the terminal.
    """

    def __init__(self, log: SessionLog, approver: Approver | None) -> None:
        self._log = log
        self._approver = approver
        self._approved: set[Change] = set()

    async def ask(self, policy: Policy) -> None:
        """Puts them to the approver, and remembers each yes."""
        approvals = Approvals(self._log, policy, self._approver, save=lambda rules: None)
        for decision, changes in self._find(policy).items():
            diff = await asyncio.to_thread(patch, self._log.store, changes, binary=False)
            paths = name_list([change.path for change in changes], _NAMED_PATHS)
            question = Question("edit", paths, diff=diff.decode(errors="replace").removesuffix("\n"))
            if (await approvals.settle(decision, question)).allowed:
                self._approved.update(changes)

    def withhold(self, policy: Policy) -> Policy:
        """Returns the policy to deliver under, which denies them, and tells the user how to get them."""
        rules = []
        fix = f"To give it, run `agent-box apply {self._log.session}` at a terminal."
        for decision, changes in self._find(policy).items():
            paths = [change.path for change in changes]
            rules += [Rule("deny", "edit", literal_glob(path), "the changes that got no yes") for path in paths]
            self._log.emit(ev.Notice(f"Kept, for lack of approval ({decision.reason}): {name_list(paths)}. {fix}"))
        return policy.with_rules(rules) if rules else policy

    def _find(self, policy: Policy) -> dict[Decision, list[Change]]:
        now = Policy("auto", policy.rules)  # in read-only mode, what would ask is denied
        pending = (change for change in self._log.trees.pending() if change not in self._approved)
        asked = {change: decision for change in pending if (decision := _asks(now, change))}
        unasked = _made_unasked(self._log, list(asked)) if asked else set()
        found: dict[Decision, list[Change]] = {}
        for change, decision in asked.items():
            if change.path in unasked:
                found.setdefault(decision, []).append(change)
        return found


def _asks(policy: Policy, change: Change) -> Decision | None:
    decision = policy.decide_change(change.path, link=bool(change.after and change.after.kind == "link"))
    return replace(decision, always=()) if decision and decision.verdict == "ask" else None


def _made_unasked(log: SessionLog, pending: Sequence[Change]) -> set[str]:
    """Returns the paths among `pending` that were changed, since they were last shared, with no question."""
    shared = {change.path: change.before for change in pending}
    unasked: set[str] = set()
    then = Policy("auto")
    for event in Timeline(log.events()).live():
        if isinstance(event, ev.RunStarted):
            then = recorded_rules(event)
        elif isinstance(event, ev.FilesChanged) and event.who in ev.WORKERS:
            for change in event.changes:
                if change.path not in shared:
                    continue
                if change.before == shared[change.path]:  # nothing is left of the changes before it
                    unasked.discard(change.path)
                if event.who in ("shell", "fork") or not _asks(then, change):
                    unasked.add(change.path)
    return unasked
