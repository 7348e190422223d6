"""The host's end of the channel: many streams over one connection. Nothing that the guest sends is trusted."""

import asyncio
import contextlib
import errno
import json
import logging
import time
from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from agent_box.sandbox.engine import Connection
from agent_box.sandbox.errors import GuestError, SandboxDied
from agent_box.sandbox.guest import frames
from agent_box.sandbox.watchdog import awake_timeout

_logger = logging.getLogger(__name__)

_CANCEL_SECONDS = 8
_LOGGED_STDERR = 2000  # characters


class Stream:
    """One operation in the guest: data both ways, then a result or an error."""

    def __init__(self, channel: "Channel", number: int) -> None:
        self._channel = channel
        self._number = number
        self._inbox: deque[bytes] = deque()
        self._changed = asyncio.Event()
        self._credit = frames.WINDOW
        self._unacknowledged = 0
        self._consumed = 0
        self._ended = False
        self.outcome: dict[str, Any] | Exception | None = None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Yields the guest's data, until it ends it or answers."""
        while self._inbox or not (self._ended or self.outcome is not None):
            if not self._inbox:
                await self._wait()
                continue
            data = self._inbox.popleft()
            self._consumed += len(data)
            if self._consumed >= frames.WINDOW // 4 and self.outcome is None:
                amount = self._consumed
                self._consumed = 0
                self._unacknowledged -= amount
                await self._channel.write(frames.CREDIT, self._number, frames.AMOUNT.pack(amount))
            yield data

    async def send(self, data: bytes) -> None:
        """Sends data to the guest, waiting while it has too much unread."""
        for start in range(0, len(data), frames.MAX_FRAME):
            while self._credit <= 0 and self.outcome is None:
                await self._wait()
            if isinstance(self.outcome, Exception):
                raise self.outcome
            part = data[start : start + frames.MAX_FRAME]
            self._credit -= len(part)
            await self._channel.write(frames.DATA, self._number, part)

    async def end(self) -> None:
        """Tells the guest that no more data follows."""
        await self._channel.write(frames.END, self._number, b"")

    async def result(self) -> dict[str, Any]:
        """Waits for the guest's answer. Raises `GuestError` or `SandboxDied`."""
        while self.outcome is None:
            await self._wait()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome

    async def cancel(self) -> None:
        """Cancels the operation, and waits until the guest has stopped, so that nothing runs into the next call."""
        if self.outcome is not None:
            return
        try:
            async with awake_timeout(_CANCEL_SECONDS):
                with contextlib.suppress(GuestError, SandboxDied):
                    await self._channel.write(frames.CANCEL, self._number, b"")
                    await self.result()
        except TimeoutError:
            self._channel.fail("its guest stopped answering")

    def deliver(self, kind: int, payload: bytes) -> None:
        """Takes one frame from the guest. Raises ValueError if the guest broke the protocol."""
        if kind == frames.DATA:
            self._unacknowledged += len(payload)
            if not payload or self._unacknowledged > frames.WINDOW + frames.MAX_FRAME:
                raise ValueError("it ignored flow control")
            self._inbox.append(payload)
        elif kind == frames.END:
            self._ended = True
        elif kind == frames.CREDIT:
            self._credit += int.from_bytes(payload[: frames.AMOUNT.size])
        elif kind in (frames.RESULT, frames.ERROR) and isinstance(answer := json.loads(payload), dict):
            failed = kind == frames.ERROR
            self.outcome = GuestError(str(answer.get("message")), str(answer.get("code"))) if failed else answer
        else:
            raise ValueError("it sent an unknown frame")
        self._changed.set()

    def abort(self, error: SandboxDied) -> None:
        """Ends the stream with the container's death."""
        self.outcome = error
        self._changed.set()

    async def _wait(self) -> None:
        self._changed.clear()
        await self._changed.wait()


class Channel:
    """Carries any number of streams over one container's connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._streams: dict[int, Stream] = {}
        self._count = 0
        self.death: SandboxDied | None = None
        self._closing: asyncio.Task[None] | None = None
        self._reader = asyncio.create_task(self._read())

    @contextlib.asynccontextmanager
    async def open(self, operation: str, /, **arguments: object) -> AsyncIterator[Stream]:
        """Starts an operation, and yields its stream. Leaving before the guest has answered cancels the operation."""
        self._count += 1
        number = self._count
        stream = Stream(self, number)
        self._streams[number] = stream
        logged = _logger.isEnabledFor(logging.DEBUG)
        if logged:
            started = time.monotonic()
            _logger.debug("%s #%d: started", operation, number)  # never the arguments, which hold commands and text
        try:
            await self.write(frames.OPEN, number, json.dumps([operation, arguments]).encode())
            yield stream
        finally:
            if logged:
                seconds = time.monotonic() - started
                _logger.debug("%s #%d: %s in %.3f s", operation, number, _describe(stream.outcome), seconds)
            try:
                await stream.cancel()
            finally:
                del self._streams[number]

    async def write(self, kind: int, number: int, payload: bytes) -> None:
        """Sends one frame. Raises `SandboxDied`."""
        if self.death:
            raise self.death
        try:
            await self._connection.write(frames.HEADER.pack(kind, number, len(payload)) + payload)
        except SandboxDied:
            raise self.fail("it was killed, or the engine stopped") from None

    def fail(self, reason: str) -> SandboxDied:
        """Gives the container up, and ends every stream."""
        if self.death is None:
            self.death = SandboxDied(f"The container stopped: {reason}.")
            stderr = self._connection.stderr[-_LOGGED_STDERR:]
            _logger.debug("the container stopped: %r; its stderr ends with %r", reason, stderr)
        # Closing also frees a write that waits for a guest which no longer reads.
        self._closing = self._closing or asyncio.create_task(self._connection.close())
        for stream in self._streams.values():
            if stream.outcome is None:
                stream.abort(self.death)
        return self.death

    async def close(self) -> None:
        """Ends the container, and waits until it has stopped."""
        self.fail("the session closed it")
        self._reader.cancel()
        assert self._closing
        await asyncio.shield(self._closing)

    async def _read(self) -> None:
        buffer = bytearray()
        try:
            while data := await self._connection.read():
                buffer += data
                self._dispatch(buffer)
        except (ValueError, RecursionError) as error:
            self.fail(f"its guest broke the protocol ({error})")
        finally:
            last_words = self._connection.stderr.strip().rpartition("\n")[2]
            self.fail(last_words or "it was killed, or the engine stopped")

    def _dispatch(self, buffer: bytearray) -> None:
        while len(buffer) >= frames.HEADER.size:
            kind, number, length = frames.HEADER.unpack_from(buffer)
            if length > frames.MAX_FRAME:
                raise ValueError("a frame is too large")
            end = frames.HEADER.size + length
            if len(buffer) < end:
                return
            stream = self._streams.get(number)
            if stream and stream.outcome is None:
                stream.deliver(kind, bytes(buffer[frames.HEADER.size : end]))
            del buffer[:end]


def _describe(outcome: dict[str, Any] | Exception | None) -> str:
    """Says how an operation ended, for the debug log. The guest's words are left out, since they may quote a file."""
    if outcome is None:
        return "cancelled"
    if isinstance(outcome, GuestError):
        return f"refused with {outcome.code}" if outcome.code in errno.errorcode.values() else "refused"
    if isinstance(outcome, Exception):
        return "lost with the container"
    if outcome.get("timed_out"):
        return "timed out"
    exit_code = outcome.get("exit_code")
    return f"exit code {exit_code}" if isinstance(exit_code, int) else "ok"
