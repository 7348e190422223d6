"""Greets a server in the revision of the protocol that it speaks, and lists its tools."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp import ClientSession, MCPError
from mcp.shared.exceptions import ConnectionClosedError

from agent_box.runner.tools.mcp.specs import is_object_schema

MAX_PAGES = 100


@dataclass(frozen=True)
class Listing:
    """What a server offers."""

    tools: list[types.Tool]
    malformed: list[str]  # the names of the tools that can't be used
    instructions: str


class ToolFilter:
    """Middleware that takes malformed tools out of a list, since the SDK would refuse all of it for one."""

    def __init__(self) -> None:
        self.names: list[str] = []  # of all that were listed

    async def __call__(self, message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(listed := result.get("tools"), list):
            return result
        entries = [each if isinstance(each, dict) else {} for each in listed]
        self.names += [str(each.get("name") or "(no name)") for each in entries]
        return result | {"tools": list(filter(None, map(_usable, entries)))}


def _usable(entry: dict[str, Any]) -> dict[str, Any] | None:
    """Returns those parts of a tool that we use, so that a flaw in another part costs nothing."""
    schema = entry.get("inputSchema") or {}
    texts = {key: entry[key] for key in ("name", "title", "description") if isinstance(entry.get(key), str)}
    if not texts.get("name") or not is_object_schema(schema):
        return None
    given = {key: value for key, value in schema.items() if value is not None and key != "$schema"}
    return texts | {"inputSchema": given | {"type": "object"}}


async def greet(session: ClientSession, tool_filter: ToolFilter) -> Listing:
    """Agrees on a revision with the server, and returns what it offers."""
    await _negotiate(session)
    capabilities = session.server_capabilities
    tools = await _list_tools(session) if capabilities and capabilities.tools is not None else {}
    malformed = [name for name in dict.fromkeys(tool_filter.names) if name not in tools]
    return Listing(list(tools.values()), malformed, session.instructions or "")


async def _negotiate(session: ClientSession) -> None:
    """Tries the handshake, and then the discovery that replaced it in revision 2026-07-28.

    In this order, because a newer server must refuse the handshake, while an older one may ignore or die of a probe.
    """
    try:
        await session.initialize()
    except ConnectionClosedError:
        raise
    except MCPError as refusal:
        try:
            await session.discover()
        except MCPError:
            raise refusal from None


async def _list_tools(session: ClientSession) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        try:
            page = await session.list_tools(
                params=None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
            )
        except MCPError as error:
            if cursor != "" or isinstance(error, ConnectionClosedError):
                raise
            return tools
        new = {tool.name: tool for tool in page.tools if tool.name not in tools}
        tools |= new
        # An empty cursor is a cursor. But some servers mean the end by it, and then refuse it or start over.
        if page.next_cursor is None or (cursor == "" and not new and (page.tools or not page.next_cursor)):
            return tools
        cursor = page.next_cursor
    raise RuntimeError(f"its list of tools has over {MAX_PAGES} pages")
