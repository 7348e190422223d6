"""A container's attach stream, on asyncio."""

import asyncio
import socket
import struct
from collections import deque
from collections.abc import Awaitable, Callable

from agent_box.sandbox.errors import SandboxDied

HEADER = struct.Struct(">BxxxI")  # stream number, length
STDOUT = 1
CHUNK = 256 << 10
BUFFER = 1 << 20
STDERR_TAIL = 8 << 10


class Demultiplexer:
    """Splits Docker's frames into standard output and the end of standard error, however the bytes are cut."""

    def __init__(self, *, with_errors: bool = False) -> None:
        """With `with_errors`, standard error counts as output."""
        self._with_errors = with_errors
        self.stdout = bytearray()
        self.stderr = b""
        self._header = b""
        self._stream = 0
        self._remaining = 0

    def feed(self, data: bytes) -> None:
        """Takes the next bytes from the socket."""
        view = memoryview(data)
        while view:
            if self._remaining:
                part = view[: self._remaining]
                self._remaining -= len(part)
                if self._stream == STDOUT or self._with_errors:
                    self.stdout += part
                else:
                    self.stderr = (self.stderr + part)[-STDERR_TAIL:]
            else:
                part = view[: HEADER.size - len(self._header)]
                self._header += part
                if len(self._header) == HEADER.size:
                    self._stream, self._remaining = HEADER.unpack(self._header)
                    self._header = b""
            view = view[len(part) :]


class DockerConnection:
    """A `Connection` over Docker's attach stream.

    It works on the bare socket: when a write fails, asyncio's transports drop the unread output, which says why.
    """

    def __init__(
        self, stream: socket.socket, kill: Callable[[], Awaitable[None]], *, with_errors: bool = False
    ) -> None:
        stream.setblocking(False)
        self._socket = stream
        self._kill = kill
        self._killed: Awaitable[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._received = Demultiplexer(with_errors=with_errors)
        self._readable = asyncio.Event()
        self._paused = False
        self._ended = False
        self._unsent: deque[memoryview] = deque()
        self._flushed = asyncio.Event()
        self._broken = False
        self._loop.add_reader(stream.fileno(), self._receive)

    @property
    def stderr(self) -> str:
        return self._received.stderr.decode(errors="replace")

    async def read(self) -> bytes:
        output = self._received.stdout
        while not output and not self._ended:
            self._readable.clear()
            await self._readable.wait()
        data = bytes(output)
        output.clear()
        if self._paused and not self._ended:
            self._paused = False
            self._loop.add_reader(self._socket.fileno(), self._receive)
        return data

    async def write(self, data: bytes) -> None:
        if not self._broken:
            self._unsent.append(memoryview(data))
            if len(self._unsent) == 1:
                self._send()
                if self._unsent:
                    self._flushed.clear()
                    self._loop.add_writer(self._socket.fileno(), self._resume_sending)
            if self._unsent:
                await self._flushed.wait()
        if self._broken:
            raise SandboxDied("The Docker container stopped unexpectedly.")

    async def close(self) -> None:
        if self._killed is None:
            self._end()
            self._killed = self._kill()
        await asyncio.shield(self._killed)

    def _receive(self) -> None:
        try:
            data = self._socket.recv(CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._end()
            return
        self._received.feed(data)
        self._readable.set()
        if len(self._received.stdout) >= BUFFER:
            self._paused = True
            self._loop.remove_reader(self._socket.fileno())

    def _send(self) -> None:
        try:
            while self._unsent:
                self._unsent[0] = self._unsent[0][self._socket.send(self._unsent[0]) :]
                if not self._unsent[0]:
                    self._unsent.popleft()
        except BlockingIOError:
            pass
        except OSError:
            self._broken = True
            self._unsent.clear()

    def _resume_sending(self) -> None:
        self._send()
        if not self._unsent:
            self._loop.remove_writer(self._socket.fileno())
            self._flushed.set()

    def _end(self) -> None:
        if self._ended:
            return
        self._ended = True
        self._broken = True
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        self._unsent.clear()
        self._readable.set()
        self._flushed.set()
