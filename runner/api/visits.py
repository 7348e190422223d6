"""Serves `shell` and `cp` from the process that holds a session, so that the log keeps one writer."""

import asyncio
import contextlib
import json
import os
import shlex
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.policies.ports import host_ports
from agent_box.runner.api import visit_wire as wire
from agent_box.runner.environment.ports import Ports
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.errors import Conflict, UsageError, explain_os_error
from agent_box.runner.util.home import Home
from agent_box.sandbox import answers
from agent_box.sandbox.channel import Stream
from agent_box.sandbox.container import Container
from agent_box.sandbox.errors import GuestError, SandboxDied, SandboxError

_CLOSED = "The session has ended, and its container with it; run the command again to go on."


@dataclass(frozen=True)
class Admitted:
    """What a visitor is given."""

    container: Container
    secrets: Mapping[str, str]
    ports: Ports


# Takes the event that the visit is logged by. While its block runs, the visitor is in the sandbox.
Admit = Callable[[ev.Visited], contextlib.AbstractAsyncContextManager[Admitted]]


class Visits:
    """A session's socket, and the visits that come through it."""

    def __init__(self, home: Home, log: SessionLog, admit: Admit) -> None:
        self._home = home
        self._log = log
        self._admit = admit
        self._listener: socket.socket | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def open(self) -> None:
        """Starts to listen, unless it does or the state folder can't hold a socket, which only visitors would miss."""
        if self._listener:
            return
        with contextlib.suppress(OSError), contextlib.ExitStack() as undo, self._address() as path:
            listener = undo.enter_context(socket.socket(socket.AF_UNIX))
            Path(path).unlink(missing_ok=True)  # a killed runner's
            listener.bind(path)  # in a folder that only its owner can enter
            os.chmod(path, 0o600)
            listener.listen()
            listener.setblocking(False)
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)
            self._listener = listener
            undo.pop_all()

    @property
    def count(self) -> int:
        """How many visits are going on."""
        return len(self._tasks)

    async def aclose(self) -> None:
        """Stops listening, and ends every visit."""
        if listener := self._listener:
            self._listener = None
            asyncio.get_running_loop().remove_reader(listener)
            listener.close()
            with contextlib.suppress(OSError), self._address() as path:
                os.unlink(path)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _address(self) -> contextlib.AbstractContextManager[str]:
        return wire.address(self._home, self._log.session)

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):  # the visitor has gone again
            task = asyncio.create_task(self._serve(listener.accept()[0]))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        ending: dict[str, Any] = {"error": _CLOSED, "exit_code": 7}
        notes: list[str] = []
        try:
            request = json.loads(await wire.receive(reader))
            with self._log.subscribed(lambda event: _note(event, notes)):
                ending = {"exit_code": await self._visit(request, reader, writer)}
        except ConnectionError:
            pass
        except (GuestError, UsageError, PolicyError, Conflict) as error:
            ending = {"error": str(error), "exit_code": 2}
        except SandboxError as error:
            ending = {"error": str(error), "exit_code": 7}
        except OSError as error:
            ending = {"error": explain_os_error(error), "exit_code": 7}
        finally:
            message = wire.ENDED + json.dumps(ending | {"notes": list(dict.fromkeys(notes))}).encode()
            if not writer.is_closing():
                writer.write(wire.framed(message))  # without waiting for a reader that has stalled
            writer.close()

    async def _visit(self, request: dict[str, Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> int:
        if "path" in request:
            async with (
                self._admit(ev.Visited("cp", request["path"])) as admitted,
                _relaying(admitted.container.stream("copy_out", path=request["path"]), reader, writer),
            ):
                return 0
        async with self._admit(ev.Visited("shell", shlex.join(request["argv"]))) as admitted:
            for port, host_port in host_ports(request["publish"]).items():
                await admitted.ports.publish(port, host_port)
            env = {**admitted.secrets, **request["env"]}
            opened = admitted.container.stream("attach", argv=request["argv"], env=env, size=request["size"])
            async with _relaying(opened, reader, writer, admitted.ports.urls()) as answer:
                try:
                    exit_code = answers.parse(answers.Exited, answer).exit_code
                except ValueError:
                    raise admitted.container.abandon("its guest gave a malformed answer") from None
                return 137 if exit_code is None else exit_code


@contextlib.asynccontextmanager
async def _relaying(
    opened: contextlib.AbstractAsyncContextManager[Stream],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    urls: Mapping[int, str] | None = None,
) -> AsyncIterator[dict[str, Any]]:
    """Carries an operation's messages both ways until it has ended, and yields its answer."""
    async with opened as stream, in_background(_send_input(reader, stream)):
        await wire.send(writer, wire.STARTED + json.dumps(urls or {}).encode())
        async for message in stream:
            if message[:1] not in (wire.STARTED, wire.ENDED):  # which only the runner may say
                await wire.send(writer, message)
        answer = await stream.result()
    yield answer


async def _send_input(reader: asyncio.StreamReader, stream: Stream) -> None:
    """Passes on the visitor's input. If the visitor goes away, so does their program."""
    with contextlib.suppress(GuestError, SandboxDied):
        try:
            while True:
                message = await wire.receive(reader)
                await (stream.send(message) if message else stream.end())
        except ConnectionError:
            await stream.cancel()


def _note(event: ev.Event | ev.Live, notes: list[str]) -> None:
    """Keeps what was refused outside any call, which may well be the visitor's doing."""
    if isinstance(event, ev.Decided) and not (event.allowed or event.call_id or event.for_set_up):
        what = f"A connection to {event.target} was denied"
        if event.tool != "net":
            what = f"The change to {event.target} was denied"
        notes.append(f"{what}: {event.reason}.")
