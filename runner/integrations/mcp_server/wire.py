"""Carries JSON-RPC messages over two descriptors, one to a line.

The SDK's own transport reads in a thread that no signal can stop, takes lines of any size, and leaves most malformed
ones unanswered.
"""

import asyncio
import contextlib
import os
import select
from collections.abc import AsyncIterator, Callable

import anyio
import mcp_types as types
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from agent_box.runner.integrations.jsonrpc import (
    INVALID_REQUEST,
    PARSE_ERROR,
    READ_BYTES,
    Malformed,
    parse,
)
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.lines import LineSplitter

MAX_MESSAGE_BYTES = 4 << 20
_LAST_WORDS_SECONDS = 1

Incoming = SessionMessage | Exception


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
                    await received.send(SessionMessage(_typed(line)))
                except Malformed as malformed:
                    await outgoing.send(SessionMessage(types.JSONRPCError.model_validate(malformed.answer)))
                    if malformed.stand_in:
                        await received.send(SessionMessage(types.JSONRPCError.model_validate(malformed.stand_in)))

    async def write() -> None:
        with received, to_send, contextlib.suppress(OSError):
            async for each in to_send:
                await _write(sink, each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    with received, incoming, outgoing, to_send:
        async with in_background(read()), in_background(write()) as writing:
            yield incoming, outgoing
            outgoing.close()
            await asyncio.wait([writing], timeout=_LAST_WORDS_SECONDS)


def _typed(line: bytes) -> types.JSONRPCMessage:
    """Returns the message on a line, as the SDK takes it. Raises `Malformed`."""
    sent = parse(line, MAX_MESSAGE_BYTES)
    if "method" in sent and sent.get("id", "") is None:  # it would pass for a notification, and never be answered
        raise Malformed(INVALID_REQUEST, "A request's id must not be null.")
    try:
        return types.jsonrpc_message_adapter.validate_json(line, by_name=False)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["type"] == "json_invalid":  # such as half of a surrogate pair
            raise Malformed(PARSE_ERROR, f"{problem['msg']}.", sent) from None
        raise Malformed(INVALID_REQUEST, "This is no JSON-RPC 2.0 message.", sent) from None


async def _lines(source: int) -> AsyncIterator[bytes]:
    """Yields the client's lines, without ever blocking the event loop."""
    loop = asyncio.get_running_loop()
    splitter = LineSplitter(MAX_MESSAGE_BYTES)
    while True:
        while not select.select([source], [], [], 0)[0]:
            await _ready(source, loop.add_reader, loop.remove_reader)
        data = os.read(source, READ_BYTES)
        for line in splitter.feed(data):
            yield line
        if not data:
            return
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
