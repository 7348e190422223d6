"""Reads one Chat Completions stream into chunks."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from agent_box.runner.model.failures import Peer, from_event, gave_up, parse_event, ran_past_window, unfinished
from agent_box.runner.model.think import ThinkHabit, ThinkSplitter
from agent_box.runner.model.types import CallChunk, Chunk, Finish, FinishReason, ReasoningChunk, Usage
from agent_box.runner.model.values import as_cost, as_count, as_dict, as_list, as_text, parse

_ORDINARY = ("", "stop", "tool_calls", "function_call", "eos", "end_turn")
_CUT_OFF = ("length", "model_length", "max_tokens")
_FAILED = ("error", "abort", "network_error", "insufficient_system_resource")
_JOINED_FIELD = {"reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass
class _Call:
    """The fragments of one tool call so far."""

    position: int
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def complete_arguments(self) -> str:
        """Returns the arguments so far if they make a JSON object, else nothing."""
        text = "".join(self.arguments)
        return text if isinstance(parse(text), dict) else ""


class ChatReader:
    """The `Reader` for Chat Completions. `echo` names the fields to keep in `Finish.native`."""

    def __init__(self, peer: Peer, echo: tuple[str, ...], habit: ThinkHabit | None = None) -> None:
        self._peer = peer
        self._echo = echo
        self._think = ThinkSplitter(habit or ThinkHabit())
        self._thinking: list[str] = []  # from Mistral's parts of that type
        self._signature = ""
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._by_id: dict[tuple[int | None, str], _Call] = {}
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[dict[str, Any]] = []
        self._extra_content: dict[str, Any] = {}
        self._refusal: list[str] = []
        self._reason = ""
        self.done = False

    def read(self, data: str) -> Iterator[Chunk]:
        if data.strip() == "[DONE]":
            self.done = True
            return
        event = parse_event(self._peer, data)
        if usage := as_dict(event.get("usage")) or as_dict(as_dict(event.get("x_groq")).get("usage")):
            yield _usage(usage)
        choice = as_dict(next(iter(as_list(event.get("choices"))), None))
        for holder in (event, choice):
            if holder.get("error") or holder.get("object") == "error":
                raise from_event(self._peer, holder)
        if as_count(as_dict(event.get("base_resp")).get("status_code")):  # MiniMax's
            raise from_event(self._peer, event)
        yield from self._delta(as_dict(choice.get("delta")))
        if self._reason.lower() in _ORDINARY:  # a later "stop" must not hide a cut
            self._reason = as_text(choice.get("finish_reason")) or self._reason

    def end(self) -> Iterator[Chunk]:
        if not (self.done or self._reason):
            raise unfinished(self._peer)
        if self._reason.lower() in _FAILED or "malformed_function_call" in self._reason.lower():
            raise gave_up(self._peer, self._reason)
        if self._reason == "model_context_window_exceeded":
            raise ran_past_window(self._peer)
        yield from self._think.flush()
        yield Finish(*self._outcome(), native=self._native())

    def _outcome(self) -> tuple[FinishReason, str]:
        reason = self._reason.lower()
        if self._refusal or reason.startswith(("content_filter", "refusal", "sensitive")):
            return "refusal", "".join(self._refusal) or self._peer.quote(self._reason)
        if reason in _CUT_OFF:
            return "length", ""
        detail = "" if reason in _ORDINARY else self._peer.quote(self._reason)
        return ("tool_calls" if self._calls else "stop"), detail

    def _native(self) -> dict[str, Any] | None:
        fields: dict[str, Any] = {name: "".join(parts) for name, parts in self._reasoning.items()}
        fields["reasoning_details"] = self._details
        native = {
            "fields": {name: value for name, value in fields.items() if value and name in self._echo},
            "extra_content": self._extra_content if "extra_content" in self._echo else None,
            "think": self._think.taken,
            "thinking": self._thinking_parts() if "thinking" in self._echo else None,
        }
        return {name: value for name, value in native.items() if value} or None

    def _thinking_parts(self) -> list[dict[str, Any]]:
        part = {"type": "thinking", "thinking": [{"type": "text", "text": "".join(self._thinking)}]}
        return [part | ({"signature": self._signature} if self._signature else {})] if self._thinking else []

    def _delta(self, delta: dict[str, Any]) -> Iterator[Chunk]:
        for name in ("reasoning_content", "reasoning"):
            if text := as_text(delta.get(name)):
                self._reasoning.setdefault(name, []).append(text)
                self._think.reasoning_came_apart()
                yield ReasoningChunk(text)
                break  # some servers send the same words under both names
        for detail in as_list(delta.get("reasoning_details")):
            self._add_detail(as_dict(detail))
        yield from self._content(delta.get("content"))
        if refusal := as_text(delta.get("refusal")):
            self._refusal.append(refusal)
        for fragment in as_list(delta.get("tool_calls")):
            yield from self._fragment(as_dict(fragment))
        if extra := as_dict(delta.get("extra_content")):  # a signature on its own belongs to the first call
            self._extra_content.setdefault("0", extra)

    def _content(self, content: object) -> Iterator[Chunk]:
        if isinstance(content, str):
            yield from self._think.feed(content)
        for part in map(as_dict, as_list(content)):
            thinking = part.get("thinking")
            if text := as_text(thinking) or "".join(as_text(as_dict(p).get("text")) for p in as_list(thinking)):
                self._thinking.append(text)
                self._think.reasoning_came_apart()
                yield ReasoningChunk(text)
            self._signature = as_text(part.get("signature")) or self._signature
            yield from self._think.feed(as_text(part.get("text")))

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """Adds an entry of `reasoning_details`.

        Text joins the unsigned entry before it, if of the same type and index. Encrypted entries stay apart.
        """
        last = self._details[-1] if self._details else {}
        name = _JOINED_FIELD.get(as_text(detail.get("type")))
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if name and same and not (last.get("signature") and detail.get(name)):
            text = as_text(last.get(name)) + as_text(detail.get(name))
            last |= {key: value for key, value in detail.items() if value} | {name: text}
        elif detail:
            self._details.append(detail)

    def _fragment(self, fragment: dict[str, Any]) -> Iterator[CallChunk]:
        function = as_dict(fragment.get("function"))
        call_id = as_text(fragment.get("id"))
        name = as_text(function.get("name"))
        given = function.get("arguments")
        arguments = json.dumps(given, ensure_ascii=False) if isinstance(given, dict | list) else as_text(given)
        index = fragment["index"] if isinstance(fragment.get("index"), int) else None
        known = self._by_id.get((index, call_id)) if call_id else None
        if known and arguments.startswith("{") and (name, arguments) == (known.name, known.complete_arguments()):
            return  # a whole call, sent again, must not run twice
        call = self._continued(index, call_id, name, arguments)
        if call is None:
            if not (call_id or name or arguments):
                return
            call = _Call(len(self._calls))
            self._calls.append(call)
        call.id = call.id or call_id
        call.name = call.name or name
        call.arguments.append(arguments)
        for key in (index, None):  # a later fragment may leave the index out
            self._by_index[key] = call
            self._by_id[key, call.id] = call
        if extra := as_dict(fragment.get("extra_content")):
            self._extra_content[str(call.position)] = extra
        yield CallChunk(call.position, call_id, name, arguments)

    def _continued(self, index: int | None, call_id: str, name: str, arguments: str) -> _Call | None:
        """Returns the call that a fragment goes on with, or None if it opens a new one."""
        call = self._by_index.get(index)
        if call and call_id and call.id:
            call = self._by_id.get((index, call_id))
        # Whole calls may come with nothing to tell them apart but their shape.
        if call and name and arguments.startswith("{") and call.complete_arguments():
            return None
        return call


def _usage(usage: dict[str, Any]) -> Usage:
    prompt = as_count(usage.get("prompt_tokens"))
    details = as_dict(usage.get("prompt_tokens_details"))
    return Usage(
        input_tokens=prompt,
        cached_input_tokens=as_count(details.get("cached_tokens")) or as_count(usage.get("prompt_cache_hit_tokens")),
        cache_write_tokens=as_count(details.get("cache_write_tokens")),
        # Gemini and xAI count reasoning only in the total.
        output_tokens=max(as_count(usage.get("completion_tokens")), as_count(usage.get("total_tokens")) - prompt),
        cost_usd=as_cost(usage.get("cost")),
    )
