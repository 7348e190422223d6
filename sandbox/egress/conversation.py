"""One client's connection to the proxy: each of its requests is judged, then carried or turned down."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Iterator

import h11

from agent_box.sandbox.egress import hello, relay
from agent_box.sandbox.egress.addresses import Target, ip_literal, normal_host, parse_target
from agent_box.sandbox.egress.judge import BadRequest, Forbidden, Judge, PrivateAddress, Unreachable
from agent_box.sandbox.egress.link import Link
from agent_box.sandbox.egress.routes import Remote, Route, Router

_logger = logging.getLogger(__name__)

_HEAD_SECONDS = 60
_URL = re.compile(r"http://([^/?#]*)([^#]*)", re.IGNORECASE)
_NOT_WEB = "only TLS and HTTP/1 may pass through a tunnel"


class _Answer(Exception):
    """The proxy's own response, which ends the connection."""

    def __init__(self, status: int, text: str) -> None:
        self.status = status
        self.text = text


class Conversation:
    """Serves one client's connection to the proxy."""

    def __init__(self, link: Link, judge: Judge, router: Router) -> None:
        self._link = link
        self._judge = judge
        self._router = router
        self._client = relay.Peer(link, h11.SERVER)
        self._method = b""

    async def run(self) -> None:
        """Serves requests until the client has finished, or one is turned down."""
        try:
            while request := await self._next_request():
                if request.method == b"CONNECT":
                    await self._tunnel(request)
                    return
                await self._forward(request)
        except _Answer as answer:
            await self._send_error(answer.status, answer.text)
        except BadRequest as error:
            await self._send_error(400, f"Bad request: {error}")
        except h11.RemoteProtocolError as error:
            await self._send_error(error.error_status_hint, f"Bad request: {error}")

    async def _next_request(self) -> h11.Request | None:
        http = self._client.http
        self._method = b""
        if http.our_state is h11.DONE and http.their_state is h11.DONE:
            http.start_next_cycle()
        if http.their_state is not h11.IDLE:
            return None
        try:
            async with asyncio.timeout(_HEAD_SECONDS):
                request = await self._client.receive()
        except TimeoutError:
            return None
        if not isinstance(request, h11.Request):
            return None
        self._method = request.method
        if len(request.target) + sum(len(name) + len(value) for name, value in request.headers) > relay.MAX_HEAD_BYTES:
            raise _Answer(431, f"Bad request: its head is over {relay.MAX_HEAD_BYTES >> 10} KiB")
        return request

    async def _forward(self, request: h11.Request) -> None:
        url = _URL.match(request.target.decode())
        if not url:
            raise BadRequest("this is a proxy; ask it for a whole http:// URL, or use CONNECT for HTTPS")
        target = parse_target(url[1].rpartition("@")[2], 80)
        with self._explained(target):
            route = await self._route(target, tunnel=False)
            if route.forwarder and request.method.upper() == b"TRACE":
                raise Forbidden("TRACE could echo the credentials of the runner's own proxy")
            async with route.connect() as remote:
                await self._exchange(request, _path(url[2]), route, remote)

    async def _tunnel(self, request: h11.Request) -> None:
        target = parse_target(request.target.decode())
        if not isinstance(await self._client.receive(), h11.EndOfMessage):
            raise BadRequest("CONNECT takes no body")
        with self._explained(target):
            route = await self._route(target, tunnel=True)
            async with route.connect() as remote:
                await self._client.send(h11.Response(status_code=200, headers=[], reason=b"Connection established"))
                await self._enter(route, remote)
            while inner := await self._next_request():
                path = _path_within(inner, target)
                async with route.connect() as remote:
                    await self._exchange(inner, path, route, remote)

    async def _enter(self, route: Route, remote: Remote) -> None:
        """Carries a tunnel's TLS, or its first plain request."""
        try:
            async with asyncio.timeout(_HEAD_SECONDS):
                first = self._client.http.trailing_data[0] or await self._link.read()
                if not first:
                    return
                if tls := first[0] == hello.HANDSHAKE:
                    first = await self._checked_hello(first, route.target)
        except TimeoutError:
            return
        if tls:
            await relay.splice(self._link, remote, first)
            return
        self._client = relay.Peer(self._link, h11.SERVER)
        self._client.http.receive_data(first)
        if re.match(rb"SSH-|PRI \* ", first):  # these wait for an answer, and would otherwise just time out
            raise Forbidden(_NOT_WEB)
        try:
            request = await self._next_request()
        except h11.RemoteProtocolError:
            raise Forbidden(_NOT_WEB) from None
        if request is None:
            raise Forbidden(_NOT_WEB)
        await self._exchange(request, _path_within(request, route.target), route, remote)

    async def _checked_hello(self, data: bytes, target: Target) -> bytes:
        reader = hello.Hello()
        while (names := reader.feed(data)) is None:
            if not (data := await self._link.read()):
                raise Forbidden("its TLS hello was cut off")
        if not names and not ip_literal(target.host):  # TLS has no way to name an address
            raise Forbidden("its TLS hello names no host")
        for name in names:
            if normal_host(f"[{name}]" if ":" in name else name) != target.host:
                raise Forbidden(f"its TLS hello names another host, {name[:100]!a}")
        return bytes(reader.received)

    async def _route(self, target: Target, tunnel: bool) -> Route:
        self._link.target = target
        self._link.private = False
        permit = await self._judge.permit(*target)
        self._link.private = permit.private
        _logger.debug("%s: %s", target, "allowed" if permit.allowed else "denied")
        if not permit.allowed:
            raise _denial(target, permit.reason)
        return await self._router.route(target, permit.private, tunnel)

    async def _exchange(self, request: h11.Request, path: str, route: Route, remote: Remote) -> None:
        host = str(route.target).removesuffix(":80")
        headers = [(b"Host", host.encode()), *relay.forwarded_headers(request), *relay.connection_headers(request)]
        if route.forwarder:
            path = f"http://{host}{path}"
            headers = headers + route.forwarder.headers
        outgoing = h11.Request(method=request.method, target=path, headers=headers)
        await relay.exchange(self._client, outgoing, remote, proxied=bool(route.forwarder))

    @contextlib.contextmanager
    def _explained(self, target: Target) -> Iterator[None]:
        """Turns a failure on the way to `target` into the proxy's answer, and logs how the connection ended."""
        started = time.monotonic()
        outcome = "cut off"
        try:
            yield
            outcome = "finished"
        except _Answer as answer:
            outcome = f"answered {answer.status}"
            raise
        except Forbidden as error:
            outcome = "refused"  # without the reason, which may quote a header
            self._judge.refused(target.host, target.port, str(error), private=isinstance(error, PrivateAddress))
            raise _denial(target, str(error)) from None
        except Unreachable as error:
            outcome = f"unreachable ({error})"
            raise _Answer(502, f"Could not reach {target}: {error}") from None
        finally:
            _logger.debug("%s: %s after %.3f s", target, outcome, time.monotonic() - started)

    async def _send_error(self, status: int, text: str) -> None:
        """Answers with the proxy's own error.

        The text is in the status line too, which is all that most programs show of a refused tunnel.
        """
        state = self._client.http.our_state
        if state is h11.SWITCHED_PROTOCOL and status == 403:
            await self._link.write(hello.ACCESS_DENIED)
        if state is not h11.IDLE and state is not h11.SEND_RESPONSE:
            return
        body = f"agent-box: {text}\n".encode(errors="replace")
        headers = [
            ("Content-Type", "text/plain; charset=utf-8"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        reason = re.sub(r"[^ -~]", "?", text[:1000])
        await self._client.send(h11.Response(status_code=status, headers=headers, reason=reason))
        if self._method != b"HEAD":
            await self._client.send(h11.Data(data=body))


def _denial(target: Target, reason: str) -> _Answer:
    return _Answer(403, f"Access to {target} denied" + (f": {reason}" if reason else ""))


def _path(rest: str) -> str:
    return rest if rest.startswith("/") else f"/{rest}"


def _path_within(request: h11.Request, target: Target) -> str:
    """Returns the path of a request inside a tunnel, which may name no other host than the tunnel's."""
    path = request.target.decode()
    named = [value.decode("latin-1") for name, value in request.headers if name == b"host"]
    if url := _URL.match(path):
        named = [*named, url[1]]
        path = _path(url[2])
    if request.method.upper() == b"CONNECT" or not (path.startswith("/") or path == "*"):
        raise Forbidden("a request in its tunnel asks to be passed on")
    for authority in named:
        if parse_target(authority, target.port).host != target.host:
            raise Forbidden(f"a request in its tunnel names another host, {authority[:100]!a}")
    return path
