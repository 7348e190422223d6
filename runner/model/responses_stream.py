"""Reads one OpenAI Responses stream into chunks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from agent_box.runner.model.failures import Peer, from_event, gave_up, parse_event, unfinished
from agent_box.runner.model.types import CallChunk, Chunk, Finish, FinishReason, ReasoningChunk, TextChunk, Usage
from agent_box.runner.model.values import as_cost, as_count, as_dict, as_list, as_text

_ENDINGS = ("completed", "incomplete", "failed", "cancelled", "done")
_DELTAS = {
    "output_text.delta": "message",
    "reasoning_text.delta": "reasoning",
    "reasoning_summary_text.delta": "reasoning",
    "function_call_arguments.delta": "function_call",
}


def item_text(item: dict[str, Any]) -> str:
    """Returns the text of an output item. Empty unless it is a message."""
    return _joined(item.get("content"), "text") if item.get("type") == "message" else ""


@dataclass
class _Slot:
    """One item of the output."""

    position: int
    item: dict[str, Any]
    streamed: list[str] = field(default_factory=list)
    closed: bool = False


class ResponsesReader:
    """The `Reader` for OpenAI's Responses."""

    def __init__(self, peer: Peer) -> None:
        self.done = False
        self._peer = peer
        self._slots: list[_Slot] = []
        self._known: dict[tuple[str, int | str], _Slot] = {}
        self._latest: dict[str, _Slot] = {}
        self._refusal: list[str] = []
        self._incomplete = ""

    def read(self, data: str) -> Iterator[Chunk]:
        event = parse_event(self._peer, data)
        kind = as_text(event.get("type")).removeprefix("response.")
        if kind == "error" or event.get("error"):
            raise from_event(self._peer, event)
        if kind in _DELTAS:
            yield from self._grow(self._slot(event, {"type": _DELTAS[kind]}), as_text(event.get("delta")))
        elif kind == "output_item.added":
            item = as_dict(event.get("item"))
            slot = self._slot(event, item, opens=True)
            if item.get("type") == "function_call":
                yield CallChunk(slot.position, as_text(item.get("call_id")), as_text(item.get("name")))
        elif kind == "output_item.done":
            item = as_dict(event.get("item"))
            yield from self._close(self._slot(event, item), item)
        elif kind == "reasoning_summary_part.added" and as_count(event.get("summary_index")):
            yield ReasoningChunk("\n\n")
        elif kind == "refusal.delta":
            self._refusal.append(as_text(event.get("delta")))
        elif kind in _ENDINGS:
            yield from self._finish(kind, as_dict(event.get("response")))

    def end(self) -> Iterator[Chunk]:
        if not self.done:
            raise unfinished(self._peer)
        items = [kept for slot in self._slots if (kept := _to_send_back(slot.item))]
        yield Finish(*self._outcome(), native={"items": items} if items else None)

    def _slot(self, event: dict[str, Any], item: dict[str, Any], opens: bool = False) -> _Slot:
        """Finds or opens the slot that an event is about.

        Servers name an item by index, by id, by call id or not at all.
        """
        kind = as_text(item.get("type"))
        index = event.get("output_index")
        names = [as_text(name) for name in (item.get("call_id"), item.get("id"), event.get("item_id"))]
        keys: list[tuple[str, int | str]] = [(kind, index)] if isinstance(index, int) else []
        keys += [(kind, name) for name in names if name]
        slot = None if opens else next((self._known[key] for key in keys if key in self._known), None)
        latest = self._latest.get(kind)
        if slot is None and not opens and latest and not latest.closed and not item.get("call_id"):
            slot = latest
        if slot is None:
            slot = _Slot(len(self._slots), item)
            self._latest[kind] = slot
            self._slots.append(slot)
        self._known |= dict.fromkeys(keys, slot)
        return slot

    def _grow(self, slot: _Slot, text: str) -> Iterator[Chunk]:
        """Adds streamed text to a slot.

        A call's arguments wait for its closing event, which has the last word on them.
        """
        if text:
            slot.streamed.append(text)
            if slot.item.get("type") == "message":
                yield TextChunk(text)
            elif slot.item.get("type") == "reasoning":
                yield ReasoningChunk(text)

    def _close(self, slot: _Slot, item: dict[str, Any]) -> Iterator[Chunk]:
        if slot.closed:
            return
        slot.item = item
        slot.closed = True
        streamed = "".join(slot.streamed)
        if item.get("type") == "function_call":
            arguments = as_text(item.get("arguments")) or streamed
            yield CallChunk(slot.position, as_text(item.get("call_id")), as_text(item.get("name")), arguments)
        elif item.get("type") == "reasoning" and not streamed:
            yield from self._grow(slot, _joined(item.get("summary"), "text") or _joined(item.get("content"), "text"))
        elif (text := item_text(item)).startswith(streamed):
            yield from self._grow(slot, text[len(streamed) :])

    def _finish(self, kind: str, response: dict[str, Any]) -> Iterator[Chunk]:
        if usage := as_dict(response.get("usage")):
            yield _usage(usage)
        states = (kind, response.get("status"))
        if response.get("error"):
            raise from_event(self._peer, {"error": response["error"]})
        if "failed" in states or "cancelled" in states:
            raise gave_up(self._peer, "failed" if "failed" in states else "cancelled")
        if "incomplete" in states:
            self._incomplete = as_text(as_dict(response.get("incomplete_details")).get("reason")) or "incomplete"
        if not any(slot.closed for slot in self._slots):  # else it only repeats them, with other blobs
            for index, item in enumerate(map(as_dict, as_list(response.get("output")))):
                yield from self._close(self._slot({"output_index": index}, item), item)
        for slot in self._slots:
            yield from self._close(slot, slot.item)
        self.done = True

    def _outcome(self) -> tuple[FinishReason, str]:
        refusal = "".join(_joined(slot.item.get("content"), "refusal") for slot in self._slots)
        refusal = refusal or "".join(self._refusal)
        if refusal or self._incomplete == "content_filter":
            return "refusal", refusal or self._incomplete
        calls = [slot.item for slot in self._slots if slot.item.get("type") == "function_call"]
        if self._incomplete or any(call.get("status") == "incomplete" for call in calls):
            return "length", "" if self._incomplete == "max_output_tokens" else self._peer.quote(self._incomplete)
        return "tool_calls" if calls else "stop", ""


def _to_send_back(item: dict[str, Any]) -> dict[str, Any] | None:
    """Returns what later requests repeat of an item. A call's name and arguments come from the message."""
    if item.get("type") == "function_call":
        return {key: item[key] for key in item if key not in ("call_id", "name", "arguments", "status")}
    return item if item.get("type") == "reasoning" or item_text(item) else None


def _joined(parts: object, name: str) -> str:
    return "".join(as_text(as_dict(part).get(name)) for part in as_list(parts))


def _usage(usage: dict[str, Any]) -> Usage:
    prompt = as_count(usage.get("input_tokens"))
    details = as_dict(usage.get("input_tokens_details"))
    return Usage(
        input_tokens=prompt,
        cached_input_tokens=as_count(details.get("cached_tokens")),
        cache_write_tokens=as_count(details.get("cache_write_tokens")),
        output_tokens=max(as_count(usage.get("output_tokens")), as_count(usage.get("total_tokens")) - prompt),
        cost_usd=as_cost(usage.get("cost")),
    )
