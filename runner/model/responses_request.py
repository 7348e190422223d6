"""Writes OpenAI Responses requests. Nothing is stored on the server, so each carries the whole history."""

from typing import Any, ClassVar

from agent_box.runner.model.defaults import gpt_reasons
from agent_box.runner.model.responses_stream import item_text
from agent_box.runner.model.types import AssistantMessage, Message, Request, ToolCall, ToolResult, UserMessage
from agent_box.runner.model.values import as_dict, as_list, encode
from agent_box.runner.model.writer import Writer, function_spec, text_before_calls, wire_arguments, wire_name

LEAST_CAP = 16


class ResponsesWriter(Writer):
    """Writes Responses requests, sending earlier reasoning back as it came."""

    history_field = "input"
    optional: ClassVar = {
        "prompt_cache_key": r"prompt_cache_key",
        "include": r"\binclude\b|encrypted.content",
        "reasoning.summary": r"summar|['\"`]reasoning['\"`]",
    }

    def _parameters(self, request: Request) -> dict[str, Any]:
        target = self._target
        reasons = gpt_reasons(self._target.info.name)
        fields: dict[str, Any] = {"model": target.info.name, "stream": True, "store": False}
        if reasons is not False:
            fields["include"] = ["reasoning.encrypted_content"]
        effort = self._effort.value
        reasoning = {"effort": effort} if effort else {}
        if reasons and effort != "none" and "reasoning.summary" not in self._dropped:
            reasoning["summary"] = "auto"
        if reasoning:
            fields["reasoning"] = reasoning
        if self.cap:
            fields["max_output_tokens"] = max(self.cap, LEAST_CAP)
        if target.provider.cache_key and request.session:
            fields["prompt_cache_key"] = request.session
        if request.system:
            fields["instructions"] = request.system
        if request.tools:
            # Strict tools, which are the default, can have no optional arguments.
            specs = map(function_spec, self._tools(request))
            fields["tools"] = [{"type": "function", **spec, "strict": False} for spec in specs]
        return fields

    def _add(self, message: Message) -> None:
        if isinstance(message, UserMessage) and message.images:
            parts = [
                {"type": "input_image", "image_url": self._data_url(each), "detail": "auto"} for each in message.images
            ]
            self._encoded.append(
                encode({"role": "user", "content": [*parts, {"type": "input_text", "text": message.text}]})
            )
        elif isinstance(message, UserMessage):
            self._encoded.append(encode({"role": "user", "content": message.text}))
        elif isinstance(message, ToolResult):
            call_id = self._wire_ids.get(message.call_id, message.call_id)
            self._encoded.append(encode({"type": "function_call_output", "call_id": call_id, "output": message.text}))
        else:
            calls = iter(message.calls)
            for item in self._layout(message):
                self._encoded.append(encode(item | self._call(next(calls)) if _is_call(item) else item))

    def _layout(self, message: AssistantMessage) -> list[dict[str, Any]]:
        """Returns a reply's items as they came, while they still match the message."""
        items = [as_dict(item) for item in as_list(self._native(message).get("items"))]
        if "".join(map(item_text, items)) != message.text or sum(map(_is_call, items)) != len(message.calls):
            text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": message.text}]}
            return [*([text] if message.text.strip() else []), *({"type": "function_call"} for _ in message.calls)]
        items = text_before_calls(items, "message", "function_call")
        while items[-1].get("type") == "reasoning":  # refused without the item that followed it
            items.pop()
        if all(item.get("encrypted_content") or item.get("content") for item in items if _is_reasoning(item)):
            return items
        # Reasoning that is only an id was never stored, and the other items' ids would call for it.
        return [{key: item[key] for key in item if key != "id"} for item in items if not _is_reasoning(item)]

    def _call(self, call: ToolCall) -> dict[str, Any]:
        call_id = self._wire_id(call.id, r"[A-Za-z0-9_-]{1,64}")
        return {"call_id": call_id, "name": wire_name(call), "arguments": wire_arguments(call)}


def _is_call(item: dict[str, Any]) -> bool:
    return item.get("type") == "function_call"


def _is_reasoning(item: dict[str, Any]) -> bool:
    return item.get("type") == "reasoning"
