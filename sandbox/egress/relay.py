"""Carries one HTTP exchange, or raw bytes, between a client and a server.

Messages are parsed and written anew, so that the server can't find a second request where the proxy saw one.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Generic, TypeVar

import h11

from agent_box.sandbox.egress.judge import Unreachable
from agent_box.sandbox.egress.link import Link
from agent_box.sandbox.egress.routes import Remote, describe_os_error

T = TypeVar("T")
Wire = TypeVar("Wire", Link, Remote)
Headers = list[tuple[bytes, bytes]]

MAX_HEAD_BYTES = 64 << 10
_ANSWER_SECONDS = 300  # of a server's silence, once its client has said everything
_FRAMING = {b"content-length", b"transfer-encoding"}
_ONE_HOP = {b"connection", b"keep-alive", b"upgrade", b"proxy-connection", b"proxy-authorization", b"http2-settings"}


class Peer(Generic[Wire]):
    """One side of an HTTP connection."""

    def __init__(self, wire: Wire, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.wire: Wire = wire
        self.http = h11.Connection(role, max_incomplete_event_size=MAX_HEAD_BYTES)

    async def receive(self) -> object:
        """Returns the next HTTP event, reading as much as that takes."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.wire.read())
        return event

    async def send(self, event: h11.Event) -> None:
        """Writes one HTTP event."""
        await self.wire.write(self.http.send(event) or b"")


def forwarded_headers(message: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    """Returns the headers to pass on: all but Host and those that concern one hop only."""
    dropped = _ONE_HOP | {b"host"} | (_tokens(message, b"connection") - _FRAMING)
    if _tokens(message, b"transfer-encoding"):
        dropped.add(b"content-length")
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


def connection_headers(message: h11.Request | h11.InformationalResponse) -> Headers:
    """Returns the headers that ask for an upgrade, or else for a close.

    No upgrade to HTTP/2 is passed on: it would carry requests for other hosts.
    """
    protocols = [value for name, value in message.headers if name == b"upgrade"]
    if protocols and not any(token.startswith((b"h2", b"http/")) for token in _tokens(message, b"upgrade")):
        return [(b"Connection", b"Upgrade"), (b"Upgrade", b", ".join(protocols))]
    return [(b"Connection", b"close")]


async def exchange(client: Peer[Link], request: h11.Request, remote: Remote, proxied: bool) -> None:
    """Carries one request and its response.

    It sends and receives at once, since a server may answer before it has the body. Raises `Unreachable`.
    """
    server = Peer(remote, h11.CLIENT)
    with _server_failures():
        await server.send(request)
        with _running(_upload(client, server)) as upload, _running(_answer(server, client, proxied)) as answer:
            await asyncio.wait([upload, answer], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                upload.result()
                await asyncio.wait([answer], timeout=_ANSWER_SECONDS)
            if not answer.done():
                raise TimeoutError
            if isinstance(response := answer.result(), h11.Response):
                await client.send(_renewed(response))
                await _download(server, client)
                return
            await upload
        headers = forwarded_headers(response) + connection_headers(response)
        await client.send(h11.InformationalResponse(status_code=101, headers=headers, reason=response.reason))
        await client.wire.write(server.http.trailing_data[0])
        await splice(client.wire, remote, client.http.trailing_data[0])


async def splice(client: Link, remote: Remote, first: bytes) -> None:
    """Carries raw bytes both ways, starting with `first` from the client. Each direction ends by itself."""

    async def send() -> None:
        with contextlib.suppress(OSError):
            await remote.write(first)
            while data := await client.read():
                await remote.write(data)
            await remote.end()

    with contextlib.suppress(OSError), _running(send()) as sending:
        while data := await _while_wanted(remote.read, client):
            await client.write(data)
        await client.end()
        await sending


async def _while_wanted(read: Callable[[], Awaitable[T]], client: Link) -> T:
    """Waits for a read from the server.

    A client that has gone looks half-closed, so from then on the server's silence is limited.
    """
    while True:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS) as silence:
                return await read()
        except TimeoutError:
            if client.ended or not silence.expired():
                raise


async def _upload(client: Peer[Link], server: Peer[Remote]) -> None:
    with contextlib.suppress(OSError):  # the server's answer, or the lack of one, says more
        while isinstance(event := await client.receive(), h11.Data):
            await server.send(event)
        await server.send(h11.EndOfMessage())


async def _answer(server: Peer[Remote], client: Peer[Link], proxied: bool) -> h11.Response | h11.InformationalResponse:
    while isinstance(event := await _from_server(server), h11.InformationalResponse) and event.status_code != 101:
        if client.http.their_http_version == b"1.1":
            await client.send(
                h11.InformationalResponse(status_code=event.status_code, headers=forwarded_headers(event))
            )
    assert isinstance(event, h11.Response | h11.InformationalResponse)
    if proxied and event.status_code == 407:
        raise Unreachable("the runner's own proxy answered 407")
    return event


async def _download(server: Peer[Remote], client: Peer[Link]) -> None:
    while isinstance(event := await _while_wanted(lambda: _from_server(server), client.wire), h11.Data):
        await client.send(event)
    await client.send(h11.EndOfMessage())


async def _from_server(server: Peer[Remote]) -> object:
    try:
        return await server.receive()
    except h11.RemoteProtocolError:
        raise Unreachable("it hung up, or did not answer in HTTP") from None


def _renewed(response: h11.Response) -> h11.Response:
    return h11.Response(status_code=response.status_code, headers=forwarded_headers(response), reason=response.reason)


def _tokens(message: h11.Request | h11.Response | h11.InformationalResponse, header: bytes) -> set[bytes]:
    return {token.strip().lower() for name, value in message.headers if name == header for token in value.split(b",")}


@contextlib.contextmanager
def _server_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unreachable(describe_os_error(error)) from None


@contextlib.contextmanager
def _running(work: Coroutine[None, None, T]) -> Iterator[asyncio.Task[T]]:
    task = asyncio.create_task(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # unwanted, unless the task is awaited
    try:
        yield task
    finally:
        task.cancel()
