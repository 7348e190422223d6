"""A server that is a process in the sandbox, whose messages are lines on the sandbox's channel."""

import contextlib
import json
import math
from collections.abc import AsyncIterator, Mapping

import anyio
import mcp_types as types
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from agent_box.policies.settings import McpServer
from agent_box.runner.tools.mcp.connection import MAX_BYTES, Connection, Fault
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.lines import LineSplitter
from agent_box.runner.util.masking import Masker
from agent_box.sandbox.channel import Stream
from agent_box.sandbox.container import Container
from agent_box.sandbox.engine import OUTPUTS
from agent_box.sandbox.errors import GuestError, SandboxDied

LOG_BYTES = 1 << 20


class StdioConnection(Connection):
    """One running process of a server."""

    def __init__(
        self, name: str, server: McpServer, container: Container, secrets: Mapping[str, str], masker: Masker
    ) -> None:
        self._container = container
        self._process = {
            "argv": server.argv,
            "env": server.env,
            "cwd": server.cwd,
            "secrets": {**secrets},
            "log": f"{OUTPUTS}/mcp-{name}.log",
            "cap": LOG_BYTES,
        }
        self._errors = ""
        self._skipped = b""  # the start of the last line, if that was no message
        super().__init__(masker)

    def last_words(self) -> str:
        errors = self._masker.part(self._errors.encode(errors="replace"), cut_before=True).decode().strip()
        printed = f" Its last line was no MCP message: {self._start_of(self._skipped)}." if self._skipped else ""
        return printed + (f" The end of its stderr:\n{errors}" if errors else "")

    def outlives_move_to(self, container: Container) -> bool:
        return container is self._container

    async def _serve(self) -> None:
        with contextlib.suppress(SandboxDied):  # whoever asks finds the container dead
            async with self._container.stream("piped", **self._process) as stream:
                await self._carry(stream)
            self._errors = str(stream.outcome.get("errors", "")) if isinstance(stream.outcome, dict) else ""

    async def _carry(self, stream: Stream) -> None:
        to_session, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_session = anyio.create_memory_object_stream[SessionMessage](math.inf)
        with to_session, incoming, outgoing, from_session:
            async with (
                self._session_on(incoming, outgoing),
                in_background(_write(from_session, stream)),
                in_background(self._read(stream, to_session)),
            ):
                await self._stopping.wait()

    async def _read(self, stream: Stream, session: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        with session:  # closing it ends the request that waits
            try:
                async for line in self._lines(stream):
                    if message := self._parse(line.strip()):
                        await session.send(message)
                self._fail(f"exited with code {(await stream.result()).get('exit_code')}")
            except Fault as fault:
                self._fail(str(fault))
            except (GuestError, SandboxDied) as error:
                self._fail(f"could not be run ({error})")

    async def _lines(self, stream: Stream) -> AsyncIterator[bytes]:
        splitter = LineSplitter(MAX_BYTES)
        async for data in stream:
            self._count(len(data), data.count(b"\n"))
            for line in splitter.feed(data):
                yield line
        for line in splitter.feed(b""):
            yield line

    def _parse(self, line: bytes) -> SessionMessage | None:
        """Returns the message in a line; None for a banner or a line of a log, which many servers print here."""
        try:
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValidationError:
            if _is_meant_as_answer(line):  # so no other will come
                raise Fault(f"gave an answer that does not follow the protocol ({self._start_of(line)})") from None
            self._skipped = line[:200]
            return None
        self._skipped = b""
        return SessionMessage(message)

    def _start_of(self, line: bytes) -> str:
        return repr(self._masker.part(line[:200], cut_after=True).decode(errors="replace"))


def _is_meant_as_answer(line: bytes) -> bool:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and {"jsonrpc", "id"} <= value.keys() and "method" not in value


async def _write(session: MemoryObjectReceiveStream[SessionMessage], stream: Stream) -> None:
    with contextlib.suppress(GuestError, SandboxDied):  # the reader reports these
        async for each in session:
            await stream.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
