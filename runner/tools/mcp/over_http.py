"""A remote server, which the host reaches by the SDK's HTTP transports."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from agent_box import __version__
from agent_box.policies import hosts
from agent_box.policies.decision import Decision
from agent_box.policies.settings import McpServer
from agent_box.runner.tools.mcp.connection import MAX_BYTES, Connection, Fault
from agent_box.runner.tools.mcp.pinned import OtherOrigin, PinnedTransport
from agent_box.runner.tools.mcp.remote import Remote
from agent_box.runner.util.extras import socks_advice
from agent_box.runner.util.masking import Masker
from agent_box.sandbox.container import Container
from agent_box.sandbox.egress.addresses import Target
from agent_box.sandbox.egress.judge import Forbidden, PrivateAddress, Unreachable
from agent_box.sandbox.egress.routes import Route, Router, lookup

_CONNECT_SECONDS = 30
_GOODBYE_SECONDS = 2


class HttpConnection(Connection):
    """One session with a remote server."""

    def __init__(
        self, server: McpServer, remote: Remote, record: Callable[[str, Decision], None], masker: Masker
    ) -> None:
        """`record` logs the decision on its host."""
        self._server = server
        self._remote = remote
        self._record = record
        self._name = hosts.pattern_for(remote.host, remote.port)
        self._scope = anyio.CancelScope()
        self._status = 0  # of the last answer to a message
        super().__init__(masker)

    async def stop(self) -> None:
        was_open = self._session.done() and not self._session.cancelled()
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + _GOODBYE_SECONDS * was_open)
        await super().stop()

    def last_words(self) -> str:
        if self._status in (404, 405) and not self._server.type and httpx2.URL(self._server.url).path.endswith("/sse"):
            return f" It answered HTTP {self._status}; a server of the older kind needs `type: sse`."
        return f" It answered HTTP {self._status}." if self._status >= 300 else ""

    def outlives_move_to(self, container: Container) -> bool:
        return True

    async def _serve(self) -> None:
        with self._scope:
            try:
                transport = PinnedTransport(self._server, self._remote, await self._route())
                async with contextlib.AsyncExitStack() as stack, self._session_on(*await self._open(transport, stack)):
                    await self._stopping.wait()
            except Exception as error:  # the SDK's tasks raise whatever they met, in groups
                self._fail(self._explain(error))

    async def _route(self) -> Route:
        """Resolves the host once, checks its addresses as the proxy does, and logs the decision. Raises `Fault`."""
        remote = self._remote
        if remote.lack:
            raise Fault(remote.lack.rstrip("."))
        decision = remote.decision
        try:
            if remote.allowed:
                is_tls = self._server.url.lower().startswith("https:")
                return await Router(os.environ, lookup).route(Target(remote.host, remote.port), remote.private, is_tls)
        except Forbidden as why:
            fix = f": net({self._name})" if isinstance(why, PrivateAddress) else ""
            decision = Decision("deny", f"{why}{fix}")
        finally:
            self._record(self._name, decision)
        raise Fault(f"may not be reached: {decision.reason}")

    async def _open(self, pinned: PinnedTransport, stack: contextlib.AsyncExitStack) -> Any:
        """Opens the SDK's transport, and returns its two streams."""
        client = httpx2.AsyncClient(
            transport=_Watched(pinned, self._watch, self._take),
            headers={"user-agent": f"agent-box/{__version__}"},
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),  # each request has a time limit of ours
            trust_env=False,
        )
        url = str(pinned.url)
        if self._server.type == "sse":
            transport = sse_client(url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_BYTES)
        else:
            await stack.enter_async_context(client)
            transport = streamable_http_client(url, http_client=client, max_sse_event_size=MAX_BYTES)
        return await stack.enter_async_context(transport)

    def _watch(self, request: httpx2.Request, outcome: httpx2.Response | Exception) -> None:
        """Ends the session for a failure that the SDK would pass over, or word without its cause."""
        if request.method != "POST" and self._server.type != "sse":  # the optional stream, and the goodbye
            return
        if isinstance(outcome, Exception):
            self._give_up(self._explain(outcome))
        elif outcome.status_code == 401:
            given = ", ".join(self._server.received_variables)
            fix = f"check {given}" if given else "agent-box can't sign in, so give it a token under `headers`"
            self._give_up(f"wants other credentials (HTTP 401); {fix}")
        else:
            self._status = outcome.status_code
            if self._server.type == "sse" and outcome.is_error:
                self._give_up("refused a request")

    def _take(self, size: int, responses: int) -> None:
        try:
            self._count(size, responses)
        except Fault as fault:
            self._give_up(str(fault))
            raise

    def _give_up(self, trouble: str) -> None:
        self._fail(trouble)
        self._stopping.set()
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + _GOODBYE_SECONDS)

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Fault):
            return str(error)
        if isinstance(error, ImportError) and "socksio" in str(error):
            return f"could not be reached: {socks_advice()}"
        cause = self._quote(str(error) or type(error).__name__)
        if isinstance(error, OtherOrigin):
            return f"redirects to another origin, {cause}, which is refused; if you trust it, make that the `url`"
        if isinstance(error, Unreachable | httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            return f"could not be reached at {self._name} ({cause})"
        return f"failed ({cause})"


class _Watched(httpx2.AsyncBaseTransport):
    """Tells `watch` how each request ended, and `take` of each response and the size of each piece of it."""

    def __init__(
        self,
        inner: httpx2.AsyncBaseTransport,
        watch: Callable[[httpx2.Request, httpx2.Response | Exception], None],
        take: Callable[[int, int], None],
    ) -> None:
        self._inner = inner
        self._watch = watch
        self._take = take

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            self._take(0, 1)
            response = await self._inner.handle_async_request(request)
            if response.headers.get("content-encoding", "identity") != "identity":
                await response.aclose()
                raise Fault("sent a compressed answer, though it was asked not to")
        except Exception as error:
            self._watch(request, error)
            raise
        self._watch(request, response)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Counted(response.stream, self._take)
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()


class _Counted(httpx2.AsyncByteStream):
    def __init__(self, inner: httpx2.AsyncByteStream, take: Callable[[int, int], None]) -> None:
        self._inner = inner
        self._take = take

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._inner:
            self._take(len(piece), 0)
            yield piece

    async def aclose(self) -> None:
        await self._inner.aclose()
