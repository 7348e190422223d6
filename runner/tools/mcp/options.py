"""What can be settled about a policy's servers before anything starts, without importing the SDK."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass

from agent_box.policies.policy import Policy
from agent_box.policies.settings import McpServer
from agent_box.runner.tools.mcp.remote import Remote, remote_for
from agent_box.runner.util.errors import UsageError

SECONDS = 60
_VARIABLE = "AGENT_BOX_MCP_TIMEOUT"


@dataclass(frozen=True)
class Options:
    """The MCP servers to start, and how long a call may take."""

    servers: dict[str, McpServer]
    call_seconds: int
    remotes: dict[str, Remote]  # for those among them that have a `url`

    @property
    def tokens(self) -> dict[str, str]:
        """The values that remote servers receive, by variable."""
        return {name: value for remote in self.remotes.values() for name, value in remote.tokens.items()}

    @property
    def start_seconds(self) -> int:
        """How long a server may take to start."""
        return max(self.call_seconds, SECONDS)


def options_for(policy: Policy, key_names: Collection[str] = ()) -> Options | None:
    """Returns the options for a policy's servers; None if every server is denied.

    This is the one place that says which servers may be used, and `remote_for` which addresses. `key_names` are the
    variables that may hold a model's key.
    """
    servers = {name: server for name, server in policy.mcp.items() if policy.offers(f"{name}__", "mcp")}
    if not servers:
        return None
    from agent_box.runner.util.extras import require_extra

    require_extra("mcp", f"Unless you deny it, the policy's MCP server {next(iter(servers))}")
    seconds = os.environ.get(_VARIABLE, "").strip() or str(SECONDS)
    if not re.fullmatch(r"[1-9][0-9]{0,5}", seconds):
        raise UsageError(f"{_VARIABLE} is {seconds[:40]!r}; set it to a whole number of seconds, such as 300.")
    remotes = {name: remote_for(name, policy, os.environ, key_names) for name, each in servers.items() if each.url}
    return Options(servers, int(seconds), remotes)
