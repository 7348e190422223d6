"""Opens a session's record for writing: a new one, or one that is stored."""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path

from agent_box import __version__
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.stored import Stored, find, writing
from agent_box.runner.sync.delivery import finish_interrupted
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.store import Store, store_folder


@contextlib.contextmanager
def new_log(home: Home, repo: Path, *, store: str | None = None, replays: str | None = None) -> Iterator[SessionLog]:
    """`store` names the store to use, if not the repo's own."""
    session, store = secrets.token_hex(6), store or store_folder(home.folder, repo).name
    finish_interrupted(home)
    home.make("stores")
    with Store(home.store(store)) as contents:
        home.make("sessions", session)
        with writing(home, session), contextlib.closing(SessionLog(home.log(session), contents)) as log:
            log.emit(ev.SessionStarted(ev.FORMAT, __version__, session, str(repo), store, replays))
            yield log


@contextlib.contextmanager
def stored_log(home: Home, name: str) -> Iterator[tuple[SessionLog, Stored]]:
    session = find(home, name)
    finish_interrupted(home)
    with writing(home, session):
        stored = Stored.read(home, session)
        with (
            stored.open_store() as store,
            contextlib.closing(SessionLog(home.log(session), store, stored.events)) as log,
        ):
            yield log, stored
