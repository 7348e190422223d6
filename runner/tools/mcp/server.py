"""A server through a run: started, asked, and started again after a fault."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import mcp_types as types
from mcp import ClientSession

from agent_box.runner.tools.definition import Context, Outcome
from agent_box.runner.tools.mcp.connection import Connection, Fault, Refusal
from agent_box.runner.tools.mcp.options import Options
from agent_box.runner.tools.mcp.results import outcome_of
from agent_box.runner.util.masking import Masker
from agent_box.runner.util.text import shorten
from agent_box.sandbox.container import Container
from agent_box.sandbox.engine import OUTPUTS

MAX_RESTARTS = 5
MAX_PAGES = 100
LOG_BYTES = 1 << 20


class Server:
    """One MCP server, which is started again after a fault, up to `MAX_RESTARTS` times."""

    def __init__(self, name: str, options: Options, secrets: Mapping[str, str], masker: Masker) -> None:
        self.name = name
        self._options = options
        self._masker = masker
        server = options.servers[name]
        log = f"{OUTPUTS}/mcp-{name}.log"
        self._process = {
            "argv": server.command,
            "env": server.env,
            "secrets": {**secrets},
            "log": log,
            "cap": LOG_BYTES,
        }
        self._connection: Connection | None = None
        self._faults = 0

    async def start(self, container: Container) -> list[types.Tool]:
        """Starts the server and returns its tools. Raises `Fault` if it can't be used."""
        await self.stop()
        connection = Connection(container, self._process, self._masker)
        try:
            tools = await connection.ask(_greet, self._options.start_seconds)
        except Refusal as refusal:
            await connection.stop()
            raise Fault(f"refused: {shorten(self._masker(str(refusal)), 300)}.{connection.last_words()}") from None
        self._connection = connection
        return tools

    async def call(self, tool: str, arguments: dict[str, Any], context: Context) -> Outcome:
        """Calls a tool, after starting the server again if need be. A fault or refusal becomes an error result."""
        notes: list[str] = []
        try:
            connection = await self._running(context.container, notes)
            self._connection = None  # unless it answers, the next call needs another
            try:
                result = await connection.ask(lambda s: s.call_tool(tool, arguments), self._options.call_seconds)
                outcome = outcome_of(result, context.capture.cap)
            except Refusal as refusal:
                outcome = Outcome(f"The server answered with an error: {refusal}", is_error=True)
            self._connection = connection
        except Fault as fault:
            self._faults += 1
            outcome = Outcome(f"The MCP server {self.name} {fault}", is_error=True)
            if self._faults <= MAX_RESTARTS:
                notes.append("this call may have had effects; the next one starts the server again")
            else:
                outcome = replace(outcome, notice=f"The MCP server {self.name} keeps failing, so it stays stopped.")
        return replace(outcome, notes=(*outcome.notes, *notes))

    async def stop(self) -> None:
        """Stops the server, if it is running."""
        if connection := self._connection:
            self._connection = None
            await connection.stop()

    async def _running(self, container: Container, notes: list[str]) -> Connection:
        old = self._connection
        if old and old.container is container:
            if not old.trouble:
                return old
            await self.stop()
            self._faults += 1
            notes.append(f"before this call, the server {old.report()}")
        if self._faults > MAX_RESTARTS:
            raise Fault(f"was started again {MAX_RESTARTS} times and kept failing, so it stays stopped. Do without it.")
        await self.start(container)
        notes.append("the server was started again, so what it held in memory is gone")
        assert self._connection
        return self._connection


async def _greet(session: ClientSession) -> list[types.Tool]:
    if (await session.initialize()).capabilities.tools is None:
        return []
    tools: list[types.Tool] = []
    following = None
    for _ in range(MAX_PAGES):
        page = await session.list_tools(params=following)
        tools += page.tools
        if not page.next_cursor:
            return tools
        following = types.PaginatedRequestParams(cursor=page.next_cursor)
    raise RuntimeError(f"its list of tools has over {MAX_PAGES} pages")
