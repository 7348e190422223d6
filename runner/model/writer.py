"""What the dialects' request writers share: encoded history, call ids, and repairing a request that was refused."""

import base64
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar
from zlib import crc32

from agent_box.runner.model import wordings
from agent_box.runner.model.defaults import MODEST_CAP, reply_share
from agent_box.runner.model.effort import Effort
from agent_box.runner.model.target import Target
from agent_box.runner.model.tool_schema import plain_schema, portable_schema
from agent_box.runner.model.types import (
    AssistantMessage,
    Image,
    Message,
    Request,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from agent_box.runner.model.values import as_dict, encode, well_formed

ACKNOWLEDGEMENT = "Understood."
CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}

_STALE_REASONING = (
    r"signature|different conversation|prefix_mismatch|encrypted.content.{0,120}(verif|decrypt)"
    r"|invalid_encrypted_content|type 'reasoning'|'reasoning' item|item with id|thinking.{0,40}blocks?"
)
_CAP = r"max_(completion_|output_)?tokens"
_LEAST_AFFORDABLE = 500  # tokens; a smaller cap would only buy cut-off replies

# Besides optional parameters, these can be among the lessons.
_SUCCESSIVE_USERS = "successive user messages"
_SCHEMA_KEYWORDS = "rare schema keywords"
_PICTURES = "pictures"

_UNSEEN = "\n[This came with a picture, which is left out since this model can't see pictures.]"


