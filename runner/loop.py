"""A turn: ask the model, run its calls, stop."""

from collections.abc import Callable

from agent_box.runner.gate import Gate
from agent_box.runner.guard import progress
from agent_box.runner.guard.budget import Budget
from agent_box.runner.prompt.facts import tell
from agent_box.runner.session import events as ev
from agent_box.runner.session.record import Record
from agent_box.runner.steps import Steps
from agent_box.runner.tools.bounds import StepBudget


async def run_turn(
    record: Record, steps: Steps, gate: Gate, budget: Budget, brief: Callable[[], None]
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
        match watch.note(reply.calls, results, record.trees.step_changes):
            case "warn":
                tell(record, progress.WARNING)
                record.emit(ev.Notice("The agent is repeating itself, and has been warned."))
            case "stop":
                return ev.TurnFinished("loop", "The agent kept repeating the same calls with the same results.")
    return spent
