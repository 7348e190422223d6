"""`diff`, `apply` and `undo`. None of them needs an engine or a model."""

import asyncio
import sys
from pathlib import Path

from agent_box.runner.api.parts import Hooks
from agent_box.runner.api.recovery import finish_interrupted
from agent_box.runner.api.session import Session
from agent_box.runner.log import events as ev
from agent_box.runner.ui.diff import print_patch
from agent_box.runner.ui.plain import describe_undo
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import emit
from agent_box.runner.util.text import name_list, plural


def run_diff(name: str, *, pending: bool) -> None:
    """Prints a session's changes. It may be running."""

    async def work() -> None:
        async with Session.offline(name, read_only=True) as session:
            print_patch(lambda binary: session.diff(pending=pending, binary=binary))

    asyncio.run(work())


def run_apply(name: str, repo: Path | None) -> None:
    """Applies a session's kept changes, and says which."""

    async def work() -> str:
        async with Session.offline(name, Hooks(subscribers=[_show_notices]), repo=repo) as session:
            if not (applied := session.apply()):
                return "Nothing to apply."
            paths = sorted(change.path for change in applied.changes)
            files = plural(len(paths), "file")
            return f"Applied {files} of session {session.id} to {session.repo}: {name_list(paths, 10)}"

    emit(asyncio.run(work()), sys.stderr)


def run_undo(name: str, to: int | None, repo: Path | None) -> None:
    """Takes a session back, and says what that changed."""

    async def work() -> str:
        async with Session.offline(name, Hooks(subscribers=[_show_notices]), repo=repo) as session:
            return f"{session.id}: {describe_undo(await session.undo(to))}"

    emit(asyncio.run(work()), sys.stderr)


def finish_interrupted_applies(home: Home) -> None:
    """Settles the applies that a crash cut short, and says so."""
    for note in finish_interrupted(home):
        emit(f"note: {note}", sys.stderr)


def _show_notices(event: ev.Event | ev.Live) -> None:
    if isinstance(event, ev.Notice):
        emit(f"note: {event.text}", sys.stderr)
