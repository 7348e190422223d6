"""Gives every call a result after a turn was cut short, as providers demand. It only appends."""

from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog

NEVER_STARTED = "This call never started, because the turn was interrupted."
OUTCOME_UNKNOWN = (
    "This call was interrupted while it ran, so its outcome is unknown: it may have done all, part or none of its "
    "work. Check before you repeat it."
)


def answer_open_calls(log: SessionLog) -> None:
    """Logs a result for each call that has none, saying whether it had started."""
    history = log.history
    while history.unanswered:
        text = OUTCOME_UNKNOWN if history.running else NEVER_STARTED
        log.emit(ev.CallFinished(log.position.step, history.unanswered[0].id, text, is_error=True, interrupted=True))
