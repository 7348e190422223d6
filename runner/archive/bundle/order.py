"""The order in which a runner writes events, on which a replay relies."""

import re

from agent_box.runner.archive.bundle.layout import Damage
from agent_box.runner.log import events as ev
from agent_box.runner.log.subagent_log import SubagentEvent

_MAX_STEP = 10**9
_NAME = re.compile("[0-9a-z-]{1,64}")
_NEEDS: dict[str, tuple[str, ...]] = {
    "turn_started": ("run_started",),
    "git_set": ("workspace_opened",),
    "files_changed": ("workspace_opened",),
    "step_started": ("turn_started", "git_set", "header_set"),
    "command_started": ("turn_started", "git_set"),
    "call_started": ("model_replied",),
    "call_finished": ("model_replied",),
}


class Order:
    """Checks that a log's events come in an order that a runner could have written."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._steps = {0}
        self._step = 0
        self._open: dict[str | None, ev.StepStarted] = {}  # by agent: the request that has no outcome yet
        self._subagents: dict[str, str] = {}  # those at work, by the id of their call

    def take(self, event: ev.Event) -> None:
        """Takes the next event, and raises `Damage` if it is out of place."""
        for kind in _NEEDS.get(event.type, ()):
            if kind not in self._seen:
                raise Damage(f"{event.type} comes before any {kind}")
        if agent := ev.agent_of(event):
            self._check_subagents(event, agent)
        match event:
            case ev.SessionStarted():
                if event.format < 1 or not (_NAME.fullmatch(event.session) and _NAME.fullmatch(event.store)):
                    raise Damage("its format, session or store is malformed")
            case ev.WorkspaceOpened() if event.type in self._seen:
                raise Damage("the workspace is opened twice")
            case ev.StepStarted():
                self._start(event)
            case ev.ModelReplied() | ev.StepFailed() | ev.Compacted():
                self._end(event)
            case ev.CallStarted(agent=None, subagent=str(subagent)):
                if not re.fullmatch(rf"{self._step}\.[0-9]{{1,4}}", subagent):
                    raise Damage("its subagent's id is malformed")
                self._subagents[event.call_id] = subagent
            case ev.CallFinished(agent=None):
                self._subagents.pop(event.call_id, None)
            case ev.Undone():
                if event.to not in self._steps:
                    raise Damage("it goes back to a step that never started")
                self._subagents = {}
        if not 0 <= getattr(event, "step", 0) <= self._step:
            raise Damage("it belongs to a step that has not started")
        self._seen.add(event.type)

    def _check_subagents(self, event: ev.Event, agent: str) -> None:
        if agent not in self._subagents.values() or getattr(event, "step", self._step) != self._step:
            raise Damage("it comes from a subagent that is not at work")
        if not isinstance(event, SubagentEvent) or getattr(event, "subagent", None):
            raise Damage(f"a subagent logs no such {event.type}")

    def _start(self, event: ev.StepStarted) -> None:
        self._open[event.agent] = event
        if event.agent:
            return
        if not self._step < event.step <= _MAX_STEP:
            raise Damage(f"its step's number can't follow {self._step}")
        self._step = event.step
        self._subagents = {}
        self._steps.add(event.step)

    def _end(self, event: ev.ModelReplied | ev.StepFailed | ev.Compacted) -> None:
        started = self._open.pop(event.agent, None)
        if not started or started.step != event.step:
            raise Damage(f"{event.type} answers no request")
        if event.type == ("compacted" if started.purpose == "reply" else "model_replied"):
            raise Damage(f"{event.type} answers a request for a {started.purpose}")
