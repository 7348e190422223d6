"""Writes Anthropic Messages requests."""

import json
import re
from collections.abc import Iterator
from typing import Any, ClassVar

from agent_box.runner.model.defaults import thinking_style
from agent_box.runner.model.target import Target
from agent_box.runner.model.types import AssistantMessage, Image, Message, Request, ToolCall, ToolResult, UserMessage
from agent_box.runner.model.values import as_dict, as_list, as_text, encode
from agent_box.runner.model.writer import CACHE_MARKER, Writer, text_before_calls, wire_arguments, wire_name
from agent_box.runner.util.errors import UsageError

LEAST_BUDGET = 1024
_BUDGETS = {"minimal": LEAST_BUDGET, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_000, "max": 24_000}
_OFF = ("none", "off")
_THINKING = ("thinking", "redacted_thinking")
_USER_START = b'{"role":"user","content":['


class MessagesWriter(Writer):
    """Writes Messages requests, with their settings for thinking and their cache markers."""

    optional: ClassVar = {
        "thinking.display": r"\bdisplay\b",
        "cache_control": r"cache_control",
        "eager_input_streaming": r"eager_input_streaming",
    }
    needs_cap = True
    has_pictures_in_results = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._style = thinking_style(target.info.name) or ("adaptive" if self._level else None)
        self._respelled = False
        if self._style == "enabled" and self._level not in ("", *_OFF):
            self._check_budget()

    @property
    def _level(self) -> str:
        return (self._effort.value or "").lower()

    def _check_budget(self) -> None:
        if self._level not in _BUDGETS:
            choices = ", ".join(("none", *_BUDGETS))
            raise UsageError(f"--reasoning {self._level!r} is not known for this model; choose from {choices}.")
        if (self.cap or 0) <= LEAST_BUDGET:
            raise UsageError(f"--reasoning needs room to think; set --max-output-tokens above {LEAST_BUDGET}.")

    def _parameters(self, request: Request) -> dict[str, Any]:
        fields: dict[str, Any] = {"model": self._target.info.name, "stream": True, "max_tokens": self.cap}
        if self._target.provider.on_vertex:
            del fields["model"]
            fields["anthropic_version"] = "vertex-2023-10-16"
        if request.system.strip():
            fields["system"] = [_text(request.system) | (CACHE_MARKER if self._wants_markers(request) else {})]
        if request.tools:
            # Otherwise a long argument is held back until it is whole, which looks like a stall.
            eager = {} if "eager_input_streaming" in self._dropped else {"eager_input_streaming": True}
            fields["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters, **eager}
                for tool in self._tools(request)
            ]
        return fields | self._thinking()

    def _thinking(self) -> dict[str, Any]:
        if self._level in _OFF:
            return {"thinking": {"type": "disabled"}}
        if self._style == "adaptive":
            shown = {} if "thinking.display" in self._dropped else {"display": "summarized"}
            effort = {"output_config": {"effort": self._level}} if self._level else {}
            return {"thinking": {"type": "adaptive", **shown}, **effort}
        cap = self.cap or 0
        # With a budget, a run of tool calls must have begun with thinking.
        if not self._level or cap <= LEAST_BUDGET or (self._in_run and not self._run_has_thinking):
            return {}
        budget = min(_BUDGETS.get(self._level, _BUDGETS["medium"]), cap * 3 // 4)
        return {"thinking": {"type": "enabled", "budget_tokens": max(LEAST_BUDGET, budget)}}

    def _rewordings(self, complaint: str) -> Iterator[str]:
        about_style = re.search(r"adaptive|thinking\.type|budget_tokens|thinking.{0,30}(support|permitted)", complaint)
        if about_style and self._style and not self._respelled and "display" not in complaint:
            self._respelled = True
            self._style = "enabled" if self._style == "adaptive" else "adaptive"
            yield "has other settings for thinking"

    def _history(self, request: Request) -> list[bytes]:
        """Returns the encoded messages, with cache markers.

        The cache looks back only some 20 blocks from a marker, so the last request's end is marked as well.
        """
        parts = self._encoded.copy()
        if self._wants_markers(request):
            for index in {self._before_reply, len(parts) - 1}:
                if index >= 0 and parts[index].startswith(_USER_START):
                    parts[index] = b"%b,%b]}" % (parts[index][:-3], encode(CACHE_MARKER)[1:])
        return parts

    def _reset(self) -> None:
        super()._reset()
        self._before_reply = -1
        self._after_result = False
        self._in_run = False
        self._run_has_thinking = False

    def _add(self, message: Message) -> None:
        if isinstance(message, AssistantMessage):
            self._add_reply(message)
        elif isinstance(message, UserMessage):
            blocks = [*map(self._picture, message.images), _text(message.text if message.text.strip() else "(empty)")]
            self._encoded.append(b"%b%b]}" % (_USER_START, b",".join(map(encode, blocks))))
        else:  # a reply's results share one message
            start = self._encoded.pop()[:-2] + b"," if self._after_result else _USER_START
            self._encoded.append(b"%b%b]}" % (start, encode(self._result(message))))
        self._after_result = isinstance(message, ToolResult)

    def _add_reply(self, message: AssistantMessage) -> None:
        calls = iter(message.calls)
        blocks = [
            self._call(next(calls)) if block.get("type") == "tool_use" else block
            for block in self._layout(message)
            if block.get("type") != "text" or as_text(block.get("text")).strip()
        ]
        if not self._in_run:
            self._run_has_thinking = blocks[0].get("type") in _THINKING
        self._in_run = bool(message.calls)
        self._before_reply = len(self._encoded) - 1
        self._encoded.append(encode({"role": "assistant", "content": text_before_calls(blocks, "text", "tool_use")}))

    def _layout(self, message: AssistantMessage) -> list[dict[str, Any]]:
        """Returns a reply's blocks as they came, while they still match the message.

        A call's block only marks its place.
        """
        blocks = [as_dict(block) for block in as_list(self._native(message).get("content"))]
        text = "".join(as_text(block.get("text")) for block in blocks if block.get("type") == "text")
        if text == message.text and sum(block.get("type") == "tool_use" for block in blocks) == len(message.calls):
            return blocks
        thinking = [block for block in blocks if block.get("type") in _THINKING]
        return [*thinking, _text(message.text), *({"type": "tool_use"} for _ in message.calls)]

    def _call(self, call: ToolCall) -> dict[str, Any]:
        call_id = self._wire_id(call.id, r"[A-Za-z0-9_-]{1,64}")
        return {"type": "tool_use", "id": call_id, "name": wire_name(call), "input": json.loads(wire_arguments(call))}

    def _result(self, result: ToolResult) -> dict[str, Any]:
        call_id = self._wire_ids.get(result.call_id, result.call_id)
        text = result.text if result.text.strip() else "(empty)"
        content = [_text(text), *map(self._picture, result.images)] if result.images else text
        block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
        return block | {"is_error": True} if result.is_error else dict(block)

    def _picture(self, image: Image) -> dict[str, Any]:
        source = {"type": "base64", "media_type": image.media_type, "data": self._base64(image)}
        return {"type": "image", "source": source}


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
