"""The host's end of one connection that a program in the sandbox made to the proxy."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from agent_box.sandbox.channel import Stream
from agent_box.sandbox.errors import GuestError, SandboxDied
from agent_box.sandbox.guest import frames
from agent_box.sandbox.guest import proxy as wire

if TYPE_CHECKING:
    from agent_box.sandbox.egress.addresses import Target

_LINGER_SECONDS = 2


class Link:
    """One client's connection, carried over the proxy's stream with flow control of its own."""

    def __init__(self, stream: Stream, number: int) -> None:
        self._stream = stream
        self._number = number
        self._inbox = bytearray()
        self._changed = asyncio.Event()
        self._credit = wire.WINDOW
        self._consumed = 0
        self._told_end = False
        self.ended = False  # whether the client has finished sending
        self.target: Target | None = None  # of its latest request, from the moment that the judge is asked
        self.private = False  # whether that was permitted at a private address too

    async def read(self) -> bytes:
        """Returns the client's next bytes. Empty once the client has finished sending."""
        if self._consumed >= wire.WINDOW // 4:  # before taking anything, so that a cancelled read loses nothing
            amount = self._consumed
            self._consumed = 0
            await self._tell(wire.CREDIT, frames.AMOUNT.pack(amount))
        while not self._inbox and not self.ended:
            await self._wait()
        data = bytes(self._inbox)
        self._inbox.clear()
        self._consumed += len(data)
        return data

    async def write(self, data: bytes) -> None:
        """Sends bytes to the client, waiting while it has too many unread."""
        for start in range(0, len(data), wire.CHUNK):
            while self._credit <= 0:
                await self._wait()
            part = data[start : start + wire.CHUNK]
            self._credit -= len(part)
            await self._tell(wire.DATA, part)

    async def end(self) -> None:
        """Tells the client that no more bytes follow. It may still send."""
        if not self._told_end:
            self._told_end = True
            await self._tell(wire.END)

    async def close(self) -> None:
        """Closes the connection.

        A client that is still sending may finish first, or it would see a broken pipe instead of the answer.
        """
        await self.end()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self.read():
                    pass
        await self._tell(wire.CLOSE)

    async def reset(self) -> None:
        """Cuts the connection at once, so that the client can't take what it has for a whole answer."""
        with contextlib.suppress(SandboxDied, GuestError):  # it has gone with the container or the proxy
            await self._tell(wire.RESET)

    def deliver(self, kind: int, body: bytes) -> None:
        """Takes one message from the guest. Raises ValueError if the guest broke the protocol."""
        if kind == wire.DATA and len(self._inbox) + len(body) <= wire.WINDOW:
            self._inbox += body
        elif kind == wire.CREDIT:
            self._credit += int.from_bytes(body[: frames.AMOUNT.size])
        elif kind == wire.END:
            self.ended = True
        else:
            raise ValueError("an unknown message, or too much data")
        self._changed.set()

    async def _tell(self, kind: int, body: bytes = b"") -> None:
        await self._stream.send(wire.MESSAGE.pack(kind, self._number) + body)

    async def _wait(self) -> None:
        self._changed.clear()
        await self._changed.wait()
