"""Groups a log's events into turns, and within them into steps, commands and notes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

from agent_box.runner.log import events as ev
from agent_box.runner.log.stored import Stored
from agent_box.runner.log.timeline import Timeline
from agent_box.runner.model.types import Usage

T = TypeVar("T")
_PARTS = (
    ev.ModelReplied, ev.StepFailed, ev.Compacted, ev.Decided, ev.CallStarted, ev.CallFinished,
    ev.CommandFinished, ev.FilesChanged, ev.Notice,
)  # fmt: skip
_OPENERS = (ev.StepStarted, ev.CommandStarted)
_NOTES = (ev.MessageAdded, ev.SetUpFinished, ev.Applied, ev.Branched, ev.Undone)


@dataclass
class Item:
    """A step, a command of the caller's, or one event by itself."""

    events: list[ev.Event]
    start: float
    end: float
    undone: bool

    @property
    def step(self) -> int | None:
        return self.events[0].step if isinstance(self.events[0], ev.StepStarted) else None

    @property
    def usage(self) -> Usage:
        return total(e.usage for e in self.events if isinstance(e, ev.ModelReplied | ev.StepFailed | ev.Compacted))

    @property
    def marks(self) -> set[str]:
        """What the filters go by. The error that tells the model of a denial is no failure."""
        found, previous = {"undone"} if self.undone else set(), None
        for event in self.events:
            if not (isinstance(event, ev.CallFinished) and isinstance(previous, ev.Decided) and _stopped(previous)):
                found.update(_marks(event))
            previous = event
        return found

    def every(self, kind: type[T]) -> list[T]:
        return [event for event in self.events if isinstance(event, kind)]


@dataclass
class Turn:
    number: int  # 0 for what comes before the first
    start: float
    end: float
    mode: str = ""
    undone: bool = False
    ending: ev.TurnFinished | None = None
    items: list[Item] = field(default_factory=list)


def outline(stored: Stored) -> list[Turn]:
    live = {id(event) for event in Timeline(stored.events).live()}
    turns = [Turn(0, stored.times[0], stored.times[0])]
    current: Item | None = None
    mode = ""
    for when, event in zip(stored.times, stored.events, strict=True):
        undone = id(event) not in live and not isinstance(event, ev.Undone)
        if isinstance(event, ev.RunStarted):
            mode, current = event.mode, None
        elif isinstance(event, ev.TurnStarted):
            turns.append(Turn(len(turns), when, when, mode, undone))
            current = None
        elif isinstance(event, ev.TurnFinished):
            turns[-1].ending, turns[-1].end, current = event, when, None
        elif current and _belongs(event, current):
            current.events.append(event)
            current.end = turns[-1].end = when
        elif isinstance(event, _OPENERS + _NOTES + _PARTS) and not _is_empty(event):
            turns[-1].items.append(item := Item([event], when, when, undone))
            current = item if isinstance(event, _OPENERS) else None
    return [turn for turn in turns if turn.number or turn.items or turn.ending]


def total(usages: Iterable[Usage]) -> Usage:
    """The cost is that of the requests whose price is known, and None if there are none."""
    whole = Usage()
    for each in usages:
        whole = replace(
            whole,
            input_tokens=whole.input_tokens + each.input_tokens,
            cached_input_tokens=whole.cached_input_tokens + each.cached_input_tokens,
            output_tokens=whole.output_tokens + each.output_tokens,
            cost_usd=whole.cost_usd if each.cost_usd is None else (whole.cost_usd or 0) + each.cost_usd,
        )
    return whole


def _belongs(event: ev.Event, item: Item) -> bool:
    if isinstance(event, ev.FilesChanged) and item.step is not None:
        return event.who == "agent"
    return isinstance(event, _PARTS)


def _stopped(decision: ev.Decided) -> bool:
    """A command goes on without a host."""
    return not decision.allowed and decision.tool != "net"


def _is_empty(event: ev.Event) -> bool:
    return isinstance(event, ev.FilesChanged) and not event.changes


def _marks(event: ev.Event) -> Iterator[str]:
    match event:
        case ev.Decided() if not event.allowed:
            yield "denied"
        case ev.CallFinished() if event.is_error or event.exit_code:
            yield "failed"
        case ev.CommandFinished() if event.exit_code != 0:
            yield "failed"
        case ev.StepFailed():
            yield "failed" if event.retry_in is None else "retried"
        case ev.Compacted():
            yield "compacted"
        case ev.FilesChanged() if event.changes:
            yield "changed"
        case ev.CommandStarted():
            yield event.who
