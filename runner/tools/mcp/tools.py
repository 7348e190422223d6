"""Starts a run's servers, and makes what they list into tools like any other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import mcp_types as types
from pydantic import RootModel

from agent_box.policies.decision import Rule
from agent_box.policies.policy import Policy
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.types import ToolSpec
from agent_box.runner.tools.definition import Context, Outcome, Tool
from agent_box.runner.tools.mcp.connection import Fault
from agent_box.runner.tools.mcp.options import Options
from agent_box.runner.tools.mcp.server import Server
from agent_box.runner.tools.mcp.specs import valid_name, valid_schema
from agent_box.runner.util.text import name_list, shorten
from agent_box.sandbox.container import Container

T = TypeVar("T")

MAX_TOOLS = 100  # with the built-in ones, under the 128 that some providers take
MAX_DESCRIPTION = 2000

AnyArguments = RootModel[dict[str, Any]]  # the server checks them


class ServerTool(Tool[AnyArguments]):
    """A tool that an MCP server lists."""

    effect = "mcp"
    arguments = AnyArguments

    def __init__(self, server: Server, listed_as: str, spec: ToolSpec) -> None:
        self._server = server
        self._listed_as = listed_as
        self._spec = spec
        self.name = spec.name
        self.description = spec.description

    async def target(self, arguments: AnyArguments, context: Context) -> str:
        return arguments.model_dump_json()

    async def run(self, arguments: AnyArguments, target: str, context: Context) -> Outcome:
        return await self._server.call(self._listed_as, arguments.root, context)

    def spec(self) -> ToolSpec:
        return self._spec


class Host(Protocol):
    """Where servers run: a session's container, which is replaced if it dies."""

    @property
    def secrets(self) -> Mapping[str, str]:
        """The host's variables that commands see."""

    async def surviving(self, work: Callable[[Container], Awaitable[T]]) -> T:
        """Does `work`, and again in a new container if this one dies."""


class Servers:
    """A policy's MCP servers, and the tools that they list."""

    def __init__(self, options: Options, host: Host, log: SessionLog) -> None:
        self._host = host
        self._log = log
        self._servers = [Server(name, options, host.secrets, log.mask) for name in options.servers]
        self._started = False
        self.tools: list[ServerTool] = []
        self.aliases: list[Rule] = []  # so that a rule on a tool's own name still holds after it is renamed
        for logger in map(logging.getLogger, ("mcp", "client")):
            if not logger.handlers:  # or the SDK would print a server's words straight to the terminal
                logger.addHandler(logging.NullHandler())

    async def start(self, policy: Policy, taken: Collection[str]) -> None:
        """Starts the servers, once, and makes their tools under names that are not `taken`."""
        if self._started:
            return
        self._log.show(ev.Preparing(f"Starting MCP servers: {name_list([each.name for each in self._servers])}"))
        found = await self._host.surviving(self._start_all)
        listed: dict[str, tuple[Server, types.Tool]] = {}
        for server, tools in zip(self._servers, found, strict=True):
            if isinstance(tools, Fault):
                self._log.emit(ev.Notice(f"Going on without the MCP server {server.name}, which {tools}"))
            elif isinstance(tools, BaseException):
                raise tools
            else:
                listed |= {f"{server.name}__{tool.name}": (server, tool) for tool in tools}
        self._make_tools(listed, policy, set(taken))
        self._started = True

    async def stop(self) -> None:
        """Stops the servers, and waits until their processes are gone."""
        await asyncio.gather(*(server.stop() for server in self._servers))

    async def _start_all(self, container: Container) -> list[list[types.Tool] | BaseException]:
        found = await asyncio.gather(*(server.start(container) for server in self._servers), return_exceptions=True)
        if container.death:
            raise container.death
        return found

    def _make_tools(self, listed: dict[str, tuple[Server, types.Tool]], policy: Policy, taken: set[str]) -> None:
        unfit: list[str] = []
        extra: list[str] = []
        room = MAX_TOOLS
        unchanged = {name for name in listed if valid_name(name, taken) == name}
        taken |= unchanged
        for own_name, (server, tool) in listed.items():
            decision = policy.decide_tool(own_name, "mcp")
            offered = decision.verdict != "deny"
            schema = valid_schema(tool.input_schema)
            if offered and not schema:
                unfit.append(own_name)
                continue
            if offered and not room:
                extra.append(own_name)
                continue
            if offered:
                room -= 1
            name = own_name if own_name in unchanged else valid_name(own_name, taken)
            taken.add(name)
            if name != own_name and decision.rule:
                self.aliases.append(replace(decision.rule, kind="tool", pattern=name))
            description = shorten(self._log.mask(tool.description or tool.title or tool.name), MAX_DESCRIPTION)
            self.tools.append(ServerTool(server, tool.name, ToolSpec(name, description, schema or {})))
        if unfit:
            self._log.emit(ev.Notice(f"Not offered, for a schema that is too large or too deep: {name_list(unfit)}."))
        if extra:
            self._log.emit(ev.Notice(f"Past {MAX_TOOLS} MCP tools, so not offered: {name_list(extra)}; deny some."))
