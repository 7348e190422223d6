"""A session's record: the one place where events are written, and the state that follows from them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from agent_box.runner.session import events as ev
from agent_box.runner.session.history import History
from agent_box.runner.session.log import LogWriter
from agent_box.runner.session.tally import Tally
from agent_box.runner.session.trees import Trees
from agent_box.runner.workspace.store import Store

Subscriber = Callable[[ev.Event | ev.Live], None]


class Record:
    def __init__(
        self, log: Path, store: Store, subscribers: Sequence[Subscriber] = (), mask: Callable[[str], str] = str
    ) -> None:
        self.store, self.mask = store, mask
        self.history, self.trees = History(), Trees(store)
        self.tally = Tally(self.history)
        self._subscribers = subscribers
        self._log = LogWriter(log)

    def emit(self, event: ev.Event) -> None:
        event = self._masked(event)
        self.store.flush()  # no event may name content that a crash could lose
        self._log.append(event)
        for state in (self.history, self.trees, self.tally):
            state.take(event)
        self.show(event)

    def show(self, event: ev.Event | ev.Live) -> None:
        for subscriber in self._subscribers:
            subscriber(event)

    def _masked(self, event: ev.Event) -> ev.Event:
        """Results are masked before they are cut to size, and the model's own words must go back untouched."""
        match event:
            case ev.MessageAdded() | ev.Notice():
                return replace(event, text=self.mask(event.text))
            case ev.Decided():
                return replace(event, target=self.mask(event.target), reason=self.mask(event.reason))
            case ev.CallStarted():
                return replace(event, target=self.mask(event.target))
            case ev.TurnFinished() if event.error:
                return replace(event, error=self.mask(event.error))
        return event

    def close(self) -> None:
        self._log.close()
