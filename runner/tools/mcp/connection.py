"""The SDK's session with one server, over any transport. What the server sends is not trusted."""

import abc
import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import mcp_types as types
from mcp import ClientSession, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from agent_box import __version__
from agent_box.runner.tools.mcp.listing import ToolFilter
from agent_box.runner.util.aio import in_background, uninterrupted
from agent_box.runner.util.masking import Masker
from agent_box.runner.util.text import plural, shorten
from agent_box.sandbox.container import Container
from agent_box.sandbox.watchdog import awake_timeout

T = TypeVar("T")

# From the start of one call to the start of the next.
MAX_BYTES = 16 << 20
MAX_MESSAGES = 10_000


class Fault(Exception):
    """The server misbehaved and has been stopped. The message goes on from its name."""


class Forgotten(Fault):
    """A remote server no longer knows the session, and so has not acted on the request."""


class Refusal(Exception):
    """The server answered with an error, and can be asked again."""


class Connection(abc.ABC):
    """One session with an MCP server. A subclass carries its messages."""

    def __init__(self, masker: Masker) -> None:
        self.tool_filter = ToolFilter()
        self.trouble: str | None = None  # why it can no longer be asked
        self._masker = masker
        self._session: asyncio.Future[ClientSession] = asyncio.get_running_loop().create_future()
        self._stopping = asyncio.Event()
        self._bytes = 0
        self._messages = 0
        # A task of its own, because the SDK's session must end in the task that began it.
        self._serving = asyncio.create_task(self._serve())

    async def ask(self, request: Callable[[ClientSession], Awaitable[T]], seconds: int) -> T:
        """Makes a request of the server, and raises `Refusal` or `Fault` if that fails.

        Cancelling it stops the server, so that nothing of this call runs into the next.
        """
        self._bytes = 0
        self._messages = 0
        kind = Fault
        try:
            async with awake_timeout(seconds), in_background(self._put(request)) as answer:
                either: list[asyncio.Future[Any]] = [answer, self._serving]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if answer.done():
                    return answer.result()
        except asyncio.CancelledError:
            await self.stop()
            raise
        except TimeoutError:
            self._fail(f"timed out: it did not answer within {plural(seconds, 'second')}")
        except SessionNotFoundError:
            kind = Forgotten
            self._fail("has ended the session")
        except ConnectionClosedError:
            pass  # the transport may yet say why
        except MCPError as error:
            if error.code == types.PARSE_ERROR:  # the SDK's message has cut pieces of the answer, which elude masking
                self._fail("gave an answer that does not follow the protocol")
            if not self.trouble:
                raise Refusal(self._masker(error.message)) from None
        except ValidationError:
            self._fail("gave an answer that does not follow the protocol")
        except RuntimeError as error:  # the SDK's word for a version or a kind of answer that it can't take
            self._fail(f"can't be used ({self._quote(str(error))})")
        await self.stop()
        self._fail("closed the connection before it had answered")
        raise kind(self.report())

    async def stop(self) -> None:
        """Ends the session, and returns once nothing of it is left."""
        self._stopping.set()
        await uninterrupted(self._serving)

    def report(self) -> str:
        """Says what went wrong."""
        return f"{self.trouble}." + self.last_words()

    @abc.abstractmethod
    def last_words(self) -> str:
        """Returns sentences, each after a space, on what else the server gave away about a failure."""

    @abc.abstractmethod
    def outlives_move_to(self, container: Container) -> bool:
        """Whether the server is still there, now that the session's container is this one."""

    @abc.abstractmethod
    async def _serve(self) -> None:
        """Opens the transport, and holds a session on it until `_stopping` is set."""

    @contextlib.asynccontextmanager
    async def _session_on(self, incoming: Any, outgoing: Any) -> AsyncIterator[None]:
        """Offers a session on a transport's two streams while the block runs."""
        async with ClientSession(
            incoming,
            outgoing,
            client_info=types.Implementation(name="agent-box", version=__version__),
            middleware=[self.tool_filter],
            validate_tool_results=False,  # that would run the server's own patterns on the host
        ) as session:
            if not self._session.done():
                self._session.set_result(session)
            yield

    async def _put(self, request: Callable[[ClientSession], Awaitable[T]]) -> T:
        return await request(await self._session)

    def _fail(self, trouble: str) -> None:
        self.trouble = self.trouble or trouble

    def _quote(self, text: str) -> str:
        return shorten(self._masker(text), 200)

    def _count(self, size: int, messages: int) -> None:
        """Raises `Fault` once the server has sent too much."""
        self._bytes += size
        self._messages += messages
        if self._bytes > MAX_BYTES or self._messages > MAX_MESSAGES:
            raise Fault(f"sent more than {MAX_BYTES >> 20} MiB or {MAX_MESSAGES:,} lines for one call")
