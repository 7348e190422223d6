"""The Docker engine: asyncio in front, blocking calls in threads behind."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from agent_box.sandbox.docker.connection import DockerConnection
from agent_box.sandbox.engine import (
    DEFAULT_BASE,
    Connection,
    ContainerSpec,
    ImageSpec,
    Overlays,
    Progress,
    Sidecar,
    SidecarSpec,
    Volumes,
)
from agent_box.sandbox.errors import SandboxError
from agent_box.sandbox.threads import in_thread

if TYPE_CHECKING:
    from agent_box.sandbox.docker.client import Client
    from agent_box.sandbox.docker.containers import Containers
    from agent_box.sandbox.docker.images import Images

T = TypeVar("T")
C = TypeVar("C", bound=Connection | Sidecar)


class DockerEngine:
    """The `Engine` for Docker and Podman.

    Modules that lead to the SDK are imported in the first thread that needs them, while the loop goes on.
    """

    def __init__(self, home: Path, *, default_base: str = DEFAULT_BASE) -> None:
        self._home = home.absolute()
        self._state = self._home / "docker"
        self._default_base = default_base
        self._client: Client | None = None
        self._connecting = threading.Lock()
        self._connections: dict[str, DockerConnection] = {}
        self._latest: dict[str, tuple[str, ContainerSpec]] = {}  # each session's container
        self._sidecars: set[Sidecar] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._swept = False

    async def image(self, spec: ImageSpec, progress: Progress, *, complete: bool = False) -> str:
        return await self._with_images(lambda images: images.prepare(spec, self._default_base, complete), progress)

    async def image_id(self, image: str) -> str:
        def ask() -> str:
            from agent_box.sandbox.docker.images import identify

            return identify(self._connect(), image)

        return await self._call(ask)

    async def start(self, spec: ContainerSpec) -> Connection:
        return await self._unless_cancelled(self._start(spec))

    async def start_sidecar(self, session: str, spec: SidecarSpec, progress: Progress) -> Sidecar:
        image = await self._with_images(lambda images: images.for_service(spec.name, spec.image), progress)
        return await self._unless_cancelled(self._start_sidecar(session, replace(spec, image=image)))

    async def remove(self, session: str, *, keep_data: bool = False) -> None:
        await self._settle()  # a cancelled start may yet make volumes
        await self._call(lambda: self._containers().remove(session, keep_data=keep_data))

    async def volumes(self, *, sizes: bool = False) -> dict[str, Volumes]:
        return await self._call(lambda: self._containers().volumes(sizes=sizes))

    async def overlays(self) -> Overlays:
        return await self._call(lambda: self._containers().overlays)

    async def describe(self) -> str:
        def ask() -> str:
            client = self._connect()
            version = client.version()
            podman = any("Podman" in part["Name"] for part in version.get("Components") or [])
            return f"{'Podman' if podman else 'Docker'} {version['Version']} at {client.address}"

        return await self._call(ask)

    async def aclose(self) -> None:
        """Ends every container that is still open, and disconnects."""
        await self._settle()
        still_open: list[Connection | Sidecar] = [*self._connections.values(), *self._sidecars]
        await asyncio.gather(*(each.close() for each in still_open), return_exceptions=True)
        await self._settle()
        if client := self._client:
            self._client = None
            client.close()

    async def _start(self, spec: ContainerSpec) -> DockerConnection:
        name, stream = await self._call(lambda: self._containers().start(spec))
        connection = DockerConnection(stream, partial(self._kill, name))
        self._connections[name] = connection
        self._latest[spec.session] = name, spec
        if not self._swept:
            self._swept = True
            self._spawn(self._call(lambda: self._containers().sweep()))
        return connection

    async def _start_sidecar(self, session: str, spec: SidecarSpec) -> Sidecar:
        from agent_box.sandbox.docker.sidecars import DockerSidecar

        started = await self._call(lambda: self._containers().start_sidecar(*self._latest[session], spec))
        sidecar = DockerSidecar(self._connect(), started, self._sidecars.discard)
        self._sidecars.add(sidecar)
        return sidecar

    async def _unless_cancelled(self, start: Coroutine[Any, Any, C]) -> C:
        """Starts a container. The engine can't be stopped halfway, so after a cancellation it is ended once it runs."""
        starting = self._spawn(start)
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            self._spawn(_close_when_started(starting))
            raise

    async def _with_images(self, work: Callable[["Images"], str], progress: Progress) -> str:
        loop = asyncio.get_running_loop()
        abandoned = threading.Event()

        def report(line: str) -> None:
            if abandoned.is_set():
                raise SandboxError("Docker's work on the image was cancelled.")  # hanging up stops the engine too
            loop.call_soon_threadsafe(progress, line)

        def prepare() -> str:
            from agent_box.sandbox.docker.images import Images

            return work(Images(self._connect(), self._state_folder(), report))

        try:
            return await self._call(prepare)
        finally:
            abandoned.set()

    def _kill(self, name: str) -> asyncio.Task[None]:
        del self._connections[name]
        return self._spawn(self._call(lambda: self._connect().kill(name)))

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts work that outlives a cancelled caller, and that `aclose` waits for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # whoever cared has been told, so asyncio need not log it

    async def _settle(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _call(self, call: Callable[[], T]) -> T:
        try:
            return await in_thread(call)
        except OSError as error:
            raise SandboxError(
                f"Docker's state can't be kept in {self._state} ({error}); set AGENT_BOX_HOME to a writable folder."
            ) from error

    def _connect(self) -> "Client":
        with self._connecting:
            if self._client is None:
                from agent_box.sandbox.docker.client import Client

                self._client = Client()
            return self._client

    def _containers(self) -> "Containers":
        client = self._connect()
        from agent_box.sandbox.docker.containers import Containers

        return Containers(client, self._home, self._state_folder())

    def _state_folder(self) -> Path:
        self._state.mkdir(parents=True, exist_ok=True)
        return self._state


async def _close_when_started(starting: asyncio.Task[C]) -> None:
    with suppress(SandboxError):
        await (await starting).close()
