"""Who decides on connections, and the ways in which one is turned down."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Permit:
    """A judge's decision on one connection."""

    allowed: bool
    reason: str = ""
    private: bool = False  # whether the host may be at a private or loopback address


class Judge(Protocol):
    """Decides which connections the proxy may make.

    Hosts are in normal form: lower-case ASCII with no trailing dot, or an IP address without brackets.
    """

    async def permit(self, host: str, port: int) -> Permit:
        """Decides on a connection.

        It may take minutes, is called concurrently, and is cancelled if the connection is dropped meanwhile.
        """

    def still_permits(self, host: str, port: int, *, private: bool) -> bool:
        """Says whether an open connection may go on after a change of the rules. It asks nobody.

        `private` says that its permit was for private addresses too.
        """

    def refused(self, host: str, port: int, reason: str, *, private: bool) -> None:
        """Hears that a permitted connection is refused after all. The client has not been told yet.

        `private` says that a permit for private addresses would have let it through.
        """


class Forbidden(Exception):
    """A permitted connection may not go on. The message is a phrase that says why."""


class PrivateAddress(Forbidden):
    """A host is at a private address, and its permit is only for public ones."""


class Unreachable(Exception):
    """A permitted connection failed. The message is a phrase that says why."""


class BadRequest(Exception):
    """The client sent something that is not a proxy request."""
