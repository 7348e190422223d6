"""Publishes the sandbox's ports on this machine's loopback, and notices what listens. Connections ride the channel."""

import asyncio
import contextlib
import errno
import json
import os
from collections.abc import Collection, Mapping
from functools import partial

from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.errors import UsageError
from agent_box.sandbox.channel import Stream
from agent_box.sandbox.container import Container
from agent_box.sandbox.errors import GuestError, SandboxDied
from agent_box.sandbox.guest.proxy import PORT as PROXY_PORT

HOST = "127.0.0.1"
MAX_CONNECTIONS = 100  # at a time; each takes two of the sandbox's threads, and further ones wait
_CHUNK = 256 << 10
_FIRST_EPHEMERAL = 32768  # from which on a port is one that some test was given by chance
_MOST_ANNOUNCED = 10
_QUIET_SECONDS = 1  # before the watch begins, so that a short run does not pay for it


class Ports:
    """An invocation's published ports. They stay open while one container takes another's place."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._servers: dict[int, asyncio.Server] = {}  # by the sandbox's port
        self._wanted: Mapping[int, int] = {}  # by the policy and the flags
        self._container: Container | None = None
        self._watching: asyncio.Task[None] | None = None
        self._connections: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(MAX_CONNECTIONS)
        self._announced: set[int] = set()

    def url(self, port: int) -> str:
        """Returns the address at which the user opens a published port."""
        return f"http://{HOST}:{self._host_port(port)}"

    def urls(self) -> dict[int, str]:
        """Returns the address of each published port."""
        return {port: self.url(port) for port in self._servers}

    def summary(self) -> str:
        """Tells the model which ports the user can open. Empty while there is nothing to say."""
        parts = [f"the user can open port {port} at {self.url(port)}" for port in self._servers]
        if closed := sorted(self._announced - self._servers.keys()):
            parts.append(f"the user can't open {', '.join(map(str, closed))} until they publish it, and was told how")
        return "; ".join(parts)

    async def follow(self, wanted: Mapping[int, int], insisted: Collection[int]) -> None:
        """Publishes the ports that the settings name, and closes those that they no longer do.

        Where the host's port can't be had, another is taken. For one of the `insisted`, that raises `UsageError`.
        """
        for port in self._wanted.keys() - wanted.keys():
            self._close(port)
        for port, host_port in wanted.items():
            if self._wanted.get(port) == host_port:
                continue
            try:
                await self.publish(port, host_port)
            except UsageError as error:
                if port in insisted:
                    raise
                self._log.emit(ev.Notice(str(error)))
                await self.publish(port, 0)
        self._wanted = wanted

    async def publish(self, port: int, host_port: int) -> None:
        """Opens a port of the sandbox on the host, at any free one for 0. Raises `UsageError` if that can't be had."""
        if port in self._servers and host_port in (0, self._host_port(port)):
            return
        try:
            server = await asyncio.start_server(partial(self._accept, port), HOST, host_port, limit=_CHUNK)
        except OSError as error:
            why = "is in use" if error.errno == errno.EADDRINUSE else f"can't be had ({os.strerror(error.errno or 0)})"
            raise UsageError(f"Port {host_port} on this machine {why}; publish it as HOSTPORT:{port}.") from None
        self._close(port)
        self._servers[port] = server
        self._log.emit(ev.PortPublished(port, self._host_port(port)))

    def attach(self, container: Container, unannounced: Collection[int]) -> None:
        """Leads the ports to this container, and tells the user of what starts to listen there."""
        self._container = container
        if self._watching:
            self._watching.cancel()
        self._watching = asyncio.create_task(self._watch(container, unannounced))

    async def aclose(self) -> None:
        """Closes the ports, and cuts their connections."""
        for port in list(self._servers):
            self._close(port)
        tasks = [*self._connections, *filter(None, [self._watching])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _host_port(self, port: int) -> int:
        return int(self._servers[port].sockets[0].getsockname()[1])

    def _close(self, port: int) -> None:
        if server := self._servers.pop(port, None):
            server.close()

    def _accept(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(port, reader, writer))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    async def _serve(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, SandboxDied):
            if not self._container:
                return
            try:
                async with (
                    self._room,
                    self._container.stream("connect", port=port) as stream,
                    in_background(_send(reader, stream)),
                ):
                    async for data in stream:
                        writer.write(data)
                        await writer.drain()
                    writer.write_eof()
                    await stream.result()
            except GuestError as error:
                if error.code == "ECONNREFUSED":
                    self._log.notify_once(f"Port {port} was asked for, but nothing listens on it in the sandbox yet.")

    async def _watch(self, container: Container, unannounced: Collection[int]) -> None:
        await asyncio.sleep(_QUIET_SECONDS)
        with contextlib.suppress(GuestError, SandboxDied, ValueError, TypeError):  # the guest's word is only a hint
            async with container.stream("watch_ports") as stream:
                async for listing in stream:
                    for port in map(int, json.loads(listing)):
                        may_be_a_page = port not in (*unannounced, PROXY_PORT) and port < _FIRST_EPHEMERAL
                        if may_be_a_page or port in self._servers:
                            self._announce(port)

    def _announce(self, port: int) -> None:
        if port in self._announced or len(self._announced) >= _MOST_ANNOUNCED:
            return
        self._announced.add(port)
        how = f"To open it, type /publish {port} in a conversation, or pass --publish {port}."
        if port in self._servers:
            how = f"Open it at {self.url(port)}"
        self._log.emit(ev.Notice(f"Something listens on port {port} in the sandbox. {how}"))


async def _send(reader: asyncio.StreamReader, stream: Stream) -> None:
    """Passes on what the client sends, and its end. A client that is cut off takes the connection with it."""
    with contextlib.suppress(GuestError, SandboxDied):
        try:
            while data := await reader.read(_CHUNK):
                await stream.send(data)
            await stream.end()
        except OSError:
            await stream.cancel()
