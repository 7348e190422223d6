"""A session's record: the one place where events are written, and the state that follows from them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from agent_box.runner.log import events as ev
from agent_box.runner.log.file import LogWriter, read_log
from agent_box.runner.log.history import History
from agent_box.runner.log.timeline import Timeline
from agent_box.runner.log.totals import Totals
from agent_box.runner.log.trees import Trees
from agent_box.runner.workspace.store import Store

Subscriber = Callable[[ev.Event | ev.Live], None]


class SessionLog:
    def __init__(self, log: Path, store: Store, past: Sequence[ev.Event] = ()) -> None:
        self.path, self.store = log, store
        self.subscribers: list[Subscriber] = []
        self.mask: Callable[[str], str] = str
        self.rewrite: Callable[[ev.Event], ev.Event | None] | None = None  # lets a replay keep to its recording
        self.history = _history(past) if past else History()
        self.trees = Trees.of(store, past)
        self.totals = Totals()
        self._log = LogWriter(log)

    @property
    def size(self) -> int:
        return self._log.size

    def emit(self, event: ev.Event) -> None:
        if rewritten := (self.rewrite(event) if self.rewrite else event):
            self.append(self._masked(rewritten))

    def append(self, event: ev.Event) -> None:
        self.store.flush()  # no event may name content that a crash could lose
        self._log.append(event)
        if isinstance(event, ev.Undone):
            self.history = _history(list(read_log(self.path)))
        self.history.take(event)
        self.trees.take(event)
        self.totals.take(event, self.history.guessed_tokens)
        self.show(event)

    def show(self, event: ev.Event | ev.Live) -> None:
        for subscriber in self.subscribers:
            subscriber(event)

    def close(self) -> None:
        self._log.close()

    def _masked(self, event: ev.Event) -> ev.Event:
        """Results are masked before they are cut to size, and the model's own words must go back untouched."""
        match event:
            case ev.MessageAdded() | ev.Notice():
                return replace(event, text=self.mask(event.text))
            case ev.TurnStarted():
                return replace(event, title=self.mask(event.title)[: ev.TITLE_CHARACTERS])
            case ev.Decided():
                return replace(event, target=self.mask(event.target), reason=self.mask(event.reason))
            case ev.CommandStarted():
                env = {name: self.mask(value) for name, value in event.env.items()}
                return replace(event, command=self.mask(event.command), env=env)
            case ev.CallStarted():
                return replace(event, target=self.mask(event.target))
            case ev.TurnFinished() if event.error:
                return replace(event, error=self.mask(event.error))
        return event


def _history(events: Sequence[ev.Event]) -> History:
    history, timeline = History(), Timeline(events)
    for event in timeline.live():
        history.take(event)
    history.step = timeline.last  # numbers are never used twice, since managed files are named by them
    return history
