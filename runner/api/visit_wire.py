"""How `shell` and `cp` talk to a session's runner: messages on a socket that only its owner can reach.

The first message is the request, as JSON. The rest are the guest's own, until the runner's last, which is `ENDED`.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterator

from agent_box.runner.util.home import Home

STARTED, ENDED = b"s", b"x"
MAX_MESSAGE = 4 << 20
_NAME = "visits.sock"
_LONGEST_ADDRESS = 100  # bytes


@contextlib.contextmanager
def address(home: Home, session: str) -> Iterator[str]:
    """Yields the path of a session's socket. One that is too long for a socket goes by way of a descriptor."""
    path = str(home.session(session) / _NAME)
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield path
        return
    folder = os.open(home.session(session), os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{_NAME}"
    finally:
        os.close(folder)


def framed(message: bytes) -> bytes:
    """Returns a message with its length before it."""
    return len(message).to_bytes(4) + message


async def send(writer: asyncio.StreamWriter, message: bytes) -> None:
    """Sends one message. An empty one ends the input."""
    writer.write(framed(message))
    await writer.drain()


async def receive(reader: asyncio.StreamReader) -> bytes:
    """Returns the next message. Raises `ConnectionError` if the other side has gone."""
    try:
        size = int.from_bytes(await reader.readexactly(4))
        if size > MAX_MESSAGE:
            raise ConnectionError("a message is too large")
        return await reader.readexactly(size)
    except asyncio.IncompleteReadError:
        raise ConnectionError("the other side has gone") from None
