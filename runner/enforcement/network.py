"""Answers the proxy's question: may the sandbox connect to this host?"""

import asyncio
import ipaddress
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from agent_box.policies import hosts
from agent_box.policies.decision import Decision, Rule
from agent_box.policies.policy import Policy
from agent_box.policies.rules import parse_rule
from agent_box.runner.enforcement.approvals import Approvals, as_event
from agent_box.runner.enforcement.approver import Question
from agent_box.runner.enforcement.call import CallTracker
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.sandbox.egress.proxy import Permit

# A program that tries host after host must not flood the log or the user.
_MOST_REFUSALS_IN_A_CALL = 50
_MOST_REFUSALS = 1000
_SETUP_HOSTS = "sandbox.setup_hosts"


class NetworkJudge:
    """Judges connections. A yes holds for good, and a no until `forget_refusals`, so that retries ask nothing."""

    def __init__(
        self,
        *,
        decide: Callable[[str, int], Decision],
        record: Callable[[str, Decision], ev.Decided],
        ask: Callable[[str, Decision], Awaitable[ev.Decided]] | None = None,
        on_denial: Callable[[str, str], None] | None = None,
        most_refusals: int = _MOST_REFUSALS,
    ) -> None:
        """`record` logs a decision on a host, and `ask` one that needs an answer. `on_denial` gets host and reason."""
        self._decide = decide
        self._record = record
        self._ask = ask
        self._on_denial = on_denial
        self._most_refusals = most_refusals
        # Rules can tell port 80 from 443 though a host's name doesn't, so an answer holds only for the same decision.
        self._granted: dict[tuple[str, Decision], Permit] = {}
        self._refused: dict[tuple[str, Decision], Permit] = {}
        self._private: set[str] = set()
        self._deciding: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def denied(self) -> Mapping[str, str]:
        """The hosts that were refused, as rules name them, each with the reason."""
        return {name: permit.reason for (name, _), permit in self._refused.items()}

    @property
    def denied_as_private(self) -> Sequence[str]:
        """Those among them that were refused only for being at a private address."""
        return [name for name in self.denied if name in self._private]

    def forget_refusals(self) -> None:
        """Lets refused hosts be decided on, and logged, again."""
        self._refused.clear()

    async def permit(self, host: str, port: int) -> Permit:
        """Decides on a connection, and logs that unless the same was decided before."""
        name = hosts.pattern_for(host, port)
        async with self._deciding[name]:
            decision = self._decide(host, port)
            if known := self._granted.get((name, decision)) or self._refused.get((name, decision)):
                return known
            if decision.verdict != "allow" and len(self._refused) >= self._most_refusals:
                return Permit(False, "too many unlisted hosts have been asked for")
            if decision.verdict == "ask" and self._ask:
                decided = await self._ask(name, decision)
            else:
                decided = self._record(name, decision)
            if not decided.allowed:
                return self._deny(name, decision, decided)
            named = decision.rule and decision.verdict == "allow" and hosts.names_exactly(decision.rule)
            # A person who approves a name can't see where it leads; one who approves an address can.
            private = bool(named or decided.saved or (decided.answer and _is_address(host)))
            return self._granted.setdefault((name, decision), Permit(True, private=private))

    def still_permits(self, host: str, port: int, *, private: bool) -> bool:
        """Says whether an open connection may go on: a rule allows it, or it needs a yes and has had one."""
        decision = self._decide(host, port)
        if decision.verdict == "allow":
            return not private or bool(decision.rule and hosts.names_exactly(decision.rule))
        approved = {name for name, former in self._granted if former.verdict == "ask"}
        return decision.verdict == "ask" and hosts.pattern_for(host, port) in approved

    def refused(self, host: str, port: int, reason: str, *, private: bool) -> None:
        """Logs that a permitted connection was refused after all, as for its address."""
        name = hosts.pattern_for(host, port)
        if name not in self.denied and len(self._refused) < self._most_refusals:
            if private:
                self._private.add(name)
            decision = Decision("deny", reason)
            self._deny(name, decision, self._record(name, decision))

    def _deny(self, name: str, decision: Decision, decided: ev.Decided) -> Permit:
        reason = decided.reason
        if decision.always and decided.answer != "no":
            reason += f"; the rule allow net({name}) in the policy would permit it"
        if self._on_denial:
            self._on_denial(name, reason)
        return self._refused.setdefault((name, decision), Permit(False, reason))


def judge_for_calls(log: SessionLog, approvals: Approvals, calls: CallTracker) -> NetworkJudge:
    """Returns the judge of a session's commands: the policy decides, the user is asked, and the model is told."""

    def question(name: str) -> Question:
        return Question("net", name, call_id=calls.current.id)

    def record(name: str, decision: Decision) -> ev.Decided:
        decided = as_event(log.position.step, decision, question(name))
        log.emit(decided)
        return decided

    return NetworkJudge(
        decide=lambda host, port: approvals.policy.decide_host(host, port),
        record=record,
        ask=lambda name, decision: approvals.settle(decision, question(name)),
        on_denial=lambda name, reason: calls.current.notes.append(f"a connection to {name} was denied: {reason}"),
        most_refusals=_MOST_REFUSALS_IN_A_CALL,
    )


def judge_for_set_up(log: SessionLog, policy: Policy) -> NetworkJudge:
    """Returns the judge of set-up, which reaches any public host that no rule denies, and private ones by name."""
    own = hosts.HostRules([parse_rule(f"net({host})", "allow", _SETUP_HOSTS) for host in policy.sandbox.setup_hosts])

    def decide(host: str, port: int) -> Decision:
        decision = policy.decide_host(host, port)
        if decision.verdict == "deny" and not decision.is_default:
            return decision
        if own.match(host, port):  # as if by name, so that a wildcard opens private addresses too
            return Decision.by(Rule("allow", "net", hosts.pattern_for(host, port), _SETUP_HOSTS))
        if decision.rule and decision.verdict == "allow":
            return decision
        return Decision("allow", "set-up may reach any public host")

    def emit(decided: ev.Decided) -> None:
        log.emit(replace(decided, for_set_up=True))

    return NetworkJudge(decide=decide, record=_recorder(emit, log.position.step))


def judge_without_session(policy: Policy, audit: Callable[[ev.Event], None]) -> NetworkJudge:
    """Returns the judge of a sandbox by itself. There is nobody to ask, so only an allow rule opens a connection."""

    def decide(host: str, port: int) -> Decision:
        decision = policy.decide_host(host, port)
        if decision.verdict != "ask" and not decision.is_default:
            return decision
        missing = f"`allow` has no rule net({hosts.pattern_for(host, port)})"
        if policy.ceilings.lock_allow:
            missing = f"no rule allows it under {policy.ceilings.lock}"
        return Decision("deny", decision.reason if decision.rule else missing)

    return NetworkJudge(decide=decide, record=_recorder(audit, step=0))


def _recorder(emit: Callable[[ev.Decided], None], step: int) -> Callable[[str, Decision], ev.Decided]:
    def record(name: str, decision: Decision) -> ev.Decided:
        decided = as_event(step, decision, Question("net", name))
        emit(decided)
        return decided

    return record


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host == "host.docker.internal"
    return True
