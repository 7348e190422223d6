"""Answers the proxy's question: may the sandbox connect to this host?"""

import asyncio
import ipaddress
from collections import defaultdict

from agent_box.policies import hosts
from agent_box.runner.enforcement.approvals import Approvals
from agent_box.runner.enforcement.approver import Question
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.sandbox.egress.proxy import Permit

_MOST_REFUSALS = 50  # logged for one call; a program that tries host after host must not flood the log or the user


class NetworkJudge:
    """A yes holds for the session. A no holds for the call, so that a program's retries ask nothing."""

    def __init__(self, log: SessionLog, approvals: Approvals) -> None:
        self._log, self._approvals = log, approvals
        self.notes: list[str] = []  # for the model, with the next result
        self._granted: dict[str, Permit] = {}
        self._refused: dict[str, Permit] = {}
        self._reported: set[str] = set()
        self._deciding: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def next_call(self) -> None:
        self._refused.clear()
        self._reported.clear()

    async def permit(self, host: str, port: int) -> Permit:
        name = hosts.pattern_for(host, port)
        async with self._deciding[name]:
            # Rules can tell port 80 from 443 though `name` doesn't, so a remembered answer never outranks one.
            decision = self._approvals.policy.decide_host(host, port)
            key = f"{name} {decision.reason}"
            if known := self._granted.get(key) or self._refused.get(key):
                return known
            if decision.verdict != "allow" and len(self._refused) >= _MOST_REFUSALS:
                return Permit(False, "this call has asked for too many unlisted hosts")
            decided = await self._approvals.settle(decision, Question("net", name))
            if not decided.allowed:
                fix = (
                    ""
                    if decision.rule or decided.answer == "no"
                    else f"; the rule allow net({name}) in the policy would permit it"
                )
                self.notes.append(f"a connection to {name} was denied: {decided.reason}{fix}")
                return self._refused.setdefault(key, Permit(False, decided.reason + fix))
            named = decision.rule and decision.verdict == "allow" and hosts.names_exactly(decision.rule)
            # A person who approves a name can't see where it leads; one who approves an address can.
            private = bool(named or decided.saved or (decided.answer and _is_address(host)))
            return self._granted.setdefault(key, Permit(True, private=private))

    def refused(self, host: str, port: int, reason: str) -> None:
        name = hosts.pattern_for(host, port)
        if name not in self._reported and len(self._reported) < _MOST_REFUSALS:
            self._reported.add(name)
            self._log.emit(ev.Decided(self._log.history.step, "net", name, "deny", reason))
            self.notes.append(f"a connection to {name} was denied: {reason}")


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host == "host.docker.internal"
    return True
