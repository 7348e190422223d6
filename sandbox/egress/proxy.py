"""The proxy's life on the host: one stream to the guest, and a task for each connection on it."""

import asyncio
import contextlib
import os
import struct
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence

from agent_box.sandbox.channel import Stream
from agent_box.sandbox.container import Container
from agent_box.sandbox.egress import environment
from agent_box.sandbox.egress.judge import Judge, Permit
from agent_box.sandbox.egress.link import Link
from agent_box.sandbox.errors import GuestError, SandboxDied, SandboxError
from agent_box.sandbox.guest import proxy as wire

__all__ = ["Egress", "Judge", "Permit"]

_START_SECONDS = 60


class Egress:
    """The proxy of one container. `environ` stands in for the host's variables, and `resolve` for its name service."""

    def __init__(
        self,
        container: Container,
        judge: Judge,
        environ: Mapping[str, str] | None = None,
        resolve: Callable[[str], Awaitable[Sequence[str]]] | None = None,
    ) -> None:
        self._container = container
        self._judge = judge
        self._resolve = resolve
        self._environ = os.environ if environ is None else environ
        self._connections: dict[int, tuple[Link, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # also those that are still winding up
        self._main: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()
        self._failure: Exception | None = None

    async def start(self) -> None:
        """Starts the proxy, and returns once the guest listens.

        Raises `SandboxDied` if the container is gone, or else `SandboxError`.
        """
        self._main = asyncio.create_task(self._run())
        try:
            async with asyncio.timeout(_START_SECONDS):
                await self._settled.wait()
        except TimeoutError:
            raise self._container.abandon("its guest stopped answering") from None
        if isinstance(self._failure, SandboxDied):
            raise self._failure
        if self._failure:
            raise SandboxError(f"The sandbox's proxy did not start ({self._failure}); try `agent-box doctor`.")

    async def close(self) -> None:
        """Stops the proxy, and waits for its connections to end."""
        if self._main:
            self._main.cancel()
            await asyncio.wait([self._main, *self._tasks])

    def cut_forbidden(self) -> list[str]:
        """Cuts the connections that the judge no longer permits, and returns their hosts, each with its port."""
        cut = set()
        for number, (link, _) in list(self._connections.items()):
            if link.target and not self._judge.still_permits(*link.target, private=link.private):
                self._forget(number)
                self._spawn(link.reset())
                cut.add(str(link.target))
        return sorted(cut)

    async def _run(self) -> None:
        try:
            async with self._container.stream("proxy", certificates=environment.certificates(self._environ)) as stream:
                await self._receive(stream)
        except (SandboxDied, GuestError) as error:
            self._failure = error
        finally:
            self._settled.set()

    async def _receive(self, stream: Stream) -> None:
        try:
            async for message in stream:
                self._dispatch(stream, message)
            await stream.result()
        except (ValueError, struct.error) as error:
            raise self._container.abandon(f"its guest broke the protocol ({error})") from None
        finally:
            for number in list(self._connections):
                self._forget(number)

    def _dispatch(self, stream: Stream, message: bytes) -> None:
        kind, number = wire.MESSAGE.unpack_from(message)
        if kind == wire.READY:
            self._settled.set()
        elif kind == wire.OPENED:
            # Twice the guest's limit, because a connection that it has closed may not have wound up here yet.
            if number in self._connections or len(self._connections) >= 2 * wire.MAX_CONNECTIONS:
                raise ValueError("too many connections")
            link = Link(stream, number)
            self._connections[number] = link, self._spawn(self._serve(number, link))
        elif number in self._connections:
            if kind == wire.RESET:
                self._forget(number)
            else:
                self._connections[number][0].deliver(kind, message[wire.MESSAGE.size :])

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _forget(self, number: int) -> None:
        _, task = self._connections.pop(number)
        task.cancel()

    async def _serve(self, number: int, link: Link) -> None:
        # Most runs make no connection, and should not pay for these imports.
        from agent_box.sandbox.egress.conversation import Conversation
        from agent_box.sandbox.egress.routes import Router, lookup

        try:
            with contextlib.suppress(SandboxDied, GuestError):
                try:
                    await Conversation(link, self._judge, Router(self._environ, self._resolve or lookup)).run()
                finally:
                    if number in self._connections:
                        await link.close()
        finally:
            self._connections.pop(number, None)
