"""The shapes that the guest's answers must have.

They are checked here and not by pydantic, so that a container can be starting while that is being imported.
"""

import re
from collections.abc import Sequence
from types import UnionType
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

A = TypeVar("A")


class Done(NamedTuple):
    """An answer with nothing in it."""


class Hello(NamedTuple):
    """What a new container has, and lacks."""

    missing: list[str]
    filled: str  # what the marker holds
    set_up: str  # likewise
    empty: bool


class Output(NamedTuple):
    """The two ends of a command's output, and its size."""

    head: bytes  # all of it, unless there is a tail
    tail: bytes
    size: int
    lines: int | None
    saved: bool  # whether a managed file holds it
    stopped: str  # why the command was stopped for its output: "cap", or the disk's error


class Finished(NamedTuple):
    """How a command ended, with its output."""

    output: Output
    exit_code: int | None  # None if the guest stopped it
    timed_out: bool
    out_of_memory: bool = False
    out_of_processes: bool = False
    killed_strays: bool = False  # what earlier commands left running was killed, to make room for this one
    skipped: Sequence[str] = ()  # the files that a search passed over, whether or not they hold a match
    had_company: bool = False  # whether other processes were running as it began
    has_more: bool = False  # whether a search stopped at its limit


class Executed(NamedTuple):
    """How a program ended whose two streams were kept apart."""

    exit_code: int | None  # None if the guest stopped it
    timed_out: bool
    stdout_bytes: int  # the rest of the data is standard error
    truncated: bool


class Exited(NamedTuple):
    """How a program ended whose streams were the user's."""

    exit_code: int | None  # None if the guest stopped it


class Head(NamedTuple):
    """Where git's HEAD points. Either part may be empty."""

    branch: str
    commit: str


class Paths(NamedTuple):
    """The files or folders that an operation found."""

    paths: list[str]


class Page(NamedTuple):
    """Part of a file, as the model is shown it."""

    text: str
    lines: int = 0  # how many of the file's lines it holds
    utf8: bool = True  # if not, the text has U+FFFD for the bytes that could not be decoded
    is_picture: bool = False  # if so, there is no text


class Resolved(NamedTuple):
    """An absolute path, with its links followed."""

    path: str


class Written(NamedTuple):
    """Whether a write replaced a file, and what it kept of that file's form."""

    existed: bool
    size: int = 0
    was_utf8: bool = True
    kept_bom: bool = False  # whether one was put before the content
    kept_crlf: bool = False  # whether any of the content's line ends became CRLF


class Edited(NamedTuple):
    """How many places an edit changed, and the line of the first."""

    replaced: int
    line: int
    utf8: bool = True  # whether the file is
    excerpt: str = ""  # that place as it now stands, in numbered lines


def parse(shape: type[A], value: object) -> A:
    """Makes an answer of that shape from JSON. Raises ValueError if `value` does not have it."""
    answer: A = _convert(shape, value)
    if isinstance(answer, Head) and not (
        len(answer.branch) <= 255 and re.fullmatch("([0-9a-f]{40,64})?", answer.commit)
    ):
        raise ValueError("not a git HEAD")
    return answer


def _convert(shape: Any, value: object) -> Any:
    if type(value) is shape:
        return value
    if shape is bytes and isinstance(value, str):
        return value.encode("latin-1")
    if isinstance(value, dict) and hasattr(shape, "_fields"):
        fields = shape._field_defaults | value
        return shape(*[_convert(kind, fields.get(name)) for name, kind in shape.__annotations__.items()])
    if isinstance(shape, UnionType) and type(value) in shape.__args__:
        return value
    if isinstance(value, list | tuple) and get_origin(shape) in (list, Sequence):
        return [_convert(get_args(shape)[0], item) for item in value]
    raise ValueError(f"not {shape}")
