"""Runs a reply's calls: those that only read together, any other by itself. Results are logged in order."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agent_box.runner.log import events as ev
from agent_box.runner.log.repair import answer_interrupted
from agent_box.runner.log.subagent_log import AgentLog, SubagentLog
from agent_box.runner.model.types import ToolCall
from agent_box.runner.tools.bounds import ResultRoom
from agent_box.runner.tools.reading import CONCURRENT_TOOLS
from agent_box.runner.util.aio import uninterrupted

if TYPE_CHECKING:  # it brings in pydantic
    from agent_box.runner.tools.definition import Outcome

RunSubagent = Callable[[str, str], Awaitable["Outcome"]]  # takes its id and its prompt


@dataclass(frozen=True)
class PlannedCall:
    """A call of the model's, with what it needs to run."""

    request: ToolCall
    number: int  # within its reply, from 1
    room: int  # the bytes that its result may have
    agent: str | None = None  # the subagent that makes it
    run_subagent: RunSubagent | None = None
    recorded: ev.CallFinished | None = None  # in a replay, how it ended then


RunCall = Callable[[PlannedCall], Awaitable[ev.CallFinished]]


async def run_calls(
    log: AgentLog, calls: Sequence[ToolCall], window: int, run_call: RunCall, run_subagent: RunSubagent | None
) -> list[ev.CallFinished]:
    """Runs the calls, and logs and returns their results, which are sized for a `window` of tokens."""
    agent = log.agent if isinstance(log, SubagentLog) else None
    room = ResultRoom(window, len(calls))
    results: list[ev.CallFinished] = []
    for batch in _batches(calls):
        numbered = enumerate(batch, len(results) + 1)
        planned = [PlannedCall(call, number, room.next(), agent, run_subagent) for number, call in numbered]
        if len(planned) == 1:  # as in most steps, which are spared a task
            finished = [await run_call(planned[0])]
            log.emit(finished[0])
        else:
            finished = await _run_together(log, planned, run_call)
        for result in finished:
            room.spend(result.text)
        results += finished
    return results


def _batches(calls: Sequence[ToolCall]) -> Iterator[Sequence[ToolCall]]:
    start = 0
    for end in range(1, len(calls)):
        if not (calls[end - 1].name in CONCURRENT_TOOLS and calls[end].name in CONCURRENT_TOOLS):
            yield calls[start:end]
            start = end
    yield calls[start:]


async def _run_together(log: AgentLog, batch: Sequence[PlannedCall], run_call: RunCall) -> list[ev.CallFinished]:
    """Starts the calls in order. If one raises, or the turn is cancelled, none outlives this."""
    tasks = [asyncio.ensure_future(run_call(planned)) for planned in batch]
    results = []
    try:
        for task in tasks:
            results.append(await task)
            log.emit(results[-1])
    finally:
        if unlogged := tasks[len(results) :]:
            for task in unlogged:
                task.cancel()
            await uninterrupted(_keep_finished(log, batch[len(results) :], unlogged))
    return results


async def _keep_finished(
    log: AgentLog, batch: Sequence[PlannedCall], tasks: Sequence[asyncio.Future[ev.CallFinished]]
) -> None:
    """Waits for calls that were cut short, and logs the results that were only waiting for an earlier one."""
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    while outcomes and isinstance(outcomes[-1], BaseException):
        outcomes.pop()
    for planned, outcome in zip(batch, outcomes, strict=False):
        if isinstance(outcome, ev.CallFinished):
            log.emit(outcome)
        elif planned.request in log.history.unanswered:
            answer_interrupted(log, planned.request.id)
