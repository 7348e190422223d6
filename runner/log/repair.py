"""Gives every call a result after a turn was cut short, as providers demand. It only appends."""

from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.subagent_log import AgentLog, SubagentLog

NEVER_STARTED = "This call never started, because the turn was interrupted."
OUTCOME_UNKNOWN = (
    "This call was interrupted while it ran, so its outcome is unknown: it may have done all, part or none of its "
    "work. Check before you repeat it."
)
SUBAGENT_STOPPED = "This subagent was stopped, because the turn was interrupted. It has changed nothing."


def answer_open_calls(log: AgentLog) -> None:
    """Logs a result for each call that has none."""
    while log.history.unanswered:
        answer_interrupted(log, log.history.unanswered[0].id)


def answer_interrupted(log: AgentLog, call_id: str) -> None:
    """Logs a result that says whether a call had started, after those that its subagent is owed.

    A subagent that had finished, and only waited for an earlier call, gives its report.
    """
    started = next((each for each in log.history.step_calls if each.call_id == call_id), None)
    text = OUTCOME_UNKNOWN if started else NEVER_STARTED
    is_error = True
    subagent = started.subagent if started else None
    if subagent and subagent in log.history.subagents and isinstance(log, SessionLog):
        answer_open_calls(SubagentLog(log, subagent))
        report = log.history.subagents[subagent].report
        is_error = report is None
        text = SUBAGENT_STOPPED if report is None else report
    log.emit(ev.CallFinished(log.position.step, call_id, text, is_error=is_error, interrupted=True))
