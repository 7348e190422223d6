"""Starts a run's servers, and makes what they list into tools like any other."""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import mcp_types as types
from pydantic import RootModel

from agent_box.policies.decision import Rule
from agent_box.policies.policy import Policy
from agent_box.runner.environment.environment import Environment
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.types import ToolSpec
from agent_box.runner.tools.definition import Context, Outcome, Tool
from agent_box.runner.tools.mcp.connection import Fault
from agent_box.runner.tools.mcp.options import Options
from agent_box.runner.tools.mcp.server import Server
from agent_box.runner.tools.mcp.specs import valid_name, valid_schema
from agent_box.runner.util.masking import Masker
from agent_box.runner.util.text import name_list, shorten

MAX_TOOLS = 100  # with the built-in ones, under the 128 that some providers take
MAX_DESCRIPTION = 2000

AnyArguments = RootModel[dict[str, Any]]  # the server checks them


class ServerTool(Tool[AnyArguments]):
    effect = "mcp"
    arguments = AnyArguments

    def __init__(self, server: Server, listed_as: str, spec: ToolSpec) -> None:
        self._server, self._listed_as, self._spec = server, listed_as, spec
        self.name, self.description = spec.name, spec.description

    async def target(self, arguments: AnyArguments, context: Context) -> str:
        return arguments.model_dump_json()

    async def run(self, arguments: AnyArguments, target: str, context: Context) -> Outcome:
        return await self._server.call(self._listed_as, arguments.root, context)

    def spec(self) -> ToolSpec:
        return self._spec


class Servers:
    def __init__(self, options: Options, environment: Environment, log: SessionLog, masker: Masker) -> None:
        self._environment, self._log, self._masker = environment, log, masker
        self._servers = [Server(name, options, environment.secrets, masker) for name in options.servers]
        self.tools: list[ServerTool] = []
        self.aliases: list[Rule] = []  # so that a rule on a tool's own name still holds after it is renamed
        for logger in map(logging.getLogger, ("mcp", "client")):
            if not logger.handlers:  # or the SDK would print a server's words straight to the terminal
                logger.addHandler(logging.NullHandler())

    async def start(self, policy: Policy, taken: Collection[str]) -> None:
        await self._environment.ready()
        self._log.show(ev.Preparing(f"Starting MCP servers: {name_list([each.name for each in self._servers])}"))
        while True:
            starts = [server.start(self._environment.container) for server in self._servers]
            found = await asyncio.gather(*starts, return_exceptions=True)
            if not self._environment.container.death:
                break
            await self._environment.restart()
        listed: dict[str, tuple[Server, types.Tool]] = {}
        for server, tools in zip(self._servers, found, strict=True):
            if isinstance(tools, Fault):
                self._log.emit(ev.Notice(f"Going on without the MCP server {server.name}, which {tools}"))
            elif isinstance(tools, BaseException):
                raise tools
            else:
                listed |= {f"{server.name}__{tool.name}": (server, tool) for tool in tools}
        self._make_tools(listed, policy, set(taken))

    async def stop(self) -> None:
        await asyncio.gather(*(server.stop() for server in self._servers))

    def _make_tools(self, listed: dict[str, tuple[Server, types.Tool]], policy: Policy, taken: set[str]) -> None:
        unfit: list[str] = []
        extra: list[str] = []
        room = MAX_TOOLS
        unchanged = {name for name in listed if valid_name(name, taken) == name}
        taken |= unchanged
        for own_name, (server, tool) in listed.items():
            decision = policy.decide_tool(own_name, "mcp")
            offered, schema = decision.verdict != "deny", valid_schema(tool.input_schema)
            if offered and not (schema and room):
                (extra if schema else unfit).append(own_name)
                continue
            room -= offered
            taken.add(name := own_name if own_name in unchanged else valid_name(own_name, taken))
            if name != own_name and decision.rule:
                self.aliases.append(replace(decision.rule, kind="tool", pattern=name))
            description = shorten(self._masker(tool.description or tool.title or tool.name), MAX_DESCRIPTION)
            self.tools.append(ServerTool(server, tool.name, ToolSpec(name, description, schema or {})))
        if unfit:
            self._log.emit(ev.Notice(f"Not offered, for a schema that is too large or too deep: {name_list(unfit)}."))
        if extra:
            self._log.emit(ev.Notice(f"Past {MAX_TOOLS} MCP tools, so not offered: {name_list(extra)}; deny some."))
