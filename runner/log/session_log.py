"""A session's log: the one place where events are written, and the state that follows from them."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from agent_box.runner.log import events as ev
from agent_box.runner.log.file import ChangePool, LogWriter, read_timed
from agent_box.runner.log.history import History
from agent_box.runner.log.position import Position
from agent_box.runner.log.timeline import Timeline
from agent_box.runner.log.totals import Totals
from agent_box.runner.log.trees import Trees
from agent_box.runner.util.masking import Masker
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace import durable
from agent_box.runner.workspace.quota import Quota
from agent_box.runner.workspace.store import Store

Subscriber = Callable[[ev.Event | ev.Live], None]

_logger = logging.getLogger(__name__)
_DEBUG_FIELDS = ("step", "agent", "call_id", "verdict", "answer", "kind", "exit_code", "status")  # no outside text


@dataclass
class _Derived:
    """The state that follows from all of a log's events."""

    history: History
    position: Position
    trees: Trees


class SessionLog:
    """Writes a session's events, tells its subscribers, and offers read-only views that change only by `emit`."""

    def __init__(self, path: Path, store: Store, started: ev.SessionStarted, *, writable: bool = True) -> None:
        """Opens the log whose first event is `started`. To write, the caller must hold the session's lock."""
        self._path = path
        self._store = store
        self._started = started
        self._changes = ChangePool()
        self._totals = Totals()
        self._masker = Masker()
        self._subscribers: list[Subscriber] = []
        self._notified: set[str] = set()
        self._quota = store.open_quota(started.session)
        self._writer = LogWriter(path) if writable else None

    @classmethod
    def create(cls, path: Path, store: Store, started: ev.SessionStarted) -> Self:
        """Starts a new log with its first event."""
        log = cls(path, store, started)
        log._derived = _Derived(History(), Position(), Trees(store))
        log.emit(started)
        return log

    @property
    def session(self) -> str:
        """The session's id."""
        return self._started.session

    @property
    def started(self) -> ev.SessionStarted:
        """The first event."""
        return self._started

    @property
    def store(self) -> Store:
        """The contents that the events name."""
        return self._store

    @property
    def quota(self) -> Quota:
        """What the session's checkpoints have added to the store, and what did not fit."""
        return self._quota

    @property
    def history(self) -> History:
        """The conversation, without what was undone."""
        return self._derived.history

    @property
    def position(self) -> Position:
        """How far the session has come."""
        return self._derived.position

    @property
    def trees(self) -> Trees:
        """The checkpoints."""
        return self._derived.trees

    @property
    def totals(self) -> Totals:
        """What was used and done since the log was opened."""
        return self._totals

    @property
    def mask(self) -> Masker:
        """Masks the secrets that must reach neither the log nor the model."""
        return self._masker

    @property
    def writable(self) -> bool:
        """Whether events can be logged."""
        return self._writer is not None

    @property
    def size(self) -> int:
        """The file's size in bytes."""
        return self._path.stat().st_size

    def events(self) -> list[ev.Event]:
        """Reads all events from the file, undone ones included."""
        return [event for _, event in read_timed(self._path, self._changes)]

    def guessed_tokens(self, event: ev.Event | ev.Live) -> int:
        """Returns the size, by our own count, of the history of the agent that an event is from."""
        history = self._derived.history
        return history.subagents.get(ev.agent_of(event) or "", history).guessed_tokens

    def emit(self, event: ev.Event) -> None:
        """Masks an event, appends it, updates the views and tells the subscribers."""
        assert self._writer, "a log that is closed, or open only for reading, takes no event"
        derived = self._derived
        event = self._masked(event)
        replaced = self._replace_held_files(event)
        self._store.flush()  # no event may name content that a crash could lose
        self._writer.append(event)
        if isinstance(event, ev.Undone):
            derived.history, derived.position = _live_state(self.events())
        derived.history.take(event)
        derived.position = derived.position.after(event)
        derived.trees.take(event)
        self._totals = self._totals.after(event, self.guessed_tokens(event))
        if _logger.isEnabledFor(logging.DEBUG):
            known = {name: getattr(event, name, None) for name in _DEBUG_FIELDS}
            _logger.debug("%s %s %s", self.session, event.type, {k: v for k, v in known.items() if v is not None})
        self.show(event)
        if replaced:
            cause = "the undo" if isinstance(event, ev.Undone) else "your edit"
            self.emit(ev.Notice(f"Left in the sandbox by the cap, and now replaced by {cause}: {name_list(replaced)}"))

    def inherit(self, entries: Sequence[tuple[float, ev.Event]]) -> None:
        """Copies another log's events, with their times, into a new one. They add nothing to the totals."""
        assert self._writer, "a log that is closed, or open only for reading, takes no event"
        events: list[ev.Event] = [self._started]
        for when, event in entries:
            events.append(replace(event, format=ev.FORMAT) if isinstance(event, ev.RunStarted) else event)
            self._writer.append(events[-1], when)
        self._derived = _Derived(*_live_state(events), Trees.of(self._store, events))

    def sync(self) -> None:
        """Makes the events so far survive a power cut."""
        for folder in self._path.parents[:2]:
            durable.sync_path(folder)
        durable.sync_path(self._path, durable.barrier)

    def notify_once(self, text: str, call_id: str | None = None) -> None:
        """Logs a notice, unless the same one was logged since the log was opened."""
        if text not in self._notified:
            self._notified.add(text)
            self.emit(ev.Notice(text, call_id=call_id))

    def show(self, event: ev.Event | ev.Live) -> None:
        """Tells the subscribers of an event, without logging it."""
        for subscriber in self._subscribers:
            subscriber(event)

    @contextlib.contextmanager
    def subscribed(self, subscriber: Subscriber) -> Iterator[None]:
        """Tells `subscriber` of every event while the block runs."""
        self._subscribers.append(subscriber)
        try:
            yield
        finally:
            self._subscribers.remove(subscriber)

    def close(self) -> None:
        """Closes the file. The views can still be read."""
        if self._writer:
            self._writer.close()
            self._writer = None

    @cached_property
    def _derived(self) -> _Derived:
        events = self.events()
        return _Derived(*_live_state(events), Trees.of(self._store, events))

    def _replace_held_files(self, event: ev.Event) -> list[str]:
        """Gives up the changes past the cap that an undo or the user's edit writes over, and returns their paths."""
        match event:
            case ev.Undone() | ev.FilesChanged(who="user"):
                return self._quota.give_way_to(change.path for change in event.changes)
        return []

    def _masked(self, event: ev.Event) -> ev.Event:
        """Masks an event's outside text. A result is masked before it is cut, and a reply must go back untouched."""
        mask = self._masker
        match event:
            case ev.MessageAdded() | ev.Notice():
                return replace(event, text=mask(event.text))
            case ev.TurnStarted():
                return replace(event, title=mask(event.title)[: ev.TITLE_CHARACTERS])
            case ev.Decided():
                return replace(event, target=mask(event.target), reason=mask(event.reason), comment=mask(event.comment))
            case ev.CommandStarted():
                env = {name: mask(value) for name, value in event.env.items()}
                return replace(event, command=mask(event.command), env=env)
            case ev.CallStarted():
                return replace(event, target=mask(event.target), label=mask(event.label))
            case ev.Visited():
                return replace(event, target=mask(event.target))
            case ev.TurnFinished() if event.error:
                return replace(event, error=mask(event.error))
        return event


def _live_state(events: Sequence[ev.Event]) -> tuple[History, Position]:
    """Derives the state from the events that no undo has taken back."""
    timeline = Timeline(events)
    history = History()
    position = Position()
    for event in timeline.live():
        history.take(event)
        position = position.after(event)
    return history, replace(position, step=timeline.last)
