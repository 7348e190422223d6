"""What can be settled about a policy's servers before anything starts, without importing the SDK."""

import importlib.util
import os
import re
from dataclasses import dataclass

from agent_box.policies.policy import Policy
from agent_box.policies.settings import McpServer
from agent_box.runner.util.errors import UsageError

SECONDS = 60
_VARIABLE = "AGENT_BOX_MCP_TIMEOUT"


@dataclass(frozen=True)
class Options:
    """The MCP servers to start, and how long a call may take."""

    servers: dict[str, McpServer]
    call_seconds: int

    @property
    def start_seconds(self) -> int:
        """How long a server may take to start."""
        return max(self.call_seconds, SECONDS)


def options_for(policy: Policy) -> Options | None:
    """Returns the options for a policy's servers; None if every server is denied."""
    servers = {name: server for name, server in policy.mcp.items() if policy.offers(f"{name}__", "mcp")}
    if not servers:
        return None
    if not (importlib.util.find_spec("mcp") and importlib.util.find_spec("mcp_types")):
        raise UsageError(
            f"The policy names the MCP server {next(iter(servers))}, which needs the `mcp` extra; "
            "install again from '/path/to/agent-box[mcp]', or pass --deny for that server."
        )
    seconds = os.environ.get(_VARIABLE, "").strip() or str(SECONDS)
    if not re.fullmatch(r"[1-9][0-9]{0,5}", seconds):
        raise UsageError(f"{_VARIABLE} is {seconds[:40]!r}; set it to a whole number of seconds, such as 300.")
    return Options(servers, int(seconds))
