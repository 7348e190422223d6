"""What a resume needs to know of a session's past."""

from dataclasses import replace

from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.errors import UsageError


def for_a_fork(run: ev.RunStarted | None) -> ev.RunStarted | None:
    """Returns an origin's settings as a fork takes them over: its branch and message are not the fork's."""
    return run and replace(run, settings=run.settings | {"branch": None, "message": None})


def require_unfinished_turn(log: SessionLog) -> None:
    """Raises `UsageError` unless there is a turn to go on with, without a prompt."""
    history = log.history
    if log.position.in_task:
        raise UsageError(
            f"Session {log.session} stopped inside a task, whose checks and later steps a resume would skip; "
            "run the task again, or give a prompt."
        )
    if not history.requests or (history.answered and log.position.turn_completed):
        raise UsageError(f"Session {log.session} has nothing left to answer; give a prompt.")
