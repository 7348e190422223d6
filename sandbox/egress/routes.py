"""From a permitted host to an open connection: resolve once, check the addresses, and connect to those."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from agent_box.sandbox.egress.addresses import RUNNER, Target, ip_literal, is_fake_ip, why_forbidden
from agent_box.sandbox.egress.judge import Forbidden, PrivateAddress, Unreachable
from agent_box.sandbox.egress.upstream import Upstream, upstream_for
from agent_box.sandbox.guest.proxy import CHUNK
from agent_box.sandbox.threads import in_thread

FAKE_IP_VARIABLE = "AGENT_BOX_FAKE_IP_DNS"
_CONNECT_SECONDS = 30
_NEXT_ADDRESS_SECONDS = 3
_ADVISORY_LOOKUP_SECONDS = 2


@dataclass(frozen=True)
class Remote:
    """An open connection to a server, or to the host's own proxy."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def read(self) -> bytes:
        """Returns the next bytes. Empty at the end."""
        return await self.reader.read(CHUNK)

    async def write(self, data: bytes) -> None:
        """Sends bytes, and waits for room."""
        self.writer.write(data)
        await self.writer.drain()

    async def end(self) -> None:
        """Says that no more bytes follow, where the transport can."""
        if self.writer.can_write_eof():
            self.writer.write_eof()


@dataclass(frozen=True)
class Route:
    """The checked way to a target: directly to its addresses, or through the host's own proxy."""

    target: Target
    addresses: Sequence[str]
    upstream: Upstream | None
    tunnel: bool

    @property
    def forwarder(self) -> Upstream | None:
        """The proxy that requests are addressed to, if they are not addressed to the server itself."""
        return self.upstream if self.upstream and self.upstream.speaks_http and not self.tunnel else None

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Remote]:
        """Opens a connection for the block. Raises `Unreachable`."""
        with contextlib.ExitStack() as stack:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    remote = await self._dial()
                    stack.callback(remote.writer.transport.abort)
                    remote.writer.transport.set_write_buffer_limits(1, 0)  # so that aborting loses nothing written
                    if self.upstream and not self.forwarder:
                        await self.upstream.tunnel(remote.reader, remote.writer, self.target)
            except OSError as error:
                raise Unreachable(
                    ("the runner's own proxy failed: " if self.upstream else "") + describe_os_error(error)
                ) from None
            yield remote

    async def _dial(self) -> Remote:
        if self.upstream:
            return await _open(*self.upstream.address, tls=self.upstream.scheme == "https")
        for address in self.addresses[:-1]:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_NEXT_ADDRESS_SECONDS):
                    return await _open(address, self.target.port)
        return await _open(self.addresses[-1], self.target.port)


class Router:
    """Finds the route to a host that the judge has permitted."""

    def __init__(self, environ: Mapping[str, str], resolve: Callable[[str], Awaitable[Sequence[str]]]) -> None:
        self._environ = environ
        self._resolve = resolve

    async def route(self, target: Target, private: bool, tunnel: bool) -> Route:
        """Resolves a target and checks its addresses. Raises `Forbidden` or `Unreachable`."""
        scheme = "https" if tunnel else "http"
        upstream = None if _is_runner(target.host) else upstream_for(self._environ, scheme, target)
        if why_forbidden(target.host, private):
            raise _refusal(target.host, target)
        try:
            async with asyncio.timeout(_ADVISORY_LOOKUP_SECONDS if upstream else _CONNECT_SECONDS):
                addresses = await self._addresses(target.host)
        except OSError as error:
            if not upstream:  # behind a proxy, it is common that only the proxy can resolve names
                raise Unreachable(f"its name was not resolved ({describe_os_error(error)})") from None
            addresses = []
        trusts_fakes = self._environ.get(FAKE_IP_VARIABLE) == "1"
        usable = [
            address
            for address in addresses
            if not why_forbidden(address, private) or (trusts_fakes and is_fake_ip(address, target.host))
        ]
        others = [address for address in addresses if address not in usable]
        if others and (upstream or not usable):  # a proxy might pick any of them
            fakes = [address for address in others if is_fake_ip(address, target.host)]
            raise _refusal((fakes or others)[0], target)  # a fake IPv6 address looks like any private one
        return Route(target, usable, upstream, tunnel)

    async def _addresses(self, host: str) -> Sequence[str]:
        if ip_literal(host):
            return [host]
        return ["127.0.0.1", "::1"] if _is_runner(host) else await self._resolve(host)


async def lookup(host: str) -> list[str]:
    """Resolves a name. An address of each family comes first, so that a broken family costs a single attempt."""
    found = await in_thread(lambda: socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    leaders = [found[0], *[entry for entry in found if entry[0] != found[0][0]][:1]]
    return list(dict.fromkeys(str(entry[4][0]) for entry in [*leaders, *found]))


def describe_os_error(error: OSError) -> str:
    """Words a network error as a short phrase."""
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return error.strerror or str(error)


def _refusal(address: str, target: Target) -> Forbidden:
    if reason := why_forbidden(address, private=True):
        return Forbidden(reason)
    if is_fake_ip(address, target.host):
        cause = "the address is not public, but one that a fake-IP DNS such as Clash's or Surge's gives"
        return Forbidden(f"{cause}; if the runner's machine has one, set {FAKE_IP_VARIABLE}=1 there")
    return PrivateAddress(why_forbidden(address, private=False))


def _is_runner(host: str) -> bool:
    address = ip_literal(host)
    return address.is_loopback if address else host in (RUNNER, "localhost")


async def _open(host: str, port: int, tls: bool = False) -> Remote:
    return Remote(*await asyncio.open_connection(host, port, ssl=tls or None, limit=CHUNK))
