"""A model that follows a script, for demos and for testing code that uses agent-box."""

import asyncio
import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, replace

from agent_box.runner.model.types import CallChunk, Chunk, Finish, ModelError, ModelInfo, Request, TextChunk


@dataclass(frozen=True)
class ScriptedReply:
    """One reply in a script. Make it with `say` or `call`, and join several with `+`."""

    text: str = ""
    calls: tuple[tuple[str, str], ...] = ()  # each a tool's name and its arguments as JSON

    def __add__(self, other: "ScriptedReply") -> "ScriptedReply":
        """Makes one reply with the text and the calls of both."""
        return ScriptedReply(self.text + other.text, self.calls + other.calls)


def say(text: str) -> ScriptedReply:
    """Makes a reply that ends the turn."""
    return ScriptedReply(text)


def call(tool: str, text: str = "", /, **arguments: object) -> ScriptedReply:
    """Makes a reply that says `text` and calls `tool`."""
    return ScriptedReply(text, ((tool, json.dumps(arguments, ensure_ascii=False)),))


class ScriptedModel:
    """Gives its replies in order, and keeps what it was asked in `requests`. It reports no usage.

        ScriptedModel(call("bash", command="ls"), lambda request: say(request.messages[-1].text))

    A function may raise `ModelError` to play a failure. A request past the script's end is one too.
    """

    def __init__(self, *replies: ScriptedReply | Callable[[Request], ScriptedReply], name: str = "script") -> None:
        self.info = ModelInfo("scripted", name)
        self.requests: list[Request] = []
        self._replies = deque(replies)

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Records the request, and plays the next reply."""
        # A copy, since the caller's history goes on growing.
        request = replace(request, tools=tuple(request.tools), messages=tuple(request.messages))
        self.requests.append(request)
        await asyncio.sleep(0)  # as with any model, a request is a point where the turn can be cancelled
        if not self._replies:
            raise ModelError(f"The script has no reply for request {len(self.requests)}; add one.")
        entry = self._replies.popleft()
        reply = entry(request) if callable(entry) else entry
        for word in re.findall(r"\S+\s*|\s+", reply.text):
            yield TextChunk(word)
        for index, (tool, arguments) in enumerate(reply.calls):
            yield CallChunk(index, name=tool, arguments=arguments)
        yield Finish("tool_calls" if reply.calls else "stop")

    async def aclose(self) -> None:
        """Does nothing, since there is nothing to release."""
