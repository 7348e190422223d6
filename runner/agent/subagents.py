"""Subagents: the same loop, on a history of its own and with only the tools that read."""

import asyncio
from collections.abc import Callable
from functools import cached_property, partial

from agent_box.runner.agent.calls import RunCall
from agent_box.runner.agent.loop import run_turn
from agent_box.runner.agent.steps import Steps
from agent_box.runner.log import events as ev
from agent_box.runner.log.context import tell
from agent_box.runner.log.history import History
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.subagent_log import SubagentLog
from agent_box.runner.tools.definition import Outcome
from agent_box.runner.tools.reading import SUBAGENTS_AT_ONCE, SUBAGENTS_IN_A_REPLY

MAX_STEPS = 50  # of one subagent, so that it can't use up the steps of all the others
_LAST_STEPS = 3
_WRAP_UP = "You are out of steps. Give your report now, with what you have found and what you did not get to."
_TOO_MANY = f"Nothing was run: one reply can start {SUBAGENTS_IN_A_REPLY} subagents. Send this call again."


class Subagents:
    """Runs the subagents of one turn."""

    def __init__(
        self,
        log: SessionLog,
        steps: Steps,
        *,
        header: Callable[[], ev.HeaderSet],
        run_call: RunCall,
        spent: Callable[[], ev.TurnFinished | None],
    ) -> None:
        """`steps`, `run_call` and `spent` are the parent's. `header` makes a subagent's."""
        self._log = log
        self._steps = steps
        self._make_header = header
        self._run_call = run_call
        self._spent = spent
        self._places = asyncio.Semaphore(SUBAGENTS_AT_ONCE)

    async def run(self, agent: str, prompt: str) -> Outcome:
        """Lets a subagent work until it has answered. If it fails, the outcome says why."""
        siblings = [call.subagent for call in self._log.history.step_calls if call.subagent]
        if siblings.index(agent) >= SUBAGENTS_IN_A_REPLY:
            return Outcome(_TOO_MANY, is_error=True)
        log = SubagentLog(self._log, agent)
        async with self._places:
            log.emit(self._header)
            log.emit(ev.MessageAdded(prompt, "parent"))
            end = await run_turn(
                log,
                self._steps.for_subagent(log),
                run_call=self._run_call,
                spent=partial(self._limit, log.history),
                brief=partial(_brief, log),
            )
        return report_of(log.history) or Outcome(f"The subagent stopped without a report.\n{end.error}", is_error=True)

    @cached_property
    def _header(self) -> ev.HeaderSet:
        return self._make_header()

    def _limit(self, history: History) -> ev.TurnFinished | None:
        if history.steps >= MAX_STEPS:
            return ev.TurnFinished("limit", f"It took the {MAX_STEPS} steps that one may have; ask for less at a time.")
        return self._spent()


def report_of(history: History) -> Outcome | None:
    """Returns a subagent's answer as the outcome of its call; None if it has given none."""
    return None if history.report is None else Outcome(history.report)


def _brief(log: SubagentLog) -> None:
    if log.history.steps == MAX_STEPS - _LAST_STEPS:
        tell(log, _WRAP_UP)
