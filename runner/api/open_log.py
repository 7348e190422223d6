"""Opens a session's log with its store and its lock: a new one, or one that is stored."""

import contextlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from agent_box import __version__
from agent_box.runner.log import events as ev
from agent_box.runner.log.file import read_log
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.stored import find, writing
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.store import Store, store_folder


@contextlib.contextmanager
def new_log(
    home: Home, repo: Path, *, store: str | None = None, replays: str | None = None, forks: str | None = None
) -> Iterator[SessionLog]:
    """Starts a new session's log. `store` names the store to use, if not the repo's own.

    If the block raises before anything else was logged, or as a fork is opened, the session is removed again.
    """
    session = secrets.token_hex(6)
    store = store or store_folder(home.folder, repo).name
    started = ev.SessionStarted(ev.FORMAT, __version__, session, str(repo), store, replays, forks=forks)
    home.make("stores")
    with Store(home.store(store)) as contents:
        folder = home.make("sessions", session)
        with writing(home, session), contextlib.closing(SessionLog.create(home.log(session), contents, started)) as log:
            try:
                yield log
            except Exception:
                if forks or log.position.run is None:
                    shutil.rmtree(folder, ignore_errors=True)
                raise


@contextlib.contextmanager
def stored_log(home: Home, name: str, *, writable: bool = True) -> Iterator[SessionLog]:
    """Opens the log of the session that `name` stands for. Reading needs no lock, so it works on one that runs."""
    session = find(home, name)
    with contextlib.ExitStack() as files:
        if writable:
            files.enter_context(writing(home, session))
        started = next(read_log(home.log(session)))
        assert isinstance(started, ev.SessionStarted), "the log's reader has checked it"
        store = files.enter_context(Store(home.store(started.store)))
        yield files.enter_context(contextlib.closing(SessionLog(home.log(session), store, started, writable=writable)))
