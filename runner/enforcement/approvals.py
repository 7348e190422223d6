"""Turns the policy's decisions into logged rulings, asking the user where the policy says to."""

import asyncio
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace

from agent_box.policies.decision import Decision
from agent_box.policies.policy import Policy
from agent_box.policies.rules import parse_rule
from agent_box.runner.enforcement.approver import Approver, Question
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog


class Approvals:
    def __init__(
        self, log: SessionLog, policy: Policy, approver: Approver | None, save: Callable[[Sequence[str]], object]
    ) -> None:
        self.policy, self.approver = policy, approver
        self._log, self.save = log, save
        self._asking = asyncio.Lock()  # a background process may want a host while a call is being asked about

    async def settle(self, decision: Decision, question: Question) -> ev.Decided:
        step = self._log.history.step
        rule = decision.rule.text if decision.rule else None
        decided = ev.Decided(step, question.tool, question.target, decision.verdict, decision.reason, rule)
        if decision.verdict == "ask":
            decided = await self._ask(decided, replace(question, reason=decision.reason, always=decision.always))
        self._log.emit(decided)
        return decided

    async def _ask(self, decided: ev.Decided, question: Question) -> ev.Decided:
        answer, mask = None, self._log.mask
        if self.approver:
            async with self._asking:
                shown = replace(question, target=mask(question.target), diff=question.diff and mask(question.diff))
                answer = await self.approver.approve(shown)
        if answer is None:
            reason = f"it needs approval ({decided.reason}), and there is no terminal to ask at"
            fix = f"; --allow {shlex.quote(question.always[0])} would permit it" if len(question.always) == 1 else ""
            return replace(decided, answer="unavailable", reason=reason + fix * (question.tool != "net"))
        if not answer.allowed:
            return replace(decided, answer="no", reason="the user said no" + (answer.reason and f": {answer.reason}"))
        if not (answer.always and question.always):
            return replace(decided, answer="yes")
        rules = [parse_rule(text, "allow", "your saved approvals", [question.tool]) for text in question.always]
        self.policy = self.policy.with_rules(rules)
        self.save(question.always)
        return replace(decided, answer="yes", saved=question.always)