class Writer(ABC):
    """Writes the bodies of one dialect's requests.

    A history only grows between compactions, so each message is encoded once and its bytes are kept.
    """

    history_field: ClassVar[str] = "messages"
    # What we add unasked and can do without, each with how a complaint names it.
    optional: ClassVar[dict[str, str]] = {}
    needs_cap: ClassVar[bool] = False
    has_pictures_in_results: ClassVar[bool] = False  # if not, a message with them follows the results

    def __init__(self, target: Target) -> None:
        self.cap = target.info.max_output_tokens
        self._target = target
        self._cap_is_ours = target.info.settings["max_output_tokens"].origin == "default"
        self._may_raise_cap = self.cap is None
        self._effort = Effort(target.reasoning, target.info.settings["reasoning"].origin == "default")
        self._dropped: set[str] = set() if target.sees_pictures else {_PICTURES}
        self._read_image = Request.read_image
        self._stale: set[bytes] = set()
        self._given_tools: Sequence[ToolSpec] = ()
        self._wire_tools: list[ToolSpec] = []
        self._fields: dict[str, Any] = {}
        self._opening = b""  # the body up to its history, made from those
        self._reset()

    @property
    def lessons(self) -> tuple[str, ...]:
        """What the server has refused, and requests now do without."""
        return tuple(sorted(self._dropped))

    def body(self, request: Request) -> bytes:
        """Returns the JSON body for a request."""
        self._drop(*request.lessons)
        self._read_image = request.read_image
        self._catch_up(request.messages)
        fields = {name: value for name, value in self._parameters(request).items() if name not in self._dropped}
        if fields != self._fields:  # they seldom change, and the tools make them long
            self._fields = fields
            self._opening = encode(fields)[:-1] + f',"{self.history_field}":['.encode()
        return b"".join((self._opening, b",".join(self._history(request)), b"]}"))

    def repairs(self, complaint: str, request: Request) -> Iterator[str]:
        """Makes one change at a time that the complaint may call for, and says what it was. None is made twice."""
        if re.search(_STALE_REASONING, complaint):
            self._stale |= {encode(m.native) for m in request.messages if isinstance(m, AssistantMessage) and m.native}
            self._reset()
            yield "leaves out earlier reasoning"
        if re.search(wordings.ALTERNATION, complaint):
            self._drop(_SUCCESSIVE_USERS)
            yield "has roles that alternate"
        if re.search(wordings.UNKNOWN_SCHEMA_KEYWORD, complaint):
            self._drop(_SCHEMA_KEYWORDS)
            yield "has plainer schemas for its tools"
        has_pictures = any(each.images for each in request.messages if not isinstance(each, AssistantMessage))
        if has_pictures and re.search(wordings.ABOUT_PICTURES, complaint):
            self._drop(_PICTURES)
            yield "leaves out pictures, which this model can't see"
        yield from self._effort.repairs(complaint)
        yield from self._rewordings(complaint)
        for name, pattern in self.optional.items():
            if name not in self._dropped and re.search(pattern, complaint):
                self._drop(name)
                yield f"leaves out {name}"
        if self._cap_is_ours:
            yield from self._lower_cap(complaint)

    def raise_cap(self, spent: int) -> None:
        """Sends a cap from now on, or a higher one, after the server's own has cut a reply off at `spent` tokens."""
        reached = self.cap or spent
        higher = min(max(2 * reached, MODEST_CAP), reply_share(self._target.info.context_window))
        if self._may_raise_cap and higher > reached:
            self.cap = higher

    def fit(self, window: int) -> None:
        """Shrinks a default output cap to suit a smaller window, since servers count the cap against it."""
        self._may_raise_cap = False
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

    def _lower_cap(self, complaint: str) -> Iterator[str]:
        if credit := re.search(wordings.AFFORDABLE, complaint):
            affordable = int(credit[1]) * 9 // 10  # each request leaves less
            if affordable >= _LEAST_AFFORDABLE and (self.cap is None or affordable < self.cap):
                self.cap = affordable
                self._may_raise_cap = False
                yield f"asks for at most {affordable:,} tokens"
        elif self.cap and re.search(_CAP, complaint):
            named = [number for number in map(int, re.findall(r"(?<![\w-])\d{4,7}\b", complaint)) if number < self.cap]
            if named or not self.needs_cap:
                self.cap = max(named, default=None)
                self._may_raise_cap = False
                yield "has another cap on output"

    def _drop(self, *names: str) -> None:
        if not self._dropped.issuperset(names):
            self._dropped.update(names)
            self._reset()

    def _tools(self, request: Request) -> list[ToolSpec]:
        """Returns the request's tools, with schemas that the server takes."""
        if request.tools != self._given_tools:
            for_gemini = self._target.provider.chat.needs_signature or "gemini" in self._target.info.name.lower()
            rewrite = plain_schema if for_gemini or _SCHEMA_KEYWORDS in self._dropped else portable_schema
            self._given_tools = request.tools[:]
            self._wire_tools = [replace(tool, parameters=rewrite(tool.parameters)) for tool in request.tools]
        return self._wire_tools

    def _reset(self) -> None:
        self._given_tools = ()
        self._wire_tools = []
        self._last: Message | None = None  # that was encoded
        self._messages: list[Message] = []
        self._encoded: list[bytes] = []
        self._wire_ids: dict[str, str] = {}
        self._used_ids: set[str] = set()

    def _catch_up(self, messages: Sequence[Message]) -> None:
        if list(messages[: len(self._messages)]) != self._messages:
            self._reset()
        following: list[Image] = []
        for message in messages[len(self._messages) :]:
            if following and not isinstance(message, ToolResult):
                self._put_pictures(following)
            self._put(self._as_sent(message))
            if isinstance(message, ToolResult) and not (self.has_pictures_in_results or _PICTURES in self._dropped):
                following += message.images
            self._messages.append(message)
        if following:
            self._put_pictures(following)

    def _as_sent(self, message: Message) -> Message:
        if isinstance(message, AssistantMessage) or not (message.images and _PICTURES in self._dropped):
            return message
        return replace(message, text=message.text + _UNSEEN, images=())

    def _put(self, message: Message) -> None:
        if isinstance(message, AssistantMessage) and not (message.calls or message.text.strip()):
            return
        if isinstance(message, UserMessage) and (bridge := self._bridge()):
            self._add(AssistantMessage(bridge))
        self._add(message)
        self._last = message

    def _put_pictures(self, images: list[Image]) -> None:
        """Adds a message with the last results' pictures, and empties the list."""
        self._put(UserMessage("<context>The pictures in those results, in order.</context>", images=tuple(images)))
        images.clear()

    def _base64(self, image: Image) -> str:
        return base64.b64encode(self._read_image(image)).decode()

    def _data_url(self, image: Image) -> str:
        return f"data:{image.media_type};base64,{self._base64(image)}"

    def _bridge(self) -> str:
        """Returns the words to put in the model's mouth before a user's message, if the server wants any.

        Joining two messages would do too, but would change one that may have been sent, and cached, already.
        """
        alternates = _SUCCESSIVE_USERS in self._dropped
        provider = self._target.provider
        if isinstance(self._last, ToolResult):
            wanted = alternates or (provider.dialect == "chat" and provider.chat.no_user_after_tool)
            return "I have the results." if wanted else ""
        return ACKNOWLEDGEMENT if alternates and isinstance(self._last, UserMessage) else ""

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
            number += 1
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
