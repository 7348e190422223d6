"""A subagent's part of the session's log."""

from dataclasses import replace

from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog

# The events that a subagent can log.
SubagentEvent = (
    ev.HeaderSet
    | ev.MessageAdded
    | ev.StepStarted
    | ev.ModelReplied
    | ev.StepFailed
    | ev.Compacted
    | ev.Decided
    | ev.CallStarted
    | ev.CallFinished
    | ev.Notice
)


class SubagentLog:
    """Stands in for the session's log in a subagent's loop. It has that one's history, and puts its id on events."""

    def __init__(self, log: SessionLog, agent: str) -> None:
        """The call that starts the subagent must be running."""
        self._log = log
        self.agent = agent
        self.history = log.history.subagents[agent]
        self.position = log.position
        self.trees = log.trees
        self.store = log.store
        self.mask = log.mask
        self.notify_once = log.notify_once  # which is about the model, whoever asks it

    def emit(self, event: SubagentEvent) -> None:
        """Logs an event as the subagent's."""
        self._log.emit(replace(event, agent=self.agent))

    def show(self, event: ev.Streaming | ev.Waiting) -> None:
        """Tells the subscribers of an event of the subagent's, without logging it."""
        self._log.show(replace(event, agent=self.agent))


AgentLog = SessionLog | SubagentLog
