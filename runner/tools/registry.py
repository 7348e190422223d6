"""Holds the tools that the model sees, and parses its calls of them."""

import copy
import difflib
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, Self

from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import from_json

from agent_box.policies.decision import Effect
from agent_box.policies.policy import Policy
from agent_box.runner.model.types import ToolCall, ToolSpec
from agent_box.runner.tools.definition import Tool
from agent_box.runner.tools.files import Edit, Read, Write
from agent_box.runner.tools.host_folder import HostFolder
from agent_box.runner.tools.job_control import JobControl
from agent_box.runner.tools.jobs import Jobs
from agent_box.runner.tools.search import Glob, Grep
from agent_box.runner.tools.shell import Bash
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import shorten


class BadCall(Exception):
    """A call that names no tool, or whose arguments don't fit. The message tells the model how to correct it."""


def built_in(jobs: Jobs, repo: HostFolder | None = None) -> list[Tool[Any]]:
    """Returns the tools that every engine has, in the order in which the model sees them."""
    return [Bash(jobs, repo), JobControl(jobs), Read(repo), Write(repo), Edit(repo), Grep(repo), Glob(repo)]


class Registry:
    """The tools that are offered to the model, and those that the policy withholds."""

    def __init__(self, tools: Iterable[Tool[Any]], policy: Policy) -> None:
        # A denied server is never asked for its tools, so its prefix stands for them all.
        prefixes = (f"{name}__" for name in policy.mcp)
        self._withheld: dict[str, Effect] = {each: "mcp" for each in prefixes if not policy.offers(each, "mcp")}
        self._offered: dict[str, Tool[Any]] = {}
        self.add(tools, policy)

    def add(self, tools: Iterable[Tool[Any]], policy: Policy) -> None:
        """Offers more tools, but for those that `policy` denies."""
        tools = [*self._offered.values(), *tools]
        if twice := [name for name, times in Counter(tool.name for tool in tools).items() if times > 1]:
            raise UsageError(f"There are two tools named {twice[0]}; rename one.")
        self._withheld |= {tool.name: tool.effect for tool in tools if not policy.offers(tool.name, tool.effect)}
        self._offered = {tool.name: tool for tool in tools if self._is_usable(tool)}

    def only(self, names: Collection[str]) -> Self:
        """Returns a registry that knows no tools but these."""
        part = copy.copy(self)
        part._offered = {name: tool for name, tool in self._offered.items() if name in names}
        part._withheld = {name: effect for name, effect in self._withheld.items() if name in names}
        return part

    def withheld(self, name: str) -> Effect | None:
        """Returns the effect of a tool that the policy denies; None for any other name."""
        server, separator, _ = name.partition("__")
        return self._withheld.get(name) or self._withheld.get(server + separator)

    def offers(self, name: str) -> bool:
        """Says whether the model has a tool."""
        return name in self._offered

    def specs(self) -> tuple[ToolSpec, ...]:
        """Describes the offered tools to the model."""
        return tuple(tool.spec() for tool in self._offered.values())

    def parse(self, call: ToolCall) -> tuple[Tool[Any], BaseModel]:
        """Returns a call's tool and its checked arguments. Raises `BadCall`."""
        tool = self._offered.get(call.name)
        if tool is None:
            near = difflib.get_close_matches(call.name.lower()[:100], self._offered, 1)
            hint = f" Did you mean {near[0]}?" if near else ""
            raise BadCall(f"There is no tool named {shorten(call.name, 100)!r}.{hint} The tools are: {self.names()}.")
        fields = _fields(call)
        if not issubclass(tool.arguments, RootModel):  # to a server, null may differ from nothing
            fields = {name: value for name, value in fields.items() if value is not None}
        try:
            return tool, tool.arguments.model_validate(fields)
        except ValidationError as error:
            raise BadCall(_explain(tool, error)) from None

    def names(self) -> str:
        """Lists the offered tools, for a message."""
        return ", ".join(self._offered) or "none"

    def _is_usable(self, tool: Tool[Any]) -> bool:
        lacks_needs = tool.needs and all(name in self._withheld for name in tool.needs)
        return not (tool.name in self._withheld or lacks_needs)


def _fields(call: ToolCall) -> dict[str, object]:
    again = "Nothing was run. Send the call again with one JSON object as its arguments."
    try:
        fields = from_json(call.arguments.strip() or "null")
    except ValueError as error:
        raise BadCall(f"The arguments are not valid JSON ({error}). {again}") from None
    if not isinstance(fields, dict | None):
        raise BadCall(f"The arguments are JSON, but not an object. {again}")
    return fields or {}


def _explain(tool: Tool[Any], error: ValidationError) -> str:
    words = {"missing": "is required", "extra_forbidden": "is not an argument of this tool"}
    problems = [
        f"`{shorten('.'.join(map(str, problem['loc'])), 60) or 'arguments'}` "
        + words.get(problem["type"], f"is wrong: {problem['msg'].removeprefix('Value error, ')}")
        for problem in error.errors()[:8]
    ]
    usage = ", ".join(
        name + ("" if field.is_required() else " (optional)") for name, field in tool.arguments.model_fields.items()
    )
    return f"Nothing was run: {'; '.join(problems)}. {tool.name} takes: {usage}."
