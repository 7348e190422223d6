"""A server through a run: started, asked, and started again after a fault."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from agent_box.runner.tools.definition import Context, Outcome
from agent_box.runner.tools.mcp.connection import Connection, Fault, Forgotten, Refusal
from agent_box.runner.tools.mcp.listing import Listing, greet
from agent_box.runner.tools.mcp.options import Options
from agent_box.runner.tools.mcp.results import outcome_of
from agent_box.runner.util.masking import Masker
from agent_box.runner.util.text import shorten
from agent_box.sandbox.container import Container

MAX_RESTARTS = 5


class Server:
    """One MCP server, which is started again after a fault, up to `MAX_RESTARTS` times."""

    def __init__(self, name: str, connect: Callable[[Container], Connection], options: Options, masker: Masker) -> None:
        self.name = name
        self._connect = connect
        self._options = options
        self._masker = masker
        self._connection: Connection | None = None
        self._faults = 0

    async def start(self, container: Container) -> Listing:
        """Starts the server and returns what it offers. Raises `Fault` if it can't be used."""
        await self.stop()
        connection = self._connect(container)
        try:
            listing = await connection.ask(lambda s: greet(s, connection.tool_filter), self._options.start_seconds)
        except Refusal as refusal:
            await connection.stop()
            raise Fault(f"refused: {shorten(str(refusal), 300).rstrip('.')}.{connection.last_words()}") from None
        self._connection = connection
        return listing

    async def call(self, tool: str, arguments: dict[str, Any], context: Context) -> Outcome:
        """Calls a tool, after starting the server again if need be. A fault or refusal becomes an error result."""
        notes: list[str] = []
        try:
            try:
                outcome = await self._call(tool, arguments, context, notes)
            except Forgotten:
                outcome = await self._call(tool, arguments, context, notes)
        except Fault as fault:
            if context.container.death:
                raise context.container.death from None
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

    async def _call(self, tool: str, arguments: dict[str, Any], context: Context, notes: list[str]) -> Outcome:
        connection = await self._running(context.container, notes)
        self._connection = None  # unless it answers, the next call needs another
        try:
            result = await connection.ask(lambda s: s.call_tool(tool, arguments), self._options.call_seconds)
            outcome = outcome_of(result, context.capture.cap, self._masker)
        except Refusal as refusal:
            outcome = Outcome(f"The server answered with an error: {refusal}{connection.last_words()}", is_error=True)
        self._connection = connection
        return outcome

    async def _running(self, container: Container, notes: list[str]) -> Connection:
        old = self._connection
        if old and old.outlives_move_to(container):
            if not old.trouble:
                return old
            await self.stop()
            self._faults += 1
            notes.append(f"before this call, the server {old.report()}")
        if self._faults > MAX_RESTARTS:
            raise Fault(f"was started again {MAX_RESTARTS} times and kept failing, so it stays stopped. Do without it.")
        await self.start(container)
        if self.name in self._options.remotes:
            notes.append("this is a new session with the server, so what it held for the last one is gone")
        else:
            notes.append("the server was started again, so what it held in memory is gone")
        assert self._connection
        return self._connection
