"""The host's own proxy: when it applies, and how to get through it."""

import asyncio
import base64
import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from agent_box.sandbox.egress.addresses import Target, ip_literal
from agent_box.sandbox.egress.judge import Unreachable

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


@dataclass(frozen=True)
class Upstream:
    """The host's own HTTP or SOCKS proxy, with its credentials."""

    scheme: str
    address: Target
    user: bytes = field(repr=False)
    password: bytes = field(repr=False)

    @property
    def speaks_http(self) -> bool:
        """Whether it is an HTTP proxy, and not a SOCKS one."""
        return self.scheme.startswith("http")

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        """The headers that log in to it, if it has credentials."""
        token = base64.b64encode(self.user + b":" + self.password)
        return [(b"Proxy-Authorization", b"Basic " + token)] if self.user or self.password else []

    async def tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, target: Target) -> None:
        """Asks the proxy, on an open connection, for a tunnel to `target`. Raises `Unreachable`."""
        try:
            if self.speaks_http:
                await self._connect(reader, writer, target)
            else:
                await self._socks(reader, writer, target)
        except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            raise Unreachable("the runner's own proxy gave no proper answer") from None

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, target: Target) -> None:
        writer.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n".encode())
        writer.write(b"".join(b"%s: %s\r\n" % header for header in self.headers) + b"\r\n")
        status = re.match(rb"HTTP/1\.[01] (\d{3})", await reader.readuntil(b"\r\n\r\n"))
        if not status or not status[1].startswith(b"2"):
            raise Unreachable(f"the runner's own proxy answered {status[1].decode() if status else 'without HTTP'}")

    async def _socks(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, target: Target) -> None:
        writer.write(b"\5\2\0\2" if self.user else b"\5\1\0")
        failed = (await reader.readexactly(2))[1]
        if failed == 2:  # it wants a password
            writer.write(b"\1" + _counted(self.user) + _counted(self.password))
            failed = (await reader.readexactly(2))[1]
        if failed:
            raise Unreachable("the runner's own proxy wants other credentials")
        if address := ip_literal(target.host):
            where = (b"\1" if address.version == 4 else b"\4") + address.packed
        else:
            where = b"\3" + _counted(target.host.encode())
        writer.write(b"\5\1\0" + where + target.port.to_bytes(2))
        _, failed, _, kind = await reader.readexactly(4)
        if failed:
            raise Unreachable(f"the runner's own proxy answered with SOCKS error {failed}")
        # The reply ends with an address and a port. A name, unlike an IPv4 or IPv6 address, starts with its length.
        address_bytes = {1: 4, 4: 16}.get(kind) or (await reader.readexactly(1))[0]
        await reader.readexactly(address_bytes + 2)


def upstream_for(environ: Mapping[str, str], scheme: str, target: Target) -> Upstream | None:
    """Returns the proxy that the host's variables name for a target, if any.

    As in curl, a variable in lower case comes before the same in capitals.
    """
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    name = next((name for name in names if environ.get(name, "").strip()), None)
    exempt = (environ.get("no_proxy") or environ.get("NO_PROXY", "")).lower().replace(",", " ").split()
    if name is None or any(_exempts(entry, target) for entry in exempt):
        return None
    value = environ[name].strip()
    with contextlib.suppress(ValueError):
        url = urlsplit(value if "://" in value else f"http://{value}")
        # An `@` further on means that an unescaped password was cut short, and part of it taken for the host.
        if url.scheme in _PORTS and url.hostname and "@" not in url.path + url.query + url.fragment:
            user = unquote_to_bytes(url.username or "")
            password = unquote_to_bytes(url.password or "")
            return Upstream(url.scheme, Target(url.hostname, url.port or _PORTS[url.scheme]), user, password)
    raise Unreachable(f"the runner's {name} is not an http://, https:// or socks5:// address; correct or unset it")


def _exempts(entry: str, target: Target) -> bool:
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", entry):
        return int(with_port[2]) == target.port and _exempts(with_port[1], target)
    if entry == "*":
        return True
    if address := ip_literal(target.host):
        try:
            return address in ip_network(entry.strip("[]"), strict=False)
        except ValueError:
            return False
    return f".{target.host}".endswith("." + entry.lstrip("*").strip("."))


def _counted(data: bytes) -> bytes:
    return bytes([len(data[:255])]) + data[:255]
