"""Blocking ways to do one thing with a session."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from agent_box.runner.api.parts import Hooks
from agent_box.runner.api.session import Session
from agent_box.runner.config.settings import Settings
from agent_box.runner.log.events import Result
from agent_box.runner.util.errors import UsageError


def run(prompt: str, settings: Settings | None = None, hooks: Hooks | None = None) -> Result:
    """Runs one turn in a new session or, with `best_of`, in each of several."""
    _refuse_in_a_loop()
    if settings and settings.best_of:
        from agent_box.runner.workflows.best_of.race import Race

        return asyncio.run(Race(settings, hooks or Hooks()).run(prompt))
    session = Session.create(settings, hooks)
    return _finish(session, lambda: session.turn(prompt))


def run_task(
    path: str | os.PathLike[str],
    inputs: Mapping[str, str] | None = None,
    settings: Settings | None = None,
    hooks: Hooks | None = None,
) -> Result:
    """Runs a task file in a new session. Inputs are text, as on the command line."""
    from agent_box.runner.workflows.tasks.open_task import open_task

    _refuse_in_a_loop()
    pairs = [f"{name}={value}" for name, value in (inputs or {}).items()]
    return _finish(*open_task(Path(path), pairs, settings or Settings(), hooks or Hooks()))


def replay(
    recording: str | os.PathLike[str],
    settings: Settings | None = None,
    hooks: Hooks | None = None,
    *,
    strict: bool = False,
    live_from: int | None = None,
) -> Result:
    """Replays a session, by its id, or a bundle. `Result.divergence` says where it first differs."""
    from agent_box.runner.workflows.replay.open_replay import open_replay

    _refuse_in_a_loop()
    name = os.fspath(recording)
    session, player = open_replay(name, settings or Settings(), hooks or Hooks(), strict=strict, live_from=live_from)
    return _finish(session, player.play)


def _refuse_in_a_loop() -> None:
    """Raises if an event loop is running. It comes before a session is opened, which would stay locked."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise UsageError("This call blocks, and an event loop is running; use `Session`, or `asyncio.to_thread`.")


def _finish(session: Session, work: Callable[[], Awaitable[Result]]) -> Result:
    async def work_and_close() -> Result:
        async with session:
            return await work()

    return asyncio.run(work_and_close())
