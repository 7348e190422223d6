"""A turn: ask the model, run its calls, stop."""

from agent_box.runner.gate import Gate
from agent_box.runner.model.types import Model
from agent_box.runner.phrases import count
from agent_box.runner.session import events as ev
from agent_box.runner.session.record import Record
from agent_box.runner.steps import ask
from agent_box.runner.tools.bounds import StepBudget


async def run_turn(record: Record, model: Model, gate: Gate, max_steps: int) -> ev.TurnFinished:
    while record.tally.steps < max_steps:
        reply = await ask(record, model)
        if not reply.calls:
            return ev.TurnFinished("completed")
        budget = StepBudget(model.info.context_window, len(reply.calls))
        for number, call in enumerate(reply.calls, 1):
            budget.spend(await gate.handle(call, number, budget.next()))
    return ev.TurnFinished("limit", f"The limit of {count(max_steps, 'step')} was reached; raise it with --max-steps.")
