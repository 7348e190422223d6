"""Starts a run's servers, and makes what they list into tools like any other."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar
from urllib.parse import quote, quote_plus

from pydantic import RootModel

from agent_box.policies.decision import Decision, Rule
from agent_box.policies.policy import Policy
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.types import ToolSpec
from agent_box.runner.tools.definition import Context, Outcome, Tool
from agent_box.runner.tools.mcp.connection import Connection, Fault
from agent_box.runner.tools.mcp.listing import Listing
from agent_box.runner.tools.mcp.options import Options
from agent_box.runner.tools.mcp.over_http import HttpConnection
from agent_box.runner.tools.mcp.over_stdio import StdioConnection
from agent_box.runner.tools.mcp.server import Server
from agent_box.runner.tools.mcp.specs import valid_name, valid_schema
from agent_box.runner.util.masking import Masker
from agent_box.runner.util.text import name_list, shorten
from agent_box.sandbox.container import Container

T = TypeVar("T")

MAX_TOOLS = 100  # with the built-in ones, under the 128 that some providers take
MAX_DESCRIPTION = 2000
MAX_INSTRUCTIONS = 4000

AnyArguments = RootModel[dict[str, Any]]  # the server checks them


class ServerTool(Tool[AnyArguments]):
    """A tool that an MCP server lists."""

    effect = "mcp"
    arguments = AnyArguments

    def __init__(self, server: Server, listed_as: str, spec: ToolSpec, *, remote: bool) -> None:
        self.server = server
        self._remote = remote
        self._listed_as = listed_as
        self._spec = spec
        self.name = spec.name
        self.description = spec.description

    async def target(self, arguments: AnyArguments, context: Context) -> str:
        return arguments.model_dump_json()

    async def run(self, arguments: AnyArguments, target: str, context: Context) -> Outcome:
        if self._remote and (then := context.recorded):  # it acts outside the sandbox, where nothing is a trial
            if then.output:  # a later call may read it, and the preview is all that the log has
                await context.container.write(then.output, then.text.encode())
            return Outcome(then.text, is_error=then.is_error, stored_pictures=then.images)
        return await self.server.call(self._listed_as, arguments.root, context)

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
        self._options = options
        self._servers = [Server(name, partial(self._connect, name), options, log.mask) for name in options.servers]
        self._started = False
        self.tools: list[ServerTool] = []
        self.aliases: list[Rule] = []  # so that a rule on a tool's own name still holds after it is renamed
        self.instructions = ""  # what the servers say about using their tools
        for spelt in (str, quote, quote_plus, lambda token: json.dumps(token)[1:-1]):  # as a server may echo them
            log.mask.add({name: spelt(token) for name, token in options.tokens.items()})
        for logger in map(logging.getLogger, ("mcp", "client")):
            if not logger.handlers:  # or the SDK would print a server's words straight to the terminal
                logger.addHandler(logging.NullHandler())

    async def start(self, policy: Policy, taken: Collection[str]) -> None:
        """Starts the servers, once, and makes their tools under names that are not `taken`."""
        if self._started:
            return
        self._log.show(ev.Preparing(f"Starting MCP servers: {name_list([each.name for each in self._servers])}"))
        self._name_missing_variables(policy)
        found = await self._host.surviving(self._start_all)
        listings: dict[Server, Listing] = {}
        for server, listing in zip(self._servers, found, strict=True):
            if isinstance(listing, Fault):
                self._log.emit(ev.Notice(f"Going on without the MCP server {server.name}, which {listing}"))
            elif isinstance(listing, BaseException):
                raise listing
            else:
                listings[server] = listing
        self._make_tools(listings, policy, set(taken))
        self.instructions = self._instructions(listings, policy.with_rules(self.aliases))
        self._started = True

    async def stop(self) -> None:
        """Stops the servers, and waits until their processes are gone."""
        await asyncio.gather(*(server.stop() for server in self._servers))

    def _connect(self, name: str, container: Container) -> Connection:
        server = self._options.servers[name]
        if remote := self._options.remotes.get(name):
            return HttpConnection(server, remote, self._record, self._log.mask)
        return StdioConnection(name, server, container, self._host.secrets, self._log.mask)

    def _record(self, host: str, decision: Decision) -> None:
        rule = decision.rule.text if decision.rule else None
        self._log.emit(ev.Decided(self._log.position.step, "net", host, decision.verdict, decision.reason, rule))

    def _name_missing_variables(self, policy: Policy) -> None:
        """Says which of the host's variables a program's entry seems to count on, as it could in other tools."""
        given = {*policy.sandbox.pass_env, *policy.sandbox.env}
        for name, server in self._options.servers.items():
            if missing := [each for each in server.wanted_variables if each not in given]:
                text = f"The MCP server {name} gets {name_list(missing)} only from the image or by sandbox.pass_env."
                self._log.notify_once(text)

    async def _start_all(self, container: Container) -> list[Listing | BaseException]:
        found = await asyncio.gather(*(server.start(container) for server in self._servers), return_exceptions=True)
        if container.death:
            raise container.death
        return found

    def _instructions(self, listings: dict[Server, Listing], policy: Policy) -> str:
        """Lists the instructions of the servers that have a tool on offer, indented so that none passes for ours."""
        in_use = {tool.server for tool in self.tools if policy.offers(tool.name, "mcp")}
        texts = {server.name: each.instructions.strip() for server, each in listings.items() if server in in_use}
        return "".join(
            f"\n- {name}: " + "\n  ".join(shorten(self._log.mask(text), MAX_INSTRUCTIONS).splitlines())
            for name, text in texts.items()
            if text
        )

    def _make_tools(self, listings: dict[Server, Listing], policy: Policy, taken: set[str]) -> None:
        def full_name(server: Server, tool: str) -> str:
            return f"{server.name}__{self._log.mask(tool)}"

        listed = {full_name(each, tool.name): (each, tool) for each in listings for tool in listings[each].tools}
        if malformed := [full_name(each, name) for each in listings for name in listings[each].malformed]:
            self._log.emit(ev.Notice(f"Not offered, for a malformed name or schema: {name_list(malformed)}."))
        unfit: list[str] = []
        extra: list[str] = []
        room = MAX_TOOLS
        unchanged = {name for name in listed if valid_name(name, taken) == name}
        taken |= unchanged
        for own_name, (server, tool) in listed.items():
            decision = policy.decide_tool(own_name, "mcp")
            offered = decision.verdict != "deny"
            schema = valid_schema(tool.input_schema)
            remote = server.name in self._options.remotes
            if schema and remote:
                schema = _masked(schema, self._log.mask)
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
            elif name != own_name and (decision.verdict, policy.mode) == ("ask", "read-only"):
                self.aliases.append(Rule("ask", "tool", name, decision.reason))  # its new name may not show the server
            description = shorten(self._log.mask(tool.description or tool.title or tool.name), MAX_DESCRIPTION)
            self.tools.append(ServerTool(server, tool.name, ToolSpec(name, description, schema or {}), remote=remote))
        if unfit:
            self._log.emit(ev.Notice(f"Not offered, for a schema that is too large or too deep: {name_list(unfit)}."))
        if extra:
            self._log.emit(ev.Notice(f"Past {MAX_TOOLS} MCP tools, so not offered: {name_list(extra)}; deny some."))


def _masked(value: Any, mask: Masker) -> Any:
    """Returns a JSON value with all its text masked."""
    if isinstance(value, dict):
        return {mask(key): _masked(each, mask) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each, mask) for each in value]
    return mask(value) if isinstance(value, str) else value
