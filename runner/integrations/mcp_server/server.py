"""Answers an MCP client's requests from a session."""

import base64
import contextlib
import re
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.runner import serve_loop
from mcp.shared.exceptions import MCPError

from agent_box import __version__
from agent_box.runner.api.outside import OutsideAgent, Reply
from agent_box.runner.integrations.mcp_server.elicitation import ElicitingApprover
from agent_box.runner.integrations.mcp_server.progress import Progress
from agent_box.runner.integrations.mcp_server.wire import message_streams
from agent_box.runner.model.types import ToolSpec
from agent_box.runner.tools.reading import READING_TOOLS
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.text import shorten

Context = ServerRequestContext[Any]


class ToolServer:
    """Serves one session's tools. The session is opened with its `approver`, and with `progress` as a subscriber."""

    def __init__(self) -> None:
        self.approver = ElicitingApprover()
        self.progress = Progress()

    async def serve(self, agent: OutsideAgent, source: int, sink: int, instructions: str | None) -> None:
        """Serves the client at two descriptors until it leaves, and then stops its calls."""
        connection = _Connection(agent, self.approver, self.progress)
        server: Server[None] = Server(
            "agent-box",
            version=__version__,
            instructions=instructions,
            on_list_tools=connection.list_tools,
            on_call_tool=connection.call_tool,
        )
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        try:
            async with message_streams(source, sink) as (incoming, outgoing):
                # Only the versions with a handshake, to which clients fall back. In later ones a server can't ask
                # anything between calls, as it must when a job wants a host.
                await serve_loop(server, incoming, outgoing, lifespan_state=None, init_options=options)
        finally:
            self.approver.client = None


class _Connection:
    """The handlers for one client."""

    def __init__(self, agent: OutsideAgent, approver: ElicitingApprover, progress: Progress) -> None:
        self._agent = agent
        self._approver = approver
        self._progress = progress
        self._listed: str | None = None  # the tools that the client knows of

    async def list_tools(self, _context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        tools = await self._agent.tools()
        self._listed = self._agent.tool_names()
        return types.ListToolsResult(tools=[_described(tool) for tool in tools])

    async def call_tool(self, context: Context, call: types.CallToolRequestParams) -> types.CallToolResult:
        client = self._approver.client = context.session
        wants_progress = (context.meta or {}).get("progress_token") is not None
        async with in_background(self._progress.report(client)) if wants_progress else contextlib.nullcontext():
            if not await self._agent.knows(call.name):
                text = f"There is no tool named {shorten(call.name, 100)!r}. The tools are: {self._agent.tool_names()}."
                raise MCPError(types.INVALID_PARAMS, text)
            reply = await self._agent.call(_name_of(client.client_params), call.name, call.arguments or {})
        if self._listed not in (None, self._agent.tool_names()):  # the policy has changed
            self._listed = None
            await client.send_tool_list_changed()
        return _result(reply)


def _described(tool: ToolSpec) -> types.Tool:
    hints = types.ToolAnnotations(read_only_hint=tool.name in READING_TOOLS)
    return types.Tool(name=tool.name, description=tool.description, input_schema=tool.parameters, annotations=hints)


def _result(reply: Reply) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=reply.text)]
    content += [types.ImageContent(data=base64.b64encode(data).decode(), mime_type=kind) for kind, data in reply.images]
    content += [types.TextContent(text=text) for text in reply.news]
    return types.CallToolResult(content=content, is_error=reply.is_error)


def _name_of(client: types.InitializeRequestParams | None) -> str:
    """Returns the client's own name for itself, in a form that is safe to show anywhere."""
    return re.sub(r"[^\w.-]+", "-", client.client_info.name[:60] if client else "").strip("-") or "client"
