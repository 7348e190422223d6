"""Hosts and addresses: their one spelling, and which of them the sandbox may reach. All pure."""

import re
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Literal, NamedTuple

from agent_box.sandbox.egress.judge import BadRequest

Reach = Literal["public", "private", "never"]
RUNNER = "host.docker.internal"

_AUTHORITY = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+)(?::([0-9]{0,5}))?")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_METADATA_NAMES = ("metadata.google.internal", "metadata.goog")
_METADATA = tuple(
    map(
        ip_network,
        (
            "100.100.100.200",  # Alibaba
            "168.63.129.16",  # Azure
            "192.0.0.192",  # Oracle
            "fd00:c1::a9fe:a9fe",  # Oracle
            "fd00:ec2::/32",  # AWS
            "fd20:ce::254",  # Google
            "fd00:42::42",  # Scaleway
            "fd00:a9fe:a9fe::1",  # Akamai
        ),
    )
)
# Which of these `is_global` accepts depends on Python's patch release.
_NOT_PUBLIC = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20")))
_FAKE_IPS = ip_network("198.18.0.0/15")
_GLOBAL_UNICAST = ip_network("2000::/3")
_STANDS_FOR_IPV4 = tuple(map(ip_network, ("::ffff:0:0/96", "64:ff9b::/96")))
_ENDS_IN_IPV4 = tuple(map(ip_network, ("::/96", "::ffff:0:0:0/96", "64:ff9b:1::/48")))
_ISATAP = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")


class Target(NamedTuple):
    """A host, in normal form, and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_target(authority: str, default_port: int = 0) -> Target:
    """Parses `HOST[:PORT]`. Raises `BadRequest`."""
    match = _AUTHORITY.fullmatch(authority)
    if match:
        host = normal_host(match[1])
        port = int(match[2] or default_port)
        if host and 0 < port < 65536:
            return Target(host, port)
    raise BadRequest(f"{authority[:100]!r} is not a host and a port, such as example.com:443")


def normal_host(text: str) -> str | None:
    """Returns a host's normal form, or None if it is no host.

    Every spelling that a resolver would take for an address, such as `0x7f.1`, becomes that address.
    """
    name = text.lower().removesuffix(".")
    try:
        if text.startswith("[") and text.endswith("]"):
            address = IPv6Address(text[1:-1])
            return str(address.ipv4_mapped or address)
        if not text.isascii() or len(name) > 253 or not _NAME.fullmatch(name):
            return None
        return socket.inet_ntoa(socket.inet_aton(name)) if _NUMBER.fullmatch(name.rpartition(".")[2]) else name
    except (ValueError, OSError):
        return None


def ip_literal(host: str) -> IPv4Address | IPv6Address | None:
    """Returns the host as an IP address, or None if it is a name."""
    try:
        return ip_address(host.partition("%")[0])
    except ValueError:
        return None


def reach(host: str) -> Reach:
    """Classes a host as public, private or never to be reached. A name is judged without resolving it."""
    address = ip_literal(host)
    if address is None:
        return "never" if host in _METADATA_NAMES else "public"
    if any(address in network for network in _STANDS_FOR_IPV4):
        address = IPv4Address(address.packed[-4:])
    for each in (address, *_embedded(address)):
        if each.is_link_local or any(each in network for network in _METADATA):
            return "never"
    if not address.is_global or address.is_multicast or any(address in network for network in _NOT_PUBLIC):
        return "private"
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return "private"
    return "public" if all(each.is_global for each in _embedded(address)) else "private"


def why_forbidden(host: str, private: bool) -> str | None:
    """Returns why the host may not be reached, or None if it may. `private` allows private addresses."""
    kind = reach(host)
    if kind == "never":
        return f"{host} is a link-local or cloud metadata address, which no rule can allow"
    if kind == "private" and not private:
        return f"{host} is a private or loopback address, which needs an allow rule that names the host exactly"
    return None


def is_fake_ip(address: str, host: str) -> bool:
    """Whether the address that a name resolved to is in the range from which fake-IP DNS servers answer."""
    found = ip_literal(address)
    return bool(found and found in _FAKE_IPS and ip_literal(host) is None)


def _embedded(address: IPv4Address | IPv6Address) -> list[IPv4Address]:
    if isinstance(address, IPv4Address):
        return []
    found = [each for each in (address.sixtofour, *(address.teredo or ())) if each]
    if address.packed[8:12] in _ISATAP or any(address in network for network in _ENDS_IN_IPV4):
        found.append(IPv4Address(address.packed[-4:]))
    return found
