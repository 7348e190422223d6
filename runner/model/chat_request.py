"""Writes Chat Completions requests."""

import json
import re
from collections.abc import Iterator
from typing import Any, ClassVar

from agent_box.runner.model import wordings
from agent_box.runner.model.target import Target
from agent_box.runner.model.types import AssistantMessage, Message, Request, ToolCall, ToolResult, UserMessage
from agent_box.runner.model.values import as_dict, as_list, as_text, encode
from agent_box.runner.model.writer import (
    ACKNOWLEDGEMENT,
    CACHE_MARKER,
    Writer,
    function_spec,
    wire_arguments,
    wire_name,
)

# Google documents this stand-in for calls that have no signature of Gemini's.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_UNKNOWN_FIELD = "unsupported|not supported|unknown|unrecognized|not permitted|not allowed|unexpected"
_ECHO = "the reasoning of earlier replies"
_SYSTEM_ROLE = "the system role"


class ChatWriter(Writer):
    """Writes Chat Completions requests, allowing for the server's quirks."""

    optional: ClassVar = {
        "stream_options": r"stream_options|include_usage",
        "prompt_cache_key": r"prompt_cache_key",
        "cache_control": r"cache_control|content\b.{0,60}\bstring",
        _ECHO: rf"(?=.*({_UNKNOWN_FIELD})).*\b(reasoning(_content|_details)?|thinking)\b(?![. ]effort)",
    }

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._quirks = target.provider.chat
        self._cap_field = self._quirks.output_cap
        self._marks_cache = any(part in target.info.name.lower() for part in self._quirks.cache_markers_for)

    def _history(self, request: Request) -> list[bytes]:
        parts = self._encoded.copy()
        marks = self._marks_cache and self._wants_markers(request)
        if marks and parts:
            parts[-1] = encode(_marked(json.loads(parts[-1])))
        if request.system and _SYSTEM_ROLE in self._dropped:
            opening = {"role": "user", "content": request.system}, {"role": "assistant", "content": ACKNOWLEDGEMENT}
            parts[:0] = map(encode, opening)
        elif request.system:
            system = {"role": "system", "content": request.system}
            parts.insert(0, encode(_marked(system) if marks else system))
        return parts

    def _rewordings(self, complaint: str) -> Iterator[str]:
        if re.search(wordings.NO_SYSTEM_ROLE, complaint):
            self._drop(_SYSTEM_ROLE)
            yield "has the system prompt as a user's message"
        unknown = re.search(_UNKNOWN_FIELD, complaint)
        if self.cap and unknown and self._cap_field == self._quirks.output_cap and self._cap_field in complaint:
            self._cap_field = "max_completion_tokens" if self._cap_field == "max_tokens" else "max_tokens"
            yield f"uses {self._cap_field}"

    def _parameters(self, request: Request) -> dict[str, Any]:
        target = self._target
        quirks = self._quirks
        fields: dict[str, Any] = {"model": target.info.name, "stream": True}
        if quirks.ask_for_usage:
            fields["stream_options"] = {"include_usage": True}
        if self.cap:
            fields[self._cap_field] = self.cap
        if effort := self._effort.value:
            fields |= {"reasoning": {"effort": effort}} if quirks.nested_reasoning else {"reasoning_effort": effort}
        if target.provider.cache_key and request.session:
            fields["prompt_cache_key"] = request.session
        if request.tools:
            fields["tools"] = [{"type": "function", "function": function_spec(tool)} for tool in self._tools(request)]
        return fields

    def _add(self, message: Message) -> None:
        self._encoded.append(encode(self._message(message)))

    def _message(self, message: Message) -> dict[str, Any]:
        if isinstance(message, UserMessage) and message.images:
            pictures = [{"type": "image_url", "image_url": {"url": self._data_url(each)}} for each in message.images]
            return {"role": "user", "content": [*pictures, {"type": "text", "text": message.text}]}
        if isinstance(message, UserMessage):
            return {"role": "user", "content": message.text}
        if isinstance(message, ToolResult):
            call_id = self._wire_ids.get(message.call_id, message.call_id)
            return {"role": "tool", "tool_call_id": call_id, "content": message.text}
        return self._assistant(message)

    def _assistant(self, message: AssistantMessage) -> dict[str, Any]:
        native = self._native(message)
        text = as_text(native.get("think")) + message.text
        wire: dict[str, Any] = {"role": "assistant", "content": text if text.strip() else None}
        if self._quirks.needs_reasoning_content:
            wire["reasoning_content"] = ""
        if _ECHO not in self._dropped:
            wire |= {name: value for name, value in as_dict(native.get("fields")).items() if name in self._quirks.echo}
            if thinking := as_list(native.get("thinking")):
                wire["content"] = [*thinking, *([{"type": "text", "text": text}] if text.strip() else [])]
        if message.calls:
            same_model = (message.provider, message.model) == (self._target.info.provider, self._target.info.name)
            calls = [self._call(call, same_model) for call in message.calls]
            wire["tool_calls"] = calls
            extras = as_dict(native.get("extra_content")) if "extra_content" in self._quirks.echo else {}
            if self._quirks.needs_signature and not extras:
                extras = {"0": _UNSIGNED}
            for position, call in enumerate(calls):
                if extra := extras.get(str(position)):
                    call["extra_content"] = extra
        return wire

    def _call(self, call: ToolCall, same_model: bool) -> dict[str, Any]:
        """Writes one tool call.

        A model gets its own ids back, since signatures cite them. Others are made to suit any server.
        """
        if self._quirks.nine_character_ids:
            call_id = self._wire_id(call.id, r"[A-Za-z0-9]{9}")
        else:
            call_id = self._wire_id(call.id, r"(?s).+" if same_model else r"[A-Za-z0-9_-]{1,40}", same_model)
        function = {"name": wire_name(call), "arguments": wire_arguments(call)}
        return {"id": call_id, "type": "function", "function": function}


def _marked(message: dict[str, Any]) -> dict[str, Any]:
    if message["role"] == "user" and (parts := as_list(message["content"])):
        return message | {"content": [*parts[:-1], parts[-1] | CACHE_MARKER]}
    if not as_text(message["content"]):
        return message
    return message | {"content": [{"type": "text", "text": message["content"], **CACHE_MARKER}]}
