"""The limits on one invocation: steps, tokens and cost between steps, and time at any moment."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator

from agent_box.policies.settings import Limits
from agent_box.runner.log import events as ev
from agent_box.runner.log.totals import Totals
from agent_box.runner.util.text import plural


class OutOfTime(Exception):
    pass


class Budget:
    def __init__(self, limits: Limits, totals: Totals) -> None:
        self._limits, self._totals = limits, totals
        self._seconds = 0.0
        self._shared: Budget | None = None
        self._deadline = math.inf, 0.0  # a shared one, and the time that it allowed
        self._before = totals.steps, totals.budget_tokens, totals.cost_usd or 0  # such as a replay's recorded steps

    def share(self, other: "Budget", seconds: float | None, since: float) -> None:
        """Also stops when `other` is spent, or `seconds` after the monotonic time `since`."""
        self._shared, self._deadline = other, (since + (seconds or math.inf), seconds or 0)

    def renew_steps(self) -> None:
        self._before = self._totals.steps, *self._before[1:]

    def spent(self) -> ev.TurnFinished | None:
        limits, totals = self._limits, self._totals
        steps, tokens, cost = self._before
        if totals.steps - steps >= limits.steps:
            return _reached(plural(limits.steps, "step"), "--max-steps")
        if limits.tokens and totals.budget_tokens - tokens >= limits.tokens:
            return _reached(plural(limits.tokens, "token"), "--token-budget")
        if limits.cost_usd and (totals.cost_usd or 0) - cost >= limits.cost_usd:
            return _reached(f"${limits.cost_usd:g}", "--cost-budget")
        return self._shared.spent() if self._shared else None

    @contextlib.asynccontextmanager
    async def clock(self) -> AsyncIterator[None]:
        """Raises `OutOfTime`. The clock stands still outside this, as while a conversation waits for its user."""
        started = time.monotonic()
        own = self._limits.seconds or math.inf
        ends, allowed = min(self._deadline, (started + own - self._seconds, own))
        timeout = asyncio.timeout(ends - started if math.isfinite(ends) else None)
        try:
            async with timeout:
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            raise OutOfTime(out_of_time(allowed).error) from None
        finally:
            self._seconds += time.monotonic() - started


def out_of_time(seconds: float) -> ev.TurnFinished:
    return _reached(f"{seconds:g} s", "--time-budget")


def _reached(limit: str, flag: str) -> ev.TurnFinished:
    return ev.TurnFinished("limit", f"The limit of {limit} was reached; raise it with {flag}.")
