"""What the dialects' request writers share: encoded history, call ids, and repairing a request that was refused."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar
from zlib import crc32

from agent_box.runner.model.defaults import reply_share
from agent_box.runner.model.target import Target
from agent_box.runner.model.types import AssistantMessage, Message, Request, ToolCall, ToolSpec
from agent_box.runner.model.values import as_dict, encode, well_formed

CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}

_STALE_REASONING = (
    r"signature|different conversation|prefix_mismatch|encrypted.content.{0,120}(verif|decrypt)"
    r"|invalid_encrypted_content|type 'reasoning'|'reasoning' item|item with id|thinking.{0,40}blocks?"
)
_CAP = r"max_(completion_|output_)?tokens"


class Writer(ABC):
    """Writes the bodies of one dialect's requests.

    A history only grows between compactions, so each message is encoded once and its bytes are kept.
    """

    history_field: ClassVar[str] = "messages"
    # Parameters that we add unasked and can do without, each with how a complaint names it.
    optional: ClassVar[dict[str, str]] = {}
    needs_cap: ClassVar[bool] = False

    def __init__(self, target: Target) -> None:
        self.cap = target.info.max_output_tokens
        self._target = target
        self._cap_is_ours = target.info.settings["max_output_tokens"].origin == "default"
        self._dropped: set[str] = set()
        self._stale: set[bytes] = set()
        self._reset()

    def body(self, request: Request) -> bytes:
        """Returns the JSON body for a request."""
        self._catch_up(request.messages)
        fields = {name: value for name, value in self._parameters(request).items() if name not in self._dropped}
        start = f',"{self.history_field}":['.encode()
        return b"".join((encode(fields)[:-1], start, b",".join(self._history(request)), b"]}"))

    def repairs(self, complaint: str, request: Request) -> Iterator[str]:
        """Makes one change at a time that the complaint may call for, and says what it was. None is made twice."""
        if re.search(_STALE_REASONING, complaint):
            self._stale |= {encode(m.native) for m in request.messages if isinstance(m, AssistantMessage) and m.native}
            self._reset()
            yield "leaves out earlier reasoning"
        yield from self._rewordings(complaint)
        for name, pattern in self.optional.items():
            if name not in self._dropped and re.search(pattern, complaint):
                self._dropped.add(name)
                yield f"leaves out {name}"
        if self.cap and self._cap_is_ours and re.search(_CAP, complaint):
            named = [number for number in map(int, re.findall(r"(?<![\w-])\d{4,7}\b", complaint)) if number < self.cap]
            if named or not self.needs_cap:
                self.cap = max(named, default=None)
                yield "has another cap on output"

    def fit(self, window: int) -> None:
        """Shrinks a default output cap to suit a smaller window, since servers count the cap against it."""
        if self.cap and self._cap_is_ours:
            self.cap = min(self.cap, reply_share(window))

    @abstractmethod
    def _parameters(self, request: Request) -> dict[str, Any]: ...

    @abstractmethod
    def _add(self, message: Message) -> None:
        """Adds the message's wire form to `_encoded`."""

    def _history(self, request: Request) -> list[bytes]:
        return self._encoded

    def _rewordings(self, complaint: str) -> Iterator[str]:
        """Makes the repairs that say the same thing in another way."""
        return iter(())

    def _reset(self) -> None:
        self._messages: list[Message] = []
        self._encoded: list[bytes] = []
        self._wire_ids: dict[str, str] = {}
        self._used_ids: set[str] = set()

    def _catch_up(self, messages: Sequence[Message]) -> None:
        if list(messages[: len(self._messages)]) != self._messages:
            self._reset()
        for message in messages[len(self._messages) :]:
            if not isinstance(message, AssistantMessage) or message.calls or message.text.strip():
                self._add(message)
            self._messages.append(message)

    def _native(self, message: AssistantMessage) -> dict[str, Any]:
        own = message.provider == self._target.info.provider
        return as_dict(message.native) if own and not (self._stale and encode(message.native) in self._stale) else {}

    def _wants_markers(self, request: Request) -> bool:
        """Says whether to mark the request for caching.

        Writing to the cache costs extra, and nothing follows a request for a summary.
        """
        return "cache_control" not in self._dropped and bool(request.tools or len(request.messages) > 1)

    def _wire_id(self, call_id: str, shape: str, may_repeat: bool = False) -> str:
        """Returns the id, or a stand-in if the server would refuse it."""
        wire_id = call_id
        number = crc32(encode([call_id, len(self._messages)]))
        while not re.fullmatch(shape, wire_id) or (wire_id in self._used_ids and not may_repeat):
            wire_id = f"x{number % 2**32:08x}"
            number = number + 1
        self._used_ids.add(wire_id)
        self._wire_ids[call_id] = wire_id
        return wire_id


def function_spec(tool: ToolSpec) -> dict[str, Any]:
    """Describes a tool as both of OpenAI's dialects do."""
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def wire_name(call: ToolCall) -> str:
    """Returns the call's name, with any character that a server would refuse replaced."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed"


def wire_arguments(call: ToolCall) -> str:
    """Returns the call's arguments as a strict JSON object, or `{}`.

    Some servers parse the arguments in a history, and refuse anything else.
    """
    try:
        value = json.loads(call.arguments)
        strict = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        return "{}"
    if not isinstance(value, dict):
        return "{}"
    return call.arguments if well_formed(strict) == strict else well_formed(strict)


def text_before_calls(parts: list[dict[str, Any]], text: str, call: str) -> list[dict[str, Any]]:
    """Moves a reply's text ahead of its first call.

    Servers take text after a call as a sign that its result is missing. `text` and `call` are the parts' types.
    """
    first = next((index for index, part in enumerate(parts) if part.get("type") == call), len(parts))
    return parts[:first] + sorted(parts[first:], key=lambda part: part.get("type") != text)
