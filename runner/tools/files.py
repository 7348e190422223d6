"""The tools that read and change one file."""

from typing import Annotated, Generic, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from agent_box.runner.log.events import Details
from agent_box.runner.tools.definition import Arguments, Context, Outcome, Tool
from agent_box.runner.util.text import plural
from agent_box.sandbox.engine import WORKSPACE


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it can't hold a NUL character")
    return text


Word = Annotated[str, AfterValidator(_without_nul)]  # something that goes to a system call


class PathArguments(Arguments):
    """The arguments of a tool that takes a path."""

    path: Word = Field(min_length=1, max_length=4096)


P = TypeVar("P", bound=PathArguments)


class PathTool(Tool[P], Generic[P]):
    """The base of tools whose target is a path."""

    async def target(self, arguments: P, context: Context) -> str:
        return await context.container.resolve(arguments.path)


def relative(path: str) -> str:
    """Returns a path in the workspace as people write it. Any other stays absolute."""
    return "." if path == WORKSPACE else path.removeprefix(WORKSPACE + "/")


class ReadArguments(PathArguments):
    """The arguments of `read`."""

    offset: int = Field(1, ge=0, description="The first line, from 1.")
    limit: int = Field(2000, ge=1, description="The most lines to show.")
    column: int = Field(1, ge=0, description="The byte of the first line to start at, for a very long line.")


class Read(PathTool[ReadArguments]):
    """Shows part of a file."""

    name = "read"
    effect = "read"
    arguments = ReadArguments
    description = (
        "Show a text file with numbered lines. A relative path starts at /workspace. If the file doesn't fit, the "
        "last line says how to get the rest. It also pages through saved output in /outputs."
    )

    async def run(self, arguments: ReadArguments, target: str, context: Context) -> Outcome:
        offset = max(arguments.offset, 1)
        column = max(arguments.column, 1)
        page = await context.container.read(target, offset, arguments.limit, column, context.capture.keep)
        return Outcome(page.text, details=Details(lines=page.lines), repeatable=True)


class WriteArguments(PathArguments):
    """The arguments of `write`."""

    content: str


class Write(PathTool[WriteArguments]):
    """Makes or replaces a file."""

    name = "write"
    effect = "edit"
    arguments = WriteArguments
    description = "Create a file, with any missing folders, or replace all of one. To change part of a file, use edit."

    async def preview(self, arguments: WriteArguments, target: str, context: Context) -> str:
        return await context.container.preview_write(target, arguments.content.encode())

    async def run(self, arguments: WriteArguments, target: str, context: Context) -> Outcome:
        content = arguments.content.encode()
        written = await context.container.write(target, content)
        verb = "Replaced" if written.existed else "Created"
        return Outcome(f"{verb} {relative(target)} ({plural(len(content), 'byte')}).")


class EditArguments(PathArguments):
    """The arguments of `edit`."""

    old_string: str = Field(description="The exact text to replace, without read's line numbers.")
    new_string: str
    replace_all: bool = False

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.old_string:
            raise ValueError("old_string is empty; use write to create a file")
        if self.old_string == self.new_string:
            raise ValueError("old_string and new_string are the same")
        return self


class Edit(PathTool[EditArguments]):
    """Replaces text in a file."""

    name = "edit"
    effect = "edit"
    arguments = EditArguments
    description = (
        "Replace text in a file. old_string must match exactly once, white space included, unless replace_all is "
        "set; add neighbouring lines to make it unique. Write line ends as \\n: the file keeps its own."
    )

    async def preview(self, arguments: EditArguments, target: str, context: Context) -> str:
        old = arguments.old_string
        new = arguments.new_string
        return await context.container.preview_edit(target, old, new, arguments.replace_all)

    async def run(self, arguments: EditArguments, target: str, context: Context) -> Outcome:
        done = await context.container.edit(target, arguments.old_string, arguments.new_string, arguments.replace_all)
        where = f"at line {done.line}"
        if done.replaced != 1:
            where = f"in {done.replaced:,} places, the first {where}"
        return Outcome(f"Edited {relative(target)} {where}.")
