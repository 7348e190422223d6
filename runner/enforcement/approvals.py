"""Logs the policy's decisions, and asks the user where the policy says to."""

import asyncio
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from agent_box.policies.decision import Decision, Grant, Rule
from agent_box.policies.policy import Policy
from agent_box.policies.rules import parse_rule
from agent_box.runner.enforcement.approver import Approver, Question, Unanswered
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog

_LONGEST_HINTED_RULE = 80


class Approvals:
    """The policy in force with the user's answers added. It lasts as long as the invocation."""

    def __init__(
        self, log: SessionLog, policy: Policy, approver: Approver | None, save: Callable[[Sequence[str]], object]
    ) -> None:
        """`save` keeps the rules of an "always" for later sessions."""
        self._log = log
        self._policy = policy
        self._approver = approver
        self._save = save
        self._granted: list[Rule] = []  # by "always" answers
        self._with_grants: dict[tuple[Grant, ...], Policy] = {}
        self._asking = asyncio.Lock()  # a background process may want a host while a call is being asked about

    @property
    def policy(self) -> Policy:
        """The policy in force, with what the log says was granted for the session."""
        grants = self._log.position.grants
        if grants not in self._with_grants:
            self._with_grants[grants] = reduce(
                lambda policy, each: policy.with_grant(each) or policy, grants, self._policy
            )
        return self._with_grants[grants]

    @property
    def can_ask(self) -> bool:
        """Whether anyone would see a question, and so whether a diff is worth making."""
        return self._approver is not None

    def enforce(self, policy: Policy) -> None:
        """Replaces the policy. The user's answers still hold, unless the organisation has locked allow rules."""
        self._policy = policy if policy.ceilings.lock_allow else policy.with_rules(self._granted)
        self._with_grants.clear()

    async def settle(self, decision: Decision, question: Question) -> ev.Decided:
        """Logs a decision, after putting `question` to the user if its verdict is to ask."""
        decided = as_event(self._log.position.step, decision, question)
        if decision.verdict == "ask":
            # A rule is shown, logged and stored as it is, so one that holds a secret is not offered.
            always = decision.always if all(self._log.mask(rule) == rule for rule in decision.always) else ()
            if self._policy.ceilings.lock_allow:
                always = ()
            decided = await self._ask(decided, replace(question, reason=decision.reason, always=always))
        self._log.emit(decided)
        return decided

    async def consents(self, question: Question) -> bool:
        """Asks about something that no rule covers, and that goes ahead if nobody is there to object."""
        decided = as_event(self._log.position.step, Decision("ask", question.reason), question)
        decided = await self._ask(decided, question)
        if decided.answer != "unavailable":
            self._log.emit(decided)
        return decided.answer != "no"

    async def _ask(self, decided: ev.Decided, question: Question) -> ev.Decided:
        answer = None
        if self._approver:
            mask = self._log.mask
            shown = replace(question, target=mask(question.target), diff=question.diff and mask(question.diff))
            async with self._asking:
                answer = await self._approver.approve(shown)
        if answer is None or isinstance(answer, Unanswered):
            why = answer.reason if answer else ""
            reason = f"it needs approval ({decided.reason}), and {why or 'there is no terminal to ask at'}"
            if len(question.always) == 1 and question.tool != "net" and _is_easy_to_type(question.always[0]):
                reason += f"; --allow {shlex.quote(question.always[0])} would permit it"
            elif self._policy.ceilings.lock_allow:
                reason += f"; under {self._policy.ceilings.lock}, only its own rules can allow it"
            return replace(decided, answer="unavailable", reason=reason, comment=why)
        if not answer.allowed:
            reason = f"the user said no: {answer.reason}" if answer.reason else "the user said no"
            return replace(decided, answer="no", reason=reason, comment=answer.reason)
        if answer.session and question.session:
            return replace(decided, answer="yes", granted=question.session)
        if not (answer.always and question.always):
            return replace(decided, answer="yes")
        rules = [parse_rule(text, "allow", "your saved approvals", [question.tool]) for text in question.always]
        self._granted += rules
        self._policy = self._policy.with_rules(rules)
        self._with_grants.clear()
        self._save(question.always)
        return replace(decided, answer="yes", saved=question.always)


def as_event(step: int, decision: Decision, question: Question) -> ev.Decided:
    """Returns the event for a decision on what `question` describes, before anyone is asked."""
    return ev.Decided(
        step=step,
        tool=question.tool,
        target=question.target,
        verdict=decision.verdict,
        reason=decision.reason,
        rule=decision.rule.text if decision.rule else None,
        call_id=question.call_id,
        agent=question.agent,
    )


def _is_easy_to_type(rule: str) -> bool:
    """Whether a rule fits on a line, and in one pair of a shell's single quotes."""
    return len(rule) <= _LONGEST_HINTED_RULE and rule.isprintable() and "'" not in rule
