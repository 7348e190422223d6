"""The optional SDK."""

import subprocess
import sys

import pytest

from agent_box.policies.policy import Policy
from agent_box.policies.settings import McpServer
from agent_box.runner.tools.mcp.options import options_for
from agent_box.runner.util.errors import UsageError


def test_the_sdk_is_needed_only_for_a_server(monkeypatch):
    core = "agent_box.runner.api.session, agent_box.runner.enforcement.gate"
    loaded = f"import sys, {core}; print([m for m in sys.modules if m.startswith('mcp')])"
    assert subprocess.check_output([sys.executable, "-c", loaded], text=True) == "[]\n"
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(UsageError, match=r"MCP server t needs the `mcp` extra; install it with:\n.* install .*\[mcp"):
        options_for(Policy(mcp={"t": McpServer(("t",))}))
