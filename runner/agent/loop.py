"""A turn: ask the model, run its calls, stop."""

from collections.abc import Callable
from typing import Protocol

from agent_box.runner.agent import progress
from agent_box.runner.agent.prompt.facts import tell
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.types import AssistantMessage, ToolCall
from agent_box.runner.tools.bounds import StepBudget


class Replies(Protocol):
    """`Steps`, or a replay."""

    @property
    def window(self) -> int: ...
    def start_turn(self) -> None: ...
    async def next(self) -> AssistantMessage | None: ...


class Calls(Protocol):
    """`Gate`, or a replay."""

    async def handle(self, call: ToolCall, number: int, budget: int) -> str: ...


class Limit(Protocol):
    """`Budget`, or a replay."""

    def spent(self) -> ev.TurnFinished | None: ...


async def run_turn(
    log: SessionLog, steps: Replies, gate: Calls, budget: Limit, brief: Callable[[], None]
) -> ev.TurnFinished:
    """`brief` tells the model whatever has changed around it."""
    watch = progress.Progress()
    steps.start_turn()
    while not (spent := budget.spent()):
        brief()
        reply = await steps.next()
        if reply is None:
            continue
        if not reply.calls:
            return ev.TurnFinished("completed")
        room, results = StepBudget(steps.window, len(reply.calls)), []
        for number, call in enumerate(reply.calls, 1):
            results.append(await gate.handle(call, number, room.next()))
            room.spend(results[-1])
        match watch.note(reply.calls, results, log.trees.step_changes):
            case "warn":
                tell(log, progress.WARNING)
                log.emit(ev.Notice("The agent is repeating itself, and has been warned."))
            case "stop":
                return ev.TurnFinished("loop", "The agent kept repeating the same calls with the same results.")
    return spent
