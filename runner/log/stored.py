"""Finds, locks and reads the sessions in the state folder."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from agent_box.runner.log import events as ev
from agent_box.runner.log.file import read_timed
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.store import Store
from agent_box.sandbox.locks import LockBusy, is_locked, locked

_LOCK_SECONDS = 0.5  # a listing holds the lock for a moment


class InUse(UsageError):
    """Another process is writing to the session."""


def session_ids(home: Home) -> list[str]:
    """Returns the ids of the stored sessions, the most recently used first."""
    used = {}
    with contextlib.suppress(FileNotFoundError), os.scandir(home.folder / "sessions") as folders:
        for folder in folders:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                used[folder.name] = os.stat(f"{folder.path}/events.jsonl").st_mtime_ns
    return sorted(used, key=used.__getitem__, reverse=True)


def find(home: Home, name: str) -> str:
    """Returns the id of the session that `name` stands for: a whole id, a unique prefix, or `last`."""
    ids = session_ids(home)
    matches = ids[:1] if name == "last" else [each for each in ids if name and each.startswith(name.lower())]
    if len(matches) > 1:
        raise UsageError(f"{name!r} could be any of the sessions {name_list(matches)}; give more of the id.")
    if not matches:
        raise UsageError(f"There is no session {name!r} in {home.folder}; `agent-box sessions` lists them.")
    return matches[0]


@contextlib.contextmanager
def writing(home: Home, session: str, *, wait: float = _LOCK_SECONDS) -> Iterator[None]:
    """Makes this the session's one writer. The kernel lets go of the lock however the process ends."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(home.session(session) / "lock", timeout=wait))
        except LockBusy:
            raise InUse(f"Session {session} is in use by another process; wait for that to end, or stop it.") from None
        yield


def in_use(home: Home, session: str) -> bool:
    """Whether a process holds the session's lock."""
    return is_locked(home.session(session) / "lock")


@dataclass(frozen=True)
class Stored:
    """A session's log as it was when read. Reading needs no lock."""

    home: Home
    id: str
    events: list[ev.Event]
    times: list[float]  # of each event, in seconds since 1970

    @classmethod
    def read(cls, home: Home, session: str) -> Self:
        """Reads a session's log."""
        entries = read_timed(home.log(session))
        return cls(home, session, events=[event for _, event in entries], times=[when for when, _ in entries])

    @property
    def started(self) -> ev.SessionStarted:
        """The event that opens the log."""
        assert isinstance(self.events[0], ev.SessionStarted), "the log's reader has checked it"
        return self.events[0]

    @property
    def last_run(self) -> ev.RunStarted | None:
        """The latest event that set the session's settings; None if there is none."""
        return next((event for event in reversed(self.events) if isinstance(event, ev.RunStarted)), None)

    @property
    def repo(self) -> Path:
        """Where the working tree was when the session last ran."""
        return Path(self.last_run.repo if self.last_run else self.started.repo)

    def open_store(self) -> Store:
        """Opens the store that holds the content of the session's checkpoints."""
        return Store(self.home.store(self.started.store))
