"""The shapes that the guest's answers must have."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _from_latin_1(value: object) -> object:
    return value.encode("latin-1") if isinstance(value, str) else value


Raw = Annotated[bytes, BeforeValidator(_from_latin_1)]


class Answer(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Hello(Answer):
    missing: list[str]
    filled: str  # what the marker holds
    set_up: str  # likewise
    empty: bool


class Output(Answer):
    head: Raw  # all of it, unless there is a tail
    tail: Raw
    size: int
    lines: int | None
    saved: bool  # whether a managed file holds it
    stopped: str  # why the command was stopped for its output: "cap", or the disk's error


class Finished(Answer):
    output: Output
    exit_code: int | None  # None if the guest stopped it
    timed_out: bool
    out_of_memory: bool = False
    out_of_processes: bool = False
    killed_strays: bool = False  # what earlier commands left running was killed, to make room for this one


class Head(Answer):
    branch: str = Field(max_length=255)
    commit: str = Field(pattern="^([0-9a-f]{40,64})?$")


class Scrubbed(Answer):
    paths: list[str]


class Page(Answer):
    text: str


class Resolved(Answer):
    path: str


class Written(Answer):
    existed: bool


class Edited(Answer):
    count: int
    line: int
