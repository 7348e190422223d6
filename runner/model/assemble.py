"""One assembler makes the message from any provider's chunks."""

import json
from dataclasses import dataclass, field, replace
from typing import assert_never

from agent_box.runner.model.types import (
    AssistantMessage,
    CallChunk,
    Chunk,
    Finish,
    ModelError,
    ModelInfo,
    ReasoningChunk,
    TextChunk,
    ToolCall,
    Usage,
)
from agent_box.runner.model.values import encode, well_formed

MAX_REPLY_CHARACTERS = 16 * 2**20
MAX_CALLS = 1000


@dataclass(frozen=True)
class Reply:
    """A model's complete reply, with its usage and how it ended."""

    message: AssistantMessage
    usage: Usage
    finish: Finish


@dataclass
class _Call:
    """The fragments of one tool call so far."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


def spare_id(step: int, number: int) -> str:
    """Makes an id for a call that came without one. Nine letters and digits suit the strictest provider."""
    return f"c{step:05}{number:03x}"


class Assembler:
    """Collects the chunks of one attempt into a reply. `usage` holds the latest count, also after a failure."""

    def __init__(self, info: ModelInfo, step: int) -> None:
        self.usage = Usage()
        self._info = info
        self._step = step
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: dict[int, _Call] = {}
        self._finish: Finish | None = None
        self._size = 0

    def add(self, chunk: Chunk) -> None:
        """Takes the next chunk. Raises `ModelError` once the reply is too large."""
        match chunk:
            case TextChunk() | ReasoningChunk():
                self._count(len(chunk.text))
                if isinstance(chunk, ReasoningChunk) and chunk.claims_text:
                    self._reasoning += self._text
                    self._text = []
                parts = self._text if isinstance(chunk, TextChunk) else self._reasoning
                parts.append(chunk.text)
            case CallChunk():
                self._add_call(chunk)
            case Usage():
                self.usage = chunk
            case Finish():
                native = encode(chunk.native)
                self._count(len(native) + len(chunk.detail))
                self._finish = replace(chunk, detail=well_formed(chunk.detail), native=json.loads(native))
            case _:
                assert_never(chunk)

    def reply(self) -> Reply:
        """Returns the reply. Raises a transient `ModelError` if no `Finish` has come."""
        if self._finish is None:
            raise ModelError("The model's reply ended before it was whole; try again.", "transient")
        message = AssistantMessage(
            text=well_formed("".join(self._text)),
            reasoning=well_formed("".join(self._reasoning)),
            calls=self._tool_calls(cut_off=self._finish.reason == "length"),
            provider=self._info.provider,
            model=self._info.name,
            native=self._finish.native,
        )
        return Reply(message, self.usage, self._finish)

    def _add_call(self, chunk: CallChunk) -> None:
        if chunk.index not in self._calls and len(self._calls) == MAX_CALLS:
            raise ModelError(f"The model's reply has over {MAX_CALLS:,} tool calls; set --max-output-tokens.")
        call = self._calls.setdefault(chunk.index, _Call())
        new_id = "" if call.id else chunk.id
        new_name = "" if call.name else chunk.name
        self._count(len(chunk.arguments) + len(new_id) + len(new_name))
        call.id += new_id
        call.name += new_name
        call.arguments.append(chunk.arguments)

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MAX_REPLY_CHARACTERS:
            raise ModelError(f"The model's reply is over {MAX_REPLY_CHARACTERS:,} characters; set --max-output-tokens.")

    def _tool_calls(self, cut_off: bool) -> tuple[ToolCall, ...]:
        given = {well_formed(call.id) for call in self._calls.values()}
        candidates = (spare_id(self._step, number) for number in range(2 * MAX_CALLS))
        spare_ids = (candidate for candidate in candidates if candidate not in given)
        calls: dict[str, ToolCall] = {}
        for _, call in sorted(self._calls.items()):
            call_id = well_formed(call.id)
            if not call_id or call_id in calls:
                call_id = next(spare_ids)
            arguments = well_formed("".join(call.arguments))
            if arguments.strip() in ("", "null") and not cut_off:
                arguments = "{}"
            calls[call_id] = ToolCall(call_id, well_formed(call.name), arguments)
        return tuple(calls.values())
