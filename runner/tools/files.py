"""The tools that read and change one file."""

from typing import Annotated, Generic, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from agent_box.runner.log.events import Details
from agent_box.runner.model.pictures import MAX_FILE_BYTES
from agent_box.runner.tools.definition import Arguments, Context, Outcome, Tool
from agent_box.runner.tools.diagnosis import NOT_UTF8
from agent_box.runner.tools.host_folder import HostFolder
from agent_box.runner.util.text import plural
from agent_box.sandbox.answers import Written
from agent_box.sandbox.engine import OUTPUTS, WORKSPACE
from agent_box.sandbox.errors import GuestError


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

    def __init__(self, repo: HostFolder | None = None) -> None:
        self._repo = repo or HostFolder()

    async def target(self, arguments: P, context: Context) -> str:
        return await context.container.resolve(self._repo.in_sandbox(arguments.path))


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
        "Show a text file with numbered lines, or a PNG, JPEG, GIF or WebP picture. A relative path starts at "
        "/workspace. If the file doesn't fit, the last line says how to get the rest. It also pages through /outputs."
    )

    async def run(self, arguments: ReadArguments, target: str, context: Context) -> Outcome:
        offset = max(arguments.offset, 1)
        column = max(arguments.column, 1)
        page = await context.container.read(target, offset, arguments.limit, column, context.capture.keep)
        if page.is_picture:
            return await _picture(target, context)
        notes = () if page.utf8 else (NOT_UTF8,)
        return Outcome(page.text, notes, details=Details(lines=page.lines), repeatable=True)


async def _picture(path: str, context: Context) -> Outcome:
    try:
        data = await context.container.load(path, MAX_FILE_BYTES)
    except GuestError as error:
        if error.code != "EFBIG":
            raise
        return Outcome(
            f"{relative(path)} is a picture of over {MAX_FILE_BYTES >> 20} MiB; scale it down.", is_error=True
        )
    return Outcome("", pictures=((relative(path), data),))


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
        written = await context.container.write(target, arguments.content.encode())
        path = relative(target)
        verb = "Replaced" if written.existed else "Created"
        notes = _notes_on_form(written)
        if not target.startswith((f"{WORKSPACE}/", f"{OUTPUTS}/", "/tmp/")):
            notes.append(f"it is outside {WORKSPACE}, so the user won't get it")
        notice = None if written.was_utf8 else f"{path!r} was not UTF-8, and the agent replaced all of it with ASCII."
        return Outcome(f"{verb} {path} ({plural(written.size, 'byte')}).", tuple(notes), notice=notice)


def _notes_on_form(written: Written) -> list[str]:
    notes = []
    if written.kept_crlf:
        notes.append("it keeps its CRLF or CR line ends; to change them, use a command")
    if written.kept_bom:
        notes.append("it keeps its byte order mark; to remove that, use a command")
    if not written.was_utf8:
        notes.append("it was not UTF-8, and is now ASCII; if it needs its former encoding, convert it with iconv")
    return notes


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
        notes = () if done.utf8 else ("the file is not UTF-8: the new text is ASCII, and no other byte changed",)
        return Outcome(f"Edited {relative(target)} {where}.\n{done.excerpt}", notes)
