"""Gives every call a result after a turn was cut short, as providers demand. It only appends."""

from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import Record

NEVER_STARTED = "This call never started, because the turn was interrupted."
OUTCOME_UNKNOWN = (
    "This call was interrupted while it ran, so its outcome is unknown: it may have done all, part or none of its "
    "work. Check before you repeat it."
)


def answer_open_calls(record: Record) -> None:
    history = record.history
    while history.unanswered:
        text = OUTCOME_UNKNOWN if history.running else NEVER_STARTED
        record.emit(ev.CallFinished(history.step, history.unanswered[0].id, text, is_error=True, interrupted=True))
