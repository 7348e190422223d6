"""Tools that a program supplies. Their code runs in that program; rules, bounds and the log apply as to any other."""

import inspect
import re
import typing
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel

from agent_box.runner.api.sandbox import Sandbox
from agent_box.runner.tools.definition import A, Context, Outcome, Tool
from agent_box.runner.util.errors import UsageError
from agent_box.sandbox.errors import SandboxError

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]*(_[A-Za-z0-9-]+)*__[A-Za-z0-9_-]+")


class FunctionTool(Tool[A]):
    """A tool made from a caller's async function."""

    effect = "mcp"  # so that policy files, which know no program's tools, can name it as they do a server's

    def __init__(self, name: str, function: Callable[[A, Sandbox], Awaitable[str]]) -> None:
        parameters = list(inspect.signature(function).parameters)
        arguments = typing.get_type_hints(function).get(parameters[0]) if len(parameters) == 2 else None
        if not (
            inspect.iscoroutinefunction(function) and inspect.isclass(arguments) and issubclass(arguments, BaseModel)
        ):
            raise UsageError(f"{name} must be written as `async def f(arguments: YourPydanticModel, sandbox)`.")
        if not _NAME.fullmatch(name) or len(name) > 64:
            raise UsageError(f"{name!r} can't name a tool; use up to 64 letters, digits, _ and -.")
        self.name = name
        self.description = inspect.getdoc(function) or ""
        self._function = function
        self.arguments = typing.cast(type[A], arguments)

    async def target(self, arguments: A, context: Context) -> str:
        return arguments.model_dump_json()

    async def run(self, arguments: A, target: str, context: Context) -> Outcome:
        try:
            return Outcome(str(await self._function(arguments, Sandbox(context.container, context.secrets))))
        except SandboxError:
            raise
        except Exception as error:  # the model can often get round it, and the session must not end for it
            return Outcome(f"{self.name} failed: {type(error).__name__}: {error}", is_error=True)


def tool(function: Callable[[Any, Sandbox], Awaitable[str]], group: str = "app") -> Tool[Any]:
    """Makes the tool `GROUP__NAME` from an async function of a pydantic model and the session's `Sandbox`.

    Its docstring is what the model is told. Rules name it as `mcp(GROUP)` or `mcp(GROUP.NAME)`.
    """
    return FunctionTool(f"{group}__{function.__name__}", function)
