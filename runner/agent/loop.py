"""A turn: ask the model, run its calls, stop."""

from collections.abc import Callable

from agent_box.runner.agent import progress
from agent_box.runner.agent.calls import RunCall, RunSubagent, run_calls
from agent_box.runner.agent.steps import Steps
from agent_box.runner.log import events as ev
from agent_box.runner.log.context import tell
from agent_box.runner.log.subagent_log import AgentLog
from agent_box.runner.model.types import ModelError


async def run_turn(
    log: AgentLog,
    steps: Steps,
    *,
    run_call: RunCall,
    spent: Callable[[], ev.TurnFinished | None],
    brief: Callable[[], None],
    has_queued: Callable[[], bool] = lambda: False,
    run_subagent: RunSubagent | None = None,
) -> ev.TurnFinished:
    """Asks the model and runs its calls until it answers without any, or something stops it.

    Before each step, `spent` says whether a limit ends the turn, and `brief` tells the model what has changed.
    While `has_queued` says that a message of the user's waits for that, an answer does not end the turn.
    """
    watch = progress.Progress()
    steps.start_turn()
    while not (limit := spent()):
        if await steps.wait_to_retry():
            continue  # since other agents may have used up the budget meanwhile
        brief()
        try:
            reply = await steps.next()
        except ModelError as error:
            return ev.TurnFinished("model_error", str(error))
        if reply is None:
            continue
        if not reply.calls:
            if has_queued():
                continue
            return ev.COMPLETED
        results = await run_calls(log, reply.calls, steps.window, run_call, run_subagent)
        if any(result.details.waited for result in results):  # for a job, so the same calls may give other results
            watch = progress.Progress()
            continue
        match watch.note(reply.calls, [result.text for result in results], log.trees.step_changes):
            case "warn":
                tell(log, progress.WARNING)
                log.emit(ev.Notice("The agent is repeating itself, and has been warned."))
            case "stop":
                return ev.TurnFinished("loop", "The agent kept repeating the same calls with the same results.")
    return limit
