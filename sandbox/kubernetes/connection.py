"""The streams of one `kubectl exec`, whose far ends a container's PID 1 has taken over."""

import asyncio
import contextlib
from asyncio.subprocess import Process
from collections.abc import Awaitable, Callable

from agent_box.sandbox.errors import SandboxDied
from agent_box.sandbox.kubernetes.kubectl import kill

_CHUNK = 256 << 10
_STDERR_TAIL = 8 << 10
_EXIT_SECONDS = 3


class ExecConnection:
    """A `Connection` over a `kubectl exec` process.

    `why` asks the cluster what ended the container. `destroy` removes its pod, if nothing less will stop it.
    """

    def __init__(
        self, process: Process, why: Callable[[], Awaitable[str | None]], destroy: Callable[[], Awaitable[None]]
    ) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._stdin = process.stdin
        self._stdout = process.stdout
        self._why = why
        self._destroy = destroy
        self._stderr = b""
        self._reading = asyncio.Lock()
        self._listening = asyncio.create_task(self._listen(process.stderr))
        self._closing: asyncio.Task[None] | None = None

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace")

    async def read(self, size: int = _CHUNK) -> bytes:
        async with self._reading:
            data = await self._stdout.read(size)
        if not data and not self._closing:
            await asyncio.wait([self._listening])
            if reason := await self._why():
                self._stderr += b"\n" + reason.encode()
        return data

    async def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            if not self._stdin.is_closing():
                self._stdin.write(data)
                return await self._stdin.drain()
        raise SandboxDied("The pod's container stopped unexpectedly.")

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        """Ends the exec, and destroys the pod unless it ended cleanly.

        The relay exits with 0 only once PID 1 has gone, and with it every process in the container.
        """
        self._stdin.close()
        draining = asyncio.create_task(self._drain())
        await asyncio.wait([draining], timeout=_EXIT_SECONDS)
        kill(self._process)
        await draining
        if self._process.returncode:
            await self._destroy()

    async def _drain(self) -> None:
        while await self.read():
            pass
        await self._listening
        await self._process.wait()

    async def _listen(self, stream: asyncio.StreamReader) -> None:
        while data := await stream.read(_CHUNK):
            self._stderr = (self._stderr + data)[-_STDERR_TAIL:]
