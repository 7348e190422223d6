"""Carries JSON-RPC messages over two descriptors, one to a line.

The SDK's own transport reads in a thread that no signal can stop, takes lines of any size, and leaves most malformed
ones unanswered.
"""

import asyncio
import contextlib
import json
import os
import select
from collections.abc import AsyncIterator, Callable

import anyio
import mcp_types as types
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from agent_box.runner.util.aio import in_background

MAX_MESSAGE_BYTES = 4 << 20
_READ_BYTES = 1 << 16
_LAST_WORDS_SECONDS = 1

Incoming = SessionMessage | Exception


class _Malformed(Exception):
    """A line that is no message, with the protocol's answer to it."""

    def __init__(self, code: int, text: str, request: types.RequestId | None = None) -> None:
        self.answer = types.JSONRPCError(jsonrpc="2.0", id=request, error=types.ErrorData(code=code, message=text))


@contextlib.asynccontextmanager
async def message_streams(
    source: int, sink: int
) -> AsyncIterator[tuple[MemoryObjectReceiveStream[Incoming], MemoryObjectSendStream[SessionMessage]]]:
    """Yields the streams that the SDK reads and writes. The first ends once the client has closed either descriptor."""
    received, incoming = anyio.create_memory_object_stream[Incoming]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with received, contextlib.suppress(OSError):
            async for line in _lines(source):
                try:
                    await received.send(SessionMessage(parse(line)))
                except _Malformed as malformed:
                    await outgoing.send(SessionMessage(malformed.answer))

    async def write() -> None:
        with received, to_send, contextlib.suppress(OSError):
            async for each in to_send:
                await _write(sink, each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    with received, incoming, outgoing, to_send:
        async with in_background(read()), in_background(write()) as writing:
            yield incoming, outgoing
            outgoing.close()
            await asyncio.wait([writing], timeout=_LAST_WORDS_SECONDS)


def parse(line: bytes) -> types.JSONRPCMessage:
    """Returns the message on a line. Raises `_Malformed`."""
    if len(line) > MAX_MESSAGE_BYTES:
        raise _Malformed(types.INVALID_REQUEST, f"The message is over {MAX_MESSAGE_BYTES >> 20} MiB; send less.")
    try:
        message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["type"] == "json_invalid":
            raise _Malformed(types.PARSE_ERROR, f"{problem['msg']}.", _request_id(line)) from None
        raise _Malformed(types.INVALID_REQUEST, "This is no JSON-RPC 2.0 message.", _request_id(line)) from None
    # A request with a bad id passes for a notification, and would never be answered.
    if isinstance(message, types.JSONRPCNotification) and json.loads(line).get("id") is not None:
        raise _Malformed(types.INVALID_REQUEST, "A request's id must be a string or a whole number.")
    return message


def _request_id(line: bytes) -> types.RequestId | None:
    """Returns a malformed request's id, if it can be made out, so that the client does not wait in vain."""
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(line.decode(errors="replace")):
            case {"id": bool()} | {"result": _} | {"error": _}:
                return None
            case {"id": int() | str() as found} if str(found).isprintable():
                return found
    return None


async def _lines(source: int) -> AsyncIterator[bytes]:
    """Yields the lines that are not blank. Of one that is too long, it keeps only enough to tell."""
    loop = asyncio.get_running_loop()
    line = bytearray()
    while True:
        while not select.select([source], [], [], 0)[0]:
            await _ready(source, loop.add_reader, loop.remove_reader)
        data = os.read(source, _READ_BYTES)
        *ends, start = (data or b"\n").split(b"\n")
        for end in ends:
            line += end
            if line.strip():
                yield bytes(line)
            line.clear()
        if not data:
            return
        if len(line) <= MAX_MESSAGE_BYTES:
            line += start
        await asyncio.sleep(0)  # or an endless line would starve the session


async def _write(sink: int, data: bytes) -> None:
    """Writes without blocking, and without changing the mode of a descriptor that others may share."""
    loop = asyncio.get_running_loop()
    rest = memoryview(data)
    while rest:
        while not select.select([], [sink], [], 0)[1]:
            await _ready(sink, loop.add_writer, loop.remove_writer)
        rest = rest[os.write(sink, rest[: select.PIPE_BUF]) :]  # a pipe that has any room takes so much


async def _ready(
    descriptor: int, watch: Callable[[int, Callable[[], None]], None], unwatch: Callable[[int], object]
) -> None:
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
