"""A session's record: the one place where events are written, and the state that follows from them."""

from collections.abc import Callable, Sequence
from pathlib import Path

from agent_box.runner.session import events as ev
from agent_box.runner.session.history import History
from agent_box.runner.session.log import LogWriter
from agent_box.runner.session.tally import Tally
from agent_box.runner.session.trees import Trees
from agent_box.runner.workspace.store import Store

Subscriber = Callable[[ev.Event | ev.Live], None]


class Record:
    def __init__(self, log: Path, store: Store, subscribers: Sequence[Subscriber] = ()) -> None:
        self.store = store
        self.history, self.trees, self.tally = History(), Trees(store), Tally()
        self._subscribers = subscribers
        self._log = LogWriter(log)

    def emit(self, event: ev.Event) -> None:
        self.store.flush()  # no event may name content that a crash could lose
        self._log.append(event)
        for state in (self.history, self.trees, self.tally):
            state.take(event)
        self.show(event)

    def show(self, event: ev.Event | ev.Live) -> None:
        for subscriber in self._subscribers:
            subscriber(event)

    def close(self) -> None:
        self._log.close()
