"""`shell` and `cp`. They go through the session's runner; if it has none, this process opens the session."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from agent_box.policies.ports import check_port
from agent_box.runner.api import visit_wire as wire
from agent_box.runner.api.parts import Hooks
from agent_box.runner.api.session import Session
from agent_box.runner.cli import shell_streams
from agent_box.runner.cli.driver import on_signals, terminal_approver
from agent_box.runner.cli.without_model import resume_without_model
from agent_box.runner.enforcement.approver import Answer, Question
from agent_box.runner.log import events as ev
from agent_box.runner.log.stored import InUse, find
from agent_box.runner.ui.plain import PlainProgress
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import emit
from agent_box.runner.util.text import name_list, plural
from agent_box.runner.workspace.extraction import Extraction
from agent_box.sandbox.errors import SandboxError
from agent_box.sandbox.guest import frames

_POLL_SECONDS = 0.05
_POLLS_UNTIL_TOLD = 20
_TRIES = 10  # to reach a runner that holds the session, and may not listen yet or any more


def run_shell(name: str, command: Sequence[str], publish: Sequence[str]) -> int:
    """Runs a command, or a shell, in a session's sandbox, and returns its exit code."""
    try:
        ports = [check_port(text) for text in publish]
    except ValueError as error:
        raise UsageError(f"--publish: {error}") from None
    size = shell_streams.terminal_size()
    env = {"TERM": os.environ.get("TERM", "dumb")} if size else {}

    async def talk(runner: "_Connection") -> int:
        await runner.request({"argv": list(command) or ["bash"], "env": env, "size": size, "publish": ports})
        with shell_streams.raw_terminal() if size else contextlib.nullcontext():
            async with in_background(shell_streams.send_input(runner.send, resizes=bool(size))):
                async for kind, data in runner.messages():
                    try:
                        await shell_streams.show(data, is_error=kind == frames.ERRORS)
                    except BrokenPipeError:
                        return 128 + signal.SIGPIPE
        return runner.finish()

    return asyncio.run(_visit(name, talk))


def run_cp(source: str, destination: Path) -> int:
    """Copies a file or folder out of a session's sandbox."""
    name, colon, path = source.partition(":")
    if not (name and colon and path):
        raise UsageError(f"{source!r} is not ID:PATH; cp only copies out, as in: agent-box cp last:dist ./dist")

    async def talk(runner: "_Connection") -> int:
        with Extraction(destination) as copy:
            await runner.request({"path": path})
            async for kind, data in runner.messages():
                (copy.add_entry if kind == frames.ENTRY else copy.add_content)(data)
            runner.finish()
            for note in copy.finish():
                emit(f"note: {note}", sys.stderr)
        emit(f"Copied {plural(copy.files, 'file')} ({plural(copy.size, 'byte')}) to {destination}", sys.stderr)
        return 0

    return asyncio.run(_visit(name, talk))


@dataclass
class _Connection:
    """A connection to a session's runner."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    on_start: Callable[[], None]
    ending: dict[str, Any] | None = None

    async def send(self, message: bytes) -> None:
        await wire.send(self.writer, message)

    async def request(self, request: dict[str, Any]) -> None:
        """Asks for a visit, and waits until it has begun."""
        await self.send(json.dumps(request).encode())
        if (started := await self._receive()) is None:
            self.finish()
        for port, url in json.loads(started[1:] if started else "{}").items():
            emit(f"The sandbox's port {port} is at {url}", sys.stderr)
        self.on_start()

    async def messages(self) -> AsyncIterator[tuple[bytes, bytes]]:
        while message := await self._receive():
            yield message[:1], message[1:]

    def finish(self) -> int:
        """Prints the runner's notes, and returns the exit code or raises its error."""
        assert self.ending, "the messages have ended"
        for note in self.ending["notes"]:
            emit(f"note: {note}", sys.stderr)
        if error := self.ending.get("error"):
            raise UsageError(error) if self.ending["exit_code"] == 2 else SandboxError(error)
        return int(self.ending["exit_code"])

    async def _receive(self) -> bytes | None:
        try:
            message = await wire.receive(self.reader)
        except ConnectionError:
            raise SandboxError("The session's runner has gone; run the command again to go on.") from None
        if message[:1] != wire.ENDED:
            return message
        self.ending = json.loads(message[1:])
        return None


