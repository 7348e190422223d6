"""What a tool is: typed arguments, what a call would touch, and how to run it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from agent_box.policies.decision import Effect
from agent_box.policies.policy import Policy
from agent_box.runner.log.events import CallFinished, Details, Image
from agent_box.runner.model.types import ToolSpec
from agent_box.sandbox.answers import Output
from agent_box.sandbox.container import Capture, Container


def _without_docstring(schema: dict[str, Any]) -> None:
    """Keeps a class's docstring, which is written for us, out of the schema that the model sees."""
    schema.pop("description", None)


class Arguments(BaseModel):
    """The base of a built-in tool's arguments."""

    # An unknown argument is refused and not dropped: a command that ignored its `cwd` would run in the wrong place.
    model_config = ConfigDict(
        extra="forbid",
        coerce_numbers_to_str=True,
        frozen=True,
        allow_inf_nan=False,
        json_schema_extra=_without_docstring,
    )


A = TypeVar("A", bound=BaseModel)


@dataclass(frozen=True)
class Context:
    """What one call of a tool is given to work with."""

    call_id: str
    container: Container
    capture: Capture  # its `keep` is the room for this call's result
    secrets: Mapping[str, str] = field(default_factory=dict)  # host variables that commands see
    on_output: Callable[[bytes], None] | None = None
    policy: Policy = field(default_factory=Policy)  # for a tool that reaches more than its target
    may_install: bool = False  # whether the model has the tool `install`
    run_subagent: Callable[[str], Awaitable["Outcome"]] | None = None  # takes a prompt; None where no model is at work
    recorded: CallFinished | None = None  # in a replay, for a tool whose effects must not be repeated


@dataclass(frozen=True)
class Outcome:
    """What a call gave, before it is masked and cut to size."""

    body: str | Output
    notes: tuple[str, ...] = ()  # always reach the model, however the body is cut
    is_error: bool = False
    exit_code: int | None = None
    pictures: tuple[tuple[str, bytes], ...] = ()  # for the model, unchecked, each with a name for notes
    stored_pictures: tuple[Image, ...] = ()  # those that the store already has
    details: Details = field(default_factory=Details)  # for the screen
    interrupted: bool = False  # whether it never ran to its end
    repeatable: bool = False  # whether the body can be had again, and so needs no managed file
    notice: str | None = None  # for the user, once a run
    ran_alone: bool = False  # whether it was a command, and nothing else was running as it began
    printed: bool = False  # whether the body was meant for a terminal
    saved_in: str | None = None  # a file that already holds all of the body


class Tool(ABC, Generic[A]):
    """Something that the model can call. To add one, subclass this and list it in `registry.built_in`."""

    effect: ClassVar[Effect]
    needs: ClassVar[tuple[str, ...]] = ()  # other tools, without any of which this one is of no use
    name: str
    description: str
    arguments: type[A]

    @abstractmethod
    async def target(self, arguments: A, context: Context) -> str:
        """Returns what the policy judges: a command line, or an absolute path with its links followed."""

    @abstractmethod
    async def run(self, arguments: A, target: str, context: Context) -> Outcome:
        """Carries out a call that was allowed."""

    def effect_of(self, arguments: A) -> Effect:
        """Returns what kind of thing one call does, which is mostly what all of the tool's do."""
        return self.effect

    def label(self, arguments: A, target: str) -> str:
        """Returns what the screen shows of a call, if its target does not say enough."""
        return ""

    async def preview(self, arguments: A, target: str, context: Context) -> str | None:
        """Returns the diff that a call would make, for whoever approves it."""
        return None

    def spec(self) -> ToolSpec:
        """Describes the tool to the model."""
        schema = self.arguments.model_json_schema()
        schema["properties"] = {name: _plain(part) for name, part in schema.get("properties", {}).items()}
        return ToolSpec(self.name, self.description, _plain(schema))


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    """Strips a schema of what costs tokens and tells a model nothing."""
    return {key: value for key, value in schema.items() if key != "title" and (key, value) != ("default", "")}
