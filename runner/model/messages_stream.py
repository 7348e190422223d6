"""Reads one Anthropic Messages stream into chunks."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from agent_box.runner.model.failures import Peer, from_event, gave_up, parse_event, ran_past_window, unfinished
from agent_box.runner.model.types import (
    CallChunk,
    Chunk,
    Finish,
    FinishReason,
    ReasoningChunk,
    TextChunk,
    Usage,
)
from agent_box.runner.model.values import as_count, as_dict, as_text

_ORDINARY = ("", "end_turn", "tool_use", "stop_sequence")
_CUT_OFF = ("max_tokens", "pause_turn")
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


@dataclass
class _Block:
    """One content block so far."""

    start: dict[str, Any]
    position: int
    parts: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def type(self) -> str:
        """The block's type, such as `text` or `tool_use`."""
        return as_text(self.start.get("type"))

    def joined(self, name: str) -> str:
        """Returns all that has streamed for one field."""
        return "".join(self.parts[name])


class MessagesReader:
    """The `Reader` for Anthropic's Messages."""

    def __init__(self, peer: Peer) -> None:
        self.done = False
        self._peer = peer
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._reason = ""
        self._stop_details: dict[str, Any] = {}

    def read(self, data: str) -> Iterator[Chunk]:
        event = parse_event(self._peer, data)
        kind = event.get("type")
        index = as_count(event.get("index"))
        delta = as_dict(event.get("delta"))
        if kind == "error" or event.get("error"):
            raise from_event(self._peer, event)
        if kind == "message_start":
            yield from self._usage(as_dict(event.get("message")))
        elif kind == "content_block_start":
            yield from self._start(index, as_dict(event.get("content_block")))
        elif kind == "content_block_delta":
            if index not in self._by_index and delta.get("type") == "text_delta":
                yield from self._start(index, {"type": "text"})
            if block := self._by_index.get(index):
                yield from self._grow(block, delta)
        elif kind == "message_delta":
            self._reason = as_text(delta.get("stop_reason")) or self._reason
            self._stop_details = as_dict(delta.get("stop_details")) or self._stop_details
            yield from self._usage(event)
        elif kind == "message_stop":
            self.done = True

    def end(self) -> Iterator[Chunk]:
        if not (self.done or self._reason):
            raise unfinished(self._peer)
        if self._reason == "model_context_window_exceeded":
            raise ran_past_window(self._peer)
        if self._reason == "schema_enforcement_failed":
            raise gave_up(self._peer, self._reason)
        for block in self._blocks:  # gateways may put the whole input in the opening event
            if block.type == "tool_use" and block.start.get("input") and not block.joined("partial_json"):
                yield CallChunk(block.position, arguments=json.dumps(block.start["input"], ensure_ascii=False))
        yield Finish(*self._outcome(), native=self._native())

    def _start(self, index: int, start: dict[str, Any]) -> Iterator[Chunk]:
        block = _Block(start, len(self._blocks))
        self._by_index[index] = block
        self._blocks.append(block)
        if block.type == "tool_use":
            yield CallChunk(block.position, as_text(start.get("id")), as_text(start.get("name")))
        yield from self._grow(block, start)

    def _grow(self, block: _Block, fields: dict[str, Any]) -> Iterator[Chunk]:
        for name in ("text", "thinking", "signature", "partial_json"):
            if not (text := as_text(fields.get(name))):
                continue
            block.parts[name].append(text)
            if name == block.type == "text":
                yield TextChunk(text)
            elif name == block.type == "thinking":
                yield ReasoningChunk(text)
            elif (name, block.type) == ("partial_json", "tool_use"):
                yield CallChunk(block.position, arguments=text)

    def _usage(self, holder: dict[str, Any]) -> Iterator[Usage]:
        if usage := as_dict(holder.get("usage")):
            self._counts |= {name: as_count(usage[name]) for name in _COUNTS if usage.get(name) is not None}
            fresh, read, written, output = self._counts.values()
            yield Usage(
                input_tokens=fresh + read + written,
                cached_input_tokens=read,
                cache_write_tokens=written,
                output_tokens=output,
            )

    def _outcome(self) -> tuple[FinishReason, str]:
        if self._reason == "refusal":
            words = as_text(self._stop_details.get("explanation")) or self._reason
            category = self._peer.quote(as_text(self._stop_details.get("category")))
            return "refusal", f"{words} (category: {category})" if category else words
        if self._reason in _CUT_OFF:
            return "length", ""
        has_calls = any(block.type == "tool_use" for block in self._blocks)
        detail = "" if self._reason in _ORDINARY else self._peer.quote(self._reason)
        return ("tool_calls" if has_calls else "stop"), detail

    def _native(self) -> dict[str, Any] | None:
        """Returns the blocks that must go back as they came.

        Without thinking, the message itself says all that must go back.
        """
        blocks = [kept for block in self._blocks if (kept := self._to_send_back(block))]
        return {"content": blocks} if any("thinking" in block["type"] for block in blocks) else None

    def _to_send_back(self, block: _Block) -> dict[str, Any] | None:
        if block.type == "thinking":
            signature = block.joined("signature")
            # Anthropic signs every whole block; servers that imitate it may sign none.
            is_whole = signature or self._reason in _ORDINARY
            return block.start | {"thinking": block.joined("thinking"), "signature": signature} if is_whole else None
        if block.type == "text":
            return {"type": "text", "text": block.joined("text")}
        return {"redacted_thinking": block.start, "tool_use": {"type": "tool_use"}}.get(block.type)
