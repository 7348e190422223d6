"""JSON-RPC messages, a line each, as a transport for the SDK.

The SDK's own transport has no limit of size, passes over some malformed messages in silence, and dies of others.
"""

import asyncio
import contextlib
import json
import threading
from collections.abc import Callable
from contextvars import ContextVar
from io import BufferedIOBase
from typing import Any

from agent_box.runner.integrations.jsonrpc import READ_BYTES, Malformed, parse
from agent_box.runner.util.lines import LineSplitter

MAX_MESSAGE_BYTES = 64 << 20

RequestId = int | str | None
# The request that a handler is serving: the SDK makes a handler's task straight after `receive` returns.
request_id: ContextVar[RequestId] = ContextVar("request_id")


class Wire:
    """Reads and writes messages, and answers a malformed one with an error."""

    def __init__(self, source: BufferedIOBase, write: Callable[[bytes], object]) -> None:
        """A thread of its own reads `source`, so that the editor can always get rid of what it is sending."""
        self._write = write
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._follow_ups: dict[RequestId, Callable[[], None]] = {}
        threading.Thread(target=self._read, args=(source, asyncio.get_running_loop()), daemon=True).start()

    def after_response(self, follow_up: Callable[[], None]) -> None:
        """Calls `follow_up` once the current request has had its response."""
        self._follow_ups[request_id.get()] = follow_up

    async def send(self, message: dict[str, Any]) -> None:
        """Writes one message."""
        self._write(json.dumps(message, separators=(",", ":")).encode() + b"\n")
        if "method" not in message and (follow_up := self._follow_ups.pop(message["id"], None)):
            follow_up()

    async def receive(self) -> dict[str, Any] | None:
        """Returns the next well-formed message; None at the end of input."""
        while (line := await self._lines.get()) is not None:
            try:
                message = parse(line, MAX_MESSAGE_BYTES)
            except Malformed as malformed:
                await self.send(malformed.answer)
                if malformed.stand_in:
                    return malformed.stand_in
            else:
                request_id.set(message.get("id"))
                return message
        return None

    async def close(self) -> None:
        """Does nothing: the streams are the caller's."""

    def _read(self, source: BufferedIOBase, loop: asyncio.AbstractEventLoop) -> None:
        def put(item: bytes | None) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(self._lines.put_nowait, item)

        splitter = LineSplitter(MAX_MESSAGE_BYTES)
        with contextlib.suppress(OSError):  # as when the editor's socket is reset
            while True:
                data = source.read1(READ_BYTES)
                for line in splitter.feed(data):
                    put(line)
                if not data:
                    break
        put(None)
