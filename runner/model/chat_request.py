"""Writes Chat Completions requests."""

import json
import re
from collections.abc import Sequence
from typing import Any
from zlib import crc32

from agent_box.runner.model.target import Target
from agent_box.runner.model.types import AssistantMessage, Message, Request, ToolCall, ToolResult, UserMessage
from agent_box.runner.model.values import as_dict, as_text, encode, whole

# Google documents this stand-in for calls that Gemini did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_BRIDGE = {"role": "assistant", "content": "I have the results."}


class RequestWriter:
    """A history only grows between compactions, so each message is encoded once and its bytes are kept."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._quirks = target.provider.chat
        self._marks_cache = target.info.name.startswith(self._quirks.cache_markers_for)
        self._forget()

    def body(self, request: Request) -> bytes:
        self._catch_up(request.messages)
        parts = self._encoded.copy()
        if self._marks_cache and parts:
            parts[-1] = encode(_marked(json.loads(parts[-1])))
        if request.system:
            system = {"role": "system", "content": request.system}
            parts.insert(0, encode(_marked(system) if self._marks_cache else system))
        return b"".join((encode(self._parameters(request))[:-1], b',"messages":[', b",".join(parts), b"]}"))

    def _parameters(self, request: Request) -> dict[str, Any]:
        target, quirks = self._target, self._quirks
        fields: dict[str, Any] = {"model": target.info.name, "stream": True}
        if quirks.ask_for_usage:
            fields["stream_options"] = {"include_usage": True}
        if target.max_output_tokens:
            fields[quirks.output_cap] = target.max_output_tokens
        if target.reasoning and quirks.nested_reasoning:
            fields["reasoning"] = {"effort": target.reasoning}
        elif target.reasoning:
            fields["reasoning_effort"] = target.reasoning
        if quirks.cache_key and request.session:
            fields["prompt_cache_key"] = request.session
        if request.tools:
            specs = ({"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools)
            fields["tools"] = [{"type": "function", "function": spec} for spec in specs]
        return fields

    def _forget(self) -> None:
        self._messages: list[Message] = []
        self._encoded: list[bytes] = []
        self._role = ""
        self._wire_ids: dict[str, str] = {}
        self._used_ids: set[str] = set()

    def _catch_up(self, messages: Sequence[Message]) -> None:
        if list(messages[: len(self._messages)]) != self._messages:
            self._forget()
        for message in messages[len(self._messages) :]:
            if wire := self._message(message):
                if self._quirks.no_user_after_tool and (self._role, wire["role"]) == ("tool", "user"):
                    self._encoded.append(encode(_BRIDGE))
                self._encoded.append(encode(wire))
                self._role = wire["role"]
            self._messages.append(message)

    def _message(self, message: Message) -> dict[str, Any] | None:
        if isinstance(message, UserMessage):
            return {"role": "user", "content": message.text}
        if isinstance(message, ToolResult):
            call_id = self._wire_ids.get(message.call_id, message.call_id)
            return {"role": "tool", "tool_call_id": call_id, "content": message.text}
        return self._assistant(message) if message.calls or message.text.strip() else None

    def _assistant(self, message: AssistantMessage) -> dict[str, Any]:
        own = message.provider == self._target.info.provider
        native = as_dict(message.native) if own else {}
        text = as_text(native.get("think")) + message.text
        wire: dict[str, Any] = {"role": "assistant", "content": text if text.strip() else None}
        if self._quirks.needs_reasoning_content:
            wire["reasoning_content"] = ""
        wire |= {name: value for name, value in as_dict(native.get("fields")).items() if name in self._quirks.echo}
        if message.calls:
            same_model = own and message.model == self._target.info.name
            wire["tool_calls"] = calls = [self._call(call, same_model) for call in message.calls]
            extras = as_dict(native.get("extra_content")) if "extra_content" in self._quirks.echo else {}
            if self._quirks.needs_signature and not extras and not same_model:
                extras = {"0": _UNSIGNED}
            for position, call in enumerate(calls):
                if extra := extras.get(str(position)):
                    call["extra_content"] = extra
        return wire

    def _call(self, call: ToolCall, same_model: bool) -> dict[str, Any]:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed"
        function = {"name": name, "arguments": _arguments(call.arguments)}
        return {"id": self._wire_id(call.id, same_model), "type": "function", "function": function}

    def _wire_id(self, call_id: str, same_model: bool) -> str:
        """A model gets its own ids back, since signatures cite them. Others are made to suit any server."""
        if self._quirks.nine_character_ids:
            shape = r"[A-Za-z0-9]{9}"
        else:
            shape = r"(?s).+" if same_model else r"[A-Za-z0-9_-]{1,40}"
        may_repeat = same_model and not self._quirks.nine_character_ids
        wire_id, number = call_id, crc32(encode([call_id, len(self._messages)]))
        while not re.fullmatch(shape, wire_id) or (wire_id in self._used_ids and not may_repeat):
            wire_id, number = f"x{number % 2**32:08x}", number + 1
        self._used_ids.add(wire_id)
        self._wire_ids[call_id] = wire_id
        return wire_id


def _arguments(text: str) -> str:
    """Some servers parse the arguments in a history, and refuse it unless they are a strict JSON object."""
    try:
        value = json.loads(text)
        strict = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        return "{}"
    if not isinstance(value, dict):
        return "{}"
    return text if whole(strict) == strict else whole(strict)


def _marked(message: dict[str, Any]) -> dict[str, Any]:
    if not message["content"]:
        return message
    return message | {"content": [{"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}]}
