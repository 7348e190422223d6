"""The limits on one invocation: steps, tokens and cost between steps, and time at any moment."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator

from agent_box.policies.settings import Limits
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.totals import Totals
from agent_box.runner.util.text import plural

_SPENDING = (ev.StepStarted, ev.ModelReplied, ev.StepFailed, ev.Compacted)


class OutOfTime(Exception):
    """A time limit ended the turn. The message is a sentence for the user."""


class SharedBudget:
    """Tokens, cost, time and steps that several sessions draw on together. Its clock runs from when it is made."""

    def __init__(
        self, *, tokens: int | None, cost_usd: float | None, seconds: float | None, steps: int | None = None
    ) -> None:
        self._steps = steps
        self._tokens = tokens
        self._cost_usd = cost_usd
        self._totals = Totals()
        self.seconds = seconds or math.inf
        self._deadline = time.monotonic() + self.seconds

    @property
    def totals(self) -> Totals:
        """What the sessions have used so far."""
        return self._totals

    @property
    def seconds_left(self) -> float:
        """The time until its clock runs out."""
        return self._deadline - time.monotonic()

    def count(self, log: SessionLog, event: ev.Event | ev.Live) -> None:
        """Counts an event in the log of one of the sessions."""
        if isinstance(event, _SPENDING):
            self._totals = self._totals.after(event, log.guessed_tokens(event))

    def spent(self) -> ev.TurnFinished | None:
        """Returns the end of a turn if a limit has been reached."""
        if self.seconds_left <= 0:
            return _out_of_time(self.seconds)
        if self._steps and self._totals.steps >= self._steps:
            return _out_of_steps(self._steps)
        return _overspent(self._totals, Totals(), self._tokens, self._cost_usd)


class Budget:
    """What an invocation has used. It outlives a change of settings, so each check is given the limits in force."""

    def __init__(self, log: SessionLog, shared: SharedBudget | None = None) -> None:
        self._log = log
        self._shared = shared
        self._before = log.totals  # what does not count
        self._steps_before = log.totals.steps
        self._seconds = 0.0

    def restart(self) -> None:
        """Counts from here on, as after a replay's recorded steps."""
        self._before = self._log.totals
        self._seconds = 0.0
        self.renew_steps()

    def renew_steps(self) -> None:
        """Counts steps from here on."""
        self._steps_before = self._log.totals.steps

    def spent(self, limits: Limits) -> ev.TurnFinished | None:
        """Returns the end of a turn if a limit on steps, tokens or cost has been reached."""
        totals = self._log.totals
        if totals.steps - self._steps_before >= limits.steps:
            return _out_of_steps(limits.steps)
        if own := _overspent(totals, self._before, limits.tokens, limits.cost_usd):
            return own
        return self._shared.spent() if self._shared else None

    @contextlib.asynccontextmanager
    async def clock(self, limits: Limits) -> AsyncIterator[None]:
        """Times the block, and raises `OutOfTime` at the limit. Outside it, as between turns, no time counts."""
        loop = asyncio.get_running_loop()
        started = loop.time()
        allowed = limits.seconds or math.inf
        left = allowed - self._seconds
        if self._shared and self._shared.seconds_left < left:
            allowed = self._shared.seconds
            left = self._shared.seconds_left
        timeout = asyncio.timeout(left if math.isfinite(left) else None)
        try:
            async with timeout:
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            raise OutOfTime(_out_of_time(allowed).error) from None
        finally:
            self._seconds += loop.time() - started


def _overspent(now: Totals, before: Totals, tokens: int | None, cost_usd: float | None) -> ev.TurnFinished | None:
    if tokens and now.budget_tokens - before.budget_tokens >= tokens:
        return _reached(plural(tokens, "token"), "--token-budget")
    if cost_usd and (now.cost_usd or 0) - (before.cost_usd or 0) >= cost_usd:
        return _reached(f"${cost_usd:g}", "--cost-budget")
    return None


def _out_of_steps(steps: int) -> ev.TurnFinished:
    return _reached(plural(steps, "step"), "--max-steps")


def _out_of_time(seconds: float) -> ev.TurnFinished:
    return _reached(f"{seconds:g} s", "--time-budget")


def _reached(limit: str, flag: str) -> ev.TurnFinished:
    return ev.TurnFinished("limit", f"The limit of {limit} was reached; raise it with {flag}.")
