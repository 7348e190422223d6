"""A turn: ask the model, run its calls, stop."""

from collections.abc import Awaitable, Callable

from agent_box.runner.agent import progress
from agent_box.runner.agent.steps import Steps
from agent_box.runner.log import events as ev
from agent_box.runner.log.context import tell
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.types import ModelError, ToolCall
from agent_box.runner.tools.bounds import ResultRoom

# Takes a call, its number within the step, and the bytes that its result may have.
RunCall = Callable[[ToolCall, int, int], Awaitable[ev.CallFinished]]


async def run_turn(
    log: SessionLog,
    steps: Steps,
    *,
    run_call: RunCall,
    spent: Callable[[], ev.TurnFinished | None],
    brief: Callable[[], None],
    has_mail: Callable[[], bool] = lambda: False,
) -> ev.TurnFinished:
    """Asks the model and runs its calls until it answers without any, or something stops it.

    Before each step, `spent` says whether a limit ends the turn, and `brief` tells the model what has changed.
    While `has_mail` says that a message of the user's waits for that, an answer does not end the turn.
    """
    watch = progress.Progress()
    steps.start_turn()
    while not (limit := spent()):
        brief()
        try:
            reply = await steps.next()
        except ModelError as error:
            return ev.TurnFinished("model_error", str(error))
        if reply is None:
            continue
        if not reply.calls:
            if has_mail():
                continue
            return ev.COMPLETED
        room = ResultRoom(steps.window, len(reply.calls))
        results = []
        waited = False
        for number, call in enumerate(reply.calls, 1):
            result = await run_call(call, number, room.next())
            log.emit(result)
            room.spend(result.text)
            results.append(result.text)
            waited |= result.details.waited
        if waited:  # for a job, so the same calls may well give other results later
            watch = progress.Progress()
            continue
        match watch.note(reply.calls, results, log.trees.step_changes):
            case "warn":
                tell(log, progress.WARNING)
                log.emit(ev.Notice("The agent is repeating itself, and has been warned."))
            case "stop":
                return ev.TurnFinished("loop", "The agent kept repeating the same calls with the same results.")
    return limit
