"""One process of a server: the SDK's session, carried over the sandbox's channel. What it sends is not trusted."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import anyio
import mcp_types as types
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import ClientSession, MCPError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from agent_box import __version__
from agent_box.runner.util.aio import in_background, uninterrupted
from agent_box.runner.util.masking import Masker
from agent_box.runner.util.text import plural, shorten
from agent_box.sandbox.channel import Stream
from agent_box.sandbox.container import Container
from agent_box.sandbox.errors import GuestError, SandboxDied
from agent_box.sandbox.watchdog import awake_timeout

T = TypeVar("T")

# From the start of one call to the start of the next.
MAX_BYTES = 16 << 20
MAX_MESSAGES = 10_000


class Fault(Exception):
    """The server misbehaved and has been stopped. The message goes on from its name."""


class Refusal(Exception):
    """The server answered with an error, and can be asked again."""


class Connection:
    """One running process of an MCP server, and the SDK's session with it."""

    def __init__(self, container: Container, process: Mapping[str, object], masker: Masker) -> None:
        self.container = container
        self._masker = masker
        self._session: asyncio.Future[ClientSession] = asyncio.get_running_loop().create_future()
        self._stopping = asyncio.Event()
        self._bytes = 0
        self._messages = 0
        self._greeted = False
        self._errors = ""
        self.trouble: str | None = None  # why it can no longer be asked
        self._serving = asyncio.create_task(self._serve(process))

    async def ask(self, request: Callable[[ClientSession], Awaitable[T]], seconds: int) -> T:
        """Makes a request of the server, and raises `Refusal` or `Fault` if that fails.

        Cancelling it stops the server, so that nothing of this call runs into the next.
        """
        self._bytes = 0
        self._messages = 0
        try:
            async with awake_timeout(seconds):
                return await request(await self._session)
        except asyncio.CancelledError:
            await self.stop()
            raise
        except TimeoutError:
            self._fail(f"timed out: it did not answer within {plural(seconds, 'second')}")
        except MCPError as error:
            if not self.trouble:
                raise Refusal(error.message) from None
        except ValidationError:
            self._fail("gave an answer that does not follow the protocol")
        except RuntimeError as error:  # the SDK's word for a version or a kind of answer that it can't take
            self._fail(f"can't be used ({shorten(self._masker(str(error)), 200)})")
        await self.stop()
        raise self.container.death or Fault(self.report())

    async def stop(self) -> None:
        """Stops the server, and returns once its processes are gone."""
        self._stopping.set()
        await uninterrupted(self._serving)

    def report(self) -> str:
        """Says what went wrong, with the end of the server's stderr."""
        return f"{self.trouble}." + self.last_words()

    def last_words(self) -> str:
        """Quotes the end of the server's stderr, masked; empty if there is none."""
        errors = self._masker.part(self._errors.encode(errors="replace"), cut_before=True).decode().strip()
        return f" The end of its stderr:\n{errors}" if errors else ""

    def _fail(self, trouble: str) -> None:
        self.trouble = self.trouble or trouble

    async def _serve(self, process: Mapping[str, object]) -> None:
        """Runs the server's process.

        It is a task of its own, because the SDK's session must end in the task that began it.
        """
        try:
            async with self.container.stream("piped", **process) as stream:
                await self._carry(stream)
        except SandboxDied as death:
            if not self._session.done():
                self._session.set_exception(death)
        else:
            self._errors = str(stream.outcome.get("errors", "")) if isinstance(stream.outcome, dict) else ""

    async def _carry(self, stream: Stream) -> None:
        to_session, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_session = anyio.create_memory_object_stream[SessionMessage](math.inf)
        client = types.Implementation(name="agent-box", version=__version__)
        with to_session, incoming, outgoing, from_session:
            async with (
                # Validating results would run the server's own patterns on the host.
                ClientSession(incoming, outgoing, client_info=client, validate_tool_results=False) as session,
                in_background(_write(from_session, stream)),
                in_background(self._read(stream, to_session)),
            ):
                if not self._session.done():
                    self._session.set_result(session)
                await self._stopping.wait()

    async def _read(self, stream: Stream, session: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        with session:  # closing it ends the request that waits
            try:
                line = bytearray()
                async for data in stream:
                    self._count(data)
                    *ends, rest = data.split(b"\n")
                    for end in ends:
                        if message := self._parse(bytes(line + end).strip()):
                            await session.send(message)
                        line.clear()
                    line += rest
                self._fail(f"exited with code {(await stream.result()).get('exit_code')}")
            except Fault as fault:
                self._fail(str(fault))
            except (GuestError, SandboxDied) as error:
                self._fail(f"could not be run ({error})")

    def _count(self, data: bytes) -> None:
        self._bytes += len(data)
        self._messages += data.count(b"\n")
        if self._bytes > MAX_BYTES or self._messages > MAX_MESSAGES:
            raise Fault(f"sent more than {MAX_BYTES >> 20} MiB or {MAX_MESSAGES:,} lines for one call")

    def _parse(self, line: bytes) -> SessionMessage | None:
        try:
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValidationError:
            if not (line and self._greeted):  # many a launcher prints a banner first
                return None
            start = self._masker.part(line[:200], cut_after=True).decode(errors="replace")
            raise Fault(f"printed something that is not an MCP message ({start!r})") from None
        self._greeted = True
        return SessionMessage(message)


async def _write(session: MemoryObjectReceiveStream[SessionMessage], stream: Stream) -> None:
    with contextlib.suppress(GuestError, SandboxDied):  # the reader reports these
        async for each in session:
            await stream.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
