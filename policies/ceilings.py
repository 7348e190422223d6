"""The organisation's lists of hosts, images and MCP servers, and its lock on allow rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from agent_box.policies import images
from agent_box.policies.decision import Decision, Rule
from agent_box.policies.hosts import HostRules

LISTS = ("hosts", "images", "mcp_servers")
ORGANISATION_KEYS = ("max_mode", "models", "audit_log", *LISTS, "lock_allow")


@dataclass(frozen=True)
class AllowList:
    """One of the lists, as one of the organisation's files has it. It prints as a phrase that names both."""

    key: str
    patterns: tuple[str, ...]
    origin: str = field(compare=False)

    def __str__(self) -> str:
        return f"the organisation's {self.key} ({self.origin})"

    @cached_property
    def as_host_rules(self) -> HostRules:
        """The patterns, which mean what they would in `net` rules."""
        return HostRules([Rule("allow", "net", pattern, self.origin) for pattern in self.patterns])


@dataclass(frozen=True)
class Ceilings:
    """What no later layer, flag or answer can go beyond. A thing must be in each file's list, where it has one."""

    hosts: tuple[AllowList, ...] = ()
    images: tuple[AllowList, ...] = ()
    mcp_servers: tuple[AllowList, ...] = ()
    lock_allow: str | None = None  # where it is set

    def deny_host(self, host: str, port: int) -> Decision | None:
        """Returns the denial of a connection outside `hosts`, or None."""
        listed = _first_without(self.hosts, lambda each: bool(each.as_host_rules.match(host, port)))
        return _denial(f"it is not among {listed}") if listed else None

    def deny_server(self, name: str) -> Decision | None:
        """Returns the denial of an MCP server outside `mcp_servers`, or None."""
        listed = _first_without(self.mcp_servers, lambda each: any(fnmatchcase(name, one) for one in each.patterns))
        return _denial(f"the server {name} is not among {listed}") if listed else None

    def deny_builds(self) -> Decision | None:
        """Returns the denial of every image build, or None. The engine runs those, and not through the proxy."""
        return _denial(f"an image build can't be held to {self.hosts[0]}") if self.hosts else None

    def list_without_image(self, name: str) -> AllowList | None:
        """Returns a list of `images` that lacks this one, if there is any."""
        return _first_without(self.images, lambda each: any(images.matches(name, one) for one in each.patterns))

    @property
    def lock(self) -> str:
        """A phrase that names `lock_allow` and its place."""
        return f"the organisation's lock_allow ({self.lock_allow})"


def _denial(reason: str) -> Decision:
    return Decision("deny", reason, by_ceiling=True)


def _first_without(lists: Sequence[AllowList], has: Callable[[AllowList], bool]) -> AllowList | None:
    return next((each for each in lists if not has(each)), None)
