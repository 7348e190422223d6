"""JSON-RPC messages, a line each, as a transport for the SDK.

The SDK's own transport has no limit of size, passes over some malformed messages in silence, and dies of others.
"""

import asyncio
import contextlib
import json
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, BinaryIO

from acp import RequestError

MAX_MESSAGE_BYTES = 64 << 20

RequestId = int | str | None
# The request that a handler is serving: the SDK makes a handler's task straight after `receive` returns.
request_id: ContextVar[RequestId] = ContextVar("request_id")


class Wire:
    """Reads and writes messages, and answers a malformed one with an error."""

    def __init__(self, source: BinaryIO, write: Callable[[bytes], object]) -> None:
        """A thread of its own reads `source`, so that the editor can always get rid of what it is sending."""
        self._write = write
        self._lines: asyncio.Queue[bytes | RequestError | None] = asyncio.Queue()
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
            message = line if isinstance(line, RequestError) else _parse(line)
            if isinstance(message, RequestError):
                await self._refuse(None, message)
            elif problem := _problem(message):
                known = message.get("id") if isinstance(message, dict) else None
                await self._refuse(known if _is_id(known) else None, RequestError(-32600, problem))
            else:
                request_id.set(message.get("id"))
                return dict(message)
        return None

    async def close(self) -> None:
        """Does nothing: the streams are the caller's."""

    async def _refuse(self, known: RequestId, error: RequestError) -> None:
        await self.send({"jsonrpc": "2.0", "id": known, "error": error.to_error_obj()})

    def _read(self, source: BinaryIO, loop: asyncio.AbstractEventLoop) -> None:
        def put(item: bytes | RequestError | None) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(self._lines.put_nowait, item)

        with contextlib.suppress(OSError):  # as when the editor's socket is reset
            while line := source.readline(MAX_MESSAGE_BYTES + 1):
                if len(line) > MAX_MESSAGE_BYTES:
                    put(RequestError(-32600, f"The message is over {MAX_MESSAGE_BYTES >> 20} MiB; attach less."))
                    while line and not line.endswith(b"\n"):
                        line = source.readline(1 << 20)
                elif line.strip():
                    put(line)
        put(None)


def _parse(line: bytes) -> Any:
    """Returns a line's JSON value, or the error to answer with."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return RequestError(-32700, "The line is not JSON, or is nested too deeply; send one message a line.")


def _problem(message: Any) -> str | None:
    if not isinstance(message, dict):
        return "A message is one JSON object; batches are not served."
    if not _is_id(message.get("id")):
        return "The id must be a string or a whole number."
    if "method" in message:
        return None if isinstance(message["method"], str) else "The method must be a string."
    is_response = "id" in message and ("result" in message or "error" in message)
    return None if is_response else "A message needs a method, or an id with a result or an error."


def _is_id(value: object) -> bool:
    return value is None or type(value) in (int, str)