class _OwnRunner:
    """Shows and asks what a session of this process needs to, but not while the visit has the terminal."""

    def __init__(self) -> None:
        self._progress = PlainProgress(sys.stderr, quiet=True)
        self._approver = terminal_approver(stdin_used=False)
        self._held: list[ev.Event | ev.Live] | None = None

    def __call__(self, event: ev.Event | ev.Live) -> None:
        if self._held is None and not isinstance(event, ev.PortPublished):  # which the visit names as it starts
            self._progress(event)
        elif self._held is not None and isinstance(event, ev.Notice | ev.FilesChanged):
            self._held.append(event)

    async def approve(self, question: Question) -> Answer | None:
        return await self._approver.approve(question) if self._approver and self._held is None else None

    def hold_back(self) -> None:
        self._held = []

    def release(self, session: str) -> None:
        """Shows what was held back, and says what becomes of the visit's changes."""
        paths: dict[str, None] = {}
        for event in self._held or ():
            self._progress(event)
            if isinstance(event, ev.FilesChanged) and event.who == "shell":
                paths |= dict.fromkeys(change.path for change in event.changes)
        if paths:
            emit(
                f"The session keeps your changes to {name_list(paths)}. To take them: agent-box apply {session}",
                sys.stderr,
            )


async def _visit(name: str, talk: Callable[[_Connection], Awaitable[int]]) -> int:
    """Connects `talk` to the session's runner. A signal ends the visit, and what it changed is still kept."""
    received: list[int] = []

    async def work() -> int:
        async with _connection_to(Home.find(), name) as runner:
            return await talk(runner)

    def stop(number: int) -> None:
        if not received:
            task.cancel()
        received.append(number)

    task = asyncio.create_task(work())
    with on_signals(stop):
        await asyncio.wait([task])
    return 128 + (received or [signal.SIGINT])[0] if task.cancelled() else task.result()


@contextlib.asynccontextmanager
async def _connection_to(home: Home, name: str) -> AsyncIterator[_Connection]:
    session = find(home, name)
    own = _OwnRunner()
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(own.release, session)
        connection = None
        for tries_left in range(_TRIES, -1, -1):
            if connection := await _connect(home, session):
                break
            try:
                opened = resume_without_model(home, session, Hooks(approver=own, subscribers=[own]))
            except InUse:
                if not tries_left:
                    raise
                continue
            await stack.enter_async_context(opened)
            opened.accept_visits()
            stack.push_async_exit(partial(_serve_others, opened))
            connection = await _connect(home, session)
            break
        if not connection:
            raise UsageError(f"{home.folder} can't hold a socket; set AGENT_BOX_HOME to a folder on a local disk.")
        reader, writer = connection
        stack.callback(writer.close)
        yield _Connection(reader, writer, own.hold_back)


async def _serve_others(session: Session, error: type[BaseException] | None, *_: object) -> None:
    """Keeps the session open until the visits that came through this process have ended too."""
    if error is asyncio.CancelledError:
        return
    for polls in itertools.count():
        if not session.visits:
            return
        if polls == _POLLS_UNTIL_TOLD:
            emit("Waiting for another shell that uses this sandbox. Ctrl-C ends it.", sys.stderr)
        await asyncio.sleep(_POLL_SECONDS)


async def _connect(home: Home, session: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
    with contextlib.suppress(FileNotFoundError, ConnectionError), wire.address(home, session) as path:
        return await asyncio.open_unix_connection(path)
    return None
