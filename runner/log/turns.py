"""Groups a log's events into turns, steps and calls, for the transcript, the report and replays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from agent_box.runner.log import events as ev
from agent_box.runner.log.timeline import Timeline
from agent_box.runner.workspace.tree import Change

T = TypeVar("T")
StepOutcome = ev.ModelReplied | ev.StepFailed | ev.Compacted
_ENDS_AN_ITEM = (ev.RunStarted, ev.MessageAdded, ev.Applied, ev.Branched, ev.Undone, ev.TurnFinished)


@dataclass
class Group:
    """Events that belong together, such as those of one call."""

    events: list[ev.Event] = field(default_factory=list)

    @property
    def changes(self) -> list[Change]:
        """The changes that the agent or a task made to files."""
        return [c for event in self.every(ev.FilesChanged) if event.who in ("agent", "task") for c in event.changes]

    def every(self, kind: type[T]) -> list[T]:
        """Returns the events of one type."""
        return [event for event in self.events if isinstance(event, kind)]

    def of_agent(self, agent: str | None) -> "Group":
        """Returns the events of one subagent, or with None those of the session's own agent."""
        return Group([event for event in self.events if ev.agent_of(event) == agent])

    def one(self, kind: type[T]) -> T | None:
        """Returns the first event of a type, if there is any."""
        return next((event for event in self.events if isinstance(event, kind)), None)


@dataclass(kw_only=True)
class Item(Group):
    """A step, a check or task's command, or any other event by itself. Its first event says which.

    A step also holds the events of the subagents that it started.
    """

    start: float
    end: float
    undone: bool

    @property
    def step(self) -> int | None:
        """The step's number, if this is a step."""
        first = self.events[0]
        return first.step if isinstance(first, ev.StepStarted) else None

    @property
    def outcome(self) -> StepOutcome | None:
        """What became of a step's request. None if the runner died during it."""
        return next((event for event in self.events if isinstance(event, StepOutcome)), None)

    @property
    def outside_calls(self) -> Group:
        """The events of the session's own agent that are part of no call."""
        return Group([event for event in self.of_agent(None).events if call_id_of(event) is None])


@dataclass(kw_only=True)
class LoggedTurn:
    """One turn, with whatever was logged before the next began."""

    number: int  # 0 for what comes before the first
    start: float
    end: float
    title: str = ""
    run: ev.RunStarted | None = None  # the settings that it ran under
    resumed: bool = False  # whether it is the first of its invocation
    undone: bool = False
    ending: ev.TurnFinished | None = None  # None if it is still running, or its runner was killed
    items: list[Item] = field(default_factory=list)


def call_id_of(event: ev.Event | ev.Live) -> str | None:
    """Returns the id of the call or command that an event is part of."""
    return getattr(event, "call_id", None)


def group_turns(events: Sequence[ev.Event], times: Sequence[float] | None = None) -> list[LoggedTurn]:
    """Returns turn 0, then each turn. Every event but `TurnStarted` is in exactly one item."""
    live = {id(event) for event in Timeline(events).live()}
    times = times or [0.0] * len(events)
    grouping = _Grouping(times[0] if times else 0)
    for when, event in zip(times, events, strict=True):
        grouping.take(event, when, undone=id(event) not in live and not isinstance(event, ev.Undone))
    return grouping.turns


class _Grouping:
    """Builds the turns, an event at a time."""

    def __init__(self, start: float) -> None:
        self.turns = [LoggedTurn(number=0, start=start, end=start)]
        self._run: ev.RunStarted | None = None
        self._resumed = False
        self._open: Item | None = None  # the step or command that is under way
        self._step: Item | None = None  # the latest step, which a result logged after a crash still belongs to
        self._command: Item | None = None

    def take(self, event: ev.Event, when: float, *, undone: bool) -> None:
        if isinstance(event, ev.TurnStarted):
            number = len(self.turns)
            self.turns.append(
                LoggedTurn(
                    number=number,
                    start=when,
                    end=when,
                    title=event.title,
                    run=self._run,
                    resumed=self._resumed,
                    undone=undone,
                )
            )
            self._open = None
            self._resumed = False
        elif owner := self._owner(event):
            owner.events.append(event)
            if owner is self._open:
                owner.end = self.turns[-1].end = when
        else:
            self._add(Item([event], start=when, end=when, undone=undone))

    def _owner(self, event: ev.Event) -> Item | None:
        """Returns the step or command that an event is part of."""
        if ev.agent_of(event):
            return self._step
        if isinstance(event, ev.CommandStarted):
            return None
        if isinstance(event, ev.CommandFinished):
            return self._command
        if isinstance(event, StepOutcome | ev.CallStarted | ev.CallFinished):
            return self._step
        if call_id_of(event) is not None:
            return self._command or self._step
        if isinstance(event, ev.FilesChanged) and event.who == "agent":
            return self._step  # found by a scan between steps; undo counts it as that step's too
        if isinstance(event, ev.FilesChanged) and event.who in ("shell", "user"):
            return self._open if self._open is self._step else None  # a replay must make them at the same point
        return self._open if isinstance(event, ev.Decided | ev.Notice) else None

    def _add(self, item: Item) -> None:
        turn = self.turns[-1]
        turn.items.append(item)
        match event := item.events[0]:
            case ev.StepStarted():
                self._open = self._step = item
                self._command = None
            case ev.CommandStarted():
                self._open = self._command = item
            case ev.RunStarted():
                self._run = event
                self._resumed |= not event.switched
            case ev.TurnFinished():
                turn.ending = event
                turn.end = item.start
            case ev.Undone():
                self._step = None
        if isinstance(event, _ENDS_AN_ITEM):
            self._open = None
