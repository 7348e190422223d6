"""Removes sessions, with their containers and volumes."""

import shutil

from agent_box.runner.environment.engines import VolumeAdmin
from agent_box.runner.log import events as ev
from agent_box.runner.log.stored import Stored
from agent_box.runner.log.undelivered import describe_side_work, undelivered
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.text import name_list, plural
from agent_box.sandbox.errors import SandboxError


def unapplied(home: Home, session: str, *, side_work: bool = True) -> str | None:
    """Describes the work that would be lost with the session, or returns None. What went to a branch would not be.

    With `side_work`, that includes the agent's stashes and side branches.
    """
    try:
        stored = Stored.read(home, session)
        with stored.open_store() as store:
            paths = undelivered(store, stored.events)
    except (UsageError, OSError, ValueError):
        return "any changes never applied (it can't be read to tell)"
    parts = [f"changes never applied, to {plural(len(paths), 'file')}: {name_list(paths)}"] if paths else []
    latest = next((event for event in reversed(stored.events) if isinstance(event, ev.SideWorkSet)), None)
    if side_work and latest and (what := describe_side_work(latest)):
        parts.append(f"the agent's work in the sandbox's git: {what}")
    return "; and ".join(parts) or None


async def remove_session(home: Home, engine: VolumeAdmin, session: str) -> SandboxError | None:
    """Removes a session whose lock the caller holds, with its volumes.

    If the engine fails, the rest is still removed and its error is returned: a full disk must be curable while the
    engine is down.
    """
    if session in home.journalled_sessions():
        raise UsageError(f"Session {session} was stopped in the middle of an apply; run this again to finish it first.")
    failure = None
    try:
        await engine.remove(session)
    except SandboxError as error:
        failure = error
    home.log(session).unlink()  # before the lock's file, so that nobody can open the session under a new lock
    shutil.rmtree(home.session(session), ignore_errors=True)
    return failure
