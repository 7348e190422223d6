"""A service's container on Docker: on the sandbox's loopback, and gone with the runner.

Its own program reads no stream of ours, so it could not notice the runner's end. It therefore runs in the process
namespace of a keeper, which does nothing but read one. When that ends, the kernel kills all in the namespace.
"""

import asyncio
import hashlib
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from agent_box.sandbox import boot
from agent_box.sandbox.docker.client import Client, Json
from agent_box.sandbox.docker.connection import DockerConnection
from agent_box.sandbox.engine import Caps, SidecarSpec
from agent_box.sandbox.errors import SandboxError
from agent_box.sandbox.threads import in_thread

STOP_SECONDS = 5
_KEEP = """
import ctypes, os, signal
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # not dumpable, so that the service can't hold our input open
signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps the service's orphans
os.read(0, 1)
"""
KEEPER = [*boot.PYTHON, "-c", _KEEP]
KEEPER_USER = "65533:65533"  # none that a service runs as
KEEPER_CAPS = Caps(memory_bytes=64 << 20, cpus=1, pids=16)
DATA_PREFIX = "data-"  # of the last part of a volume's name
# Stock database images start as root, hand their data to a user of their own, and become that user.
CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID"]


@dataclass(frozen=True, kw_only=True)
class Started:
    """A sidecar and its keeper, as the engine has just started them."""

    name: str
    output: socket.socket
    keeper: str
    lifeline: socket.socket
    ports: Sequence[int]
    exit_code: Callable[[], int | None]  # blocks until there is one


def data_volumes(spec: SidecarSpec, image: Json) -> dict[str, str]:
    """Returns the end of the name of a volume for each folder whose content lasts."""
    folders = {folder.rstrip("/") for folder in (*spec.data, *(image["Config"].get("Volumes") or ()))}
    return {
        each: f"{DATA_PREFIX}{spec.name}-{hashlib.sha256(each.encode()).hexdigest()[:8]}" for each in sorted(folders)
    }


def exposed_ports(image: Json) -> list[int]:
    """Returns the TCP ports that an image says that it listens on."""
    written = (each.partition("/") for each in image["Config"].get("ExposedPorts") or ())
    return [int(port) for port, _, protocol in written if port.isdigit() and protocol in ("", "tcp")]


def program(spec: SidecarSpec) -> Json:
    """Returns the part of a container's config that says what a sidecar runs."""
    given = {"Entrypoint": spec.entrypoint, "Cmd": spec.command, "User": spec.user, "WorkingDir": spec.folder}
    config: Json = {key: value for key, value in given.items() if value is not None}
    return config | {"Image": spec.image, "Env": [f"{name}={value}" for name, value in spec.env]}


class DockerSidecar:
    """Implements `Sidecar`."""

    def __init__(self, client: Client, started: Started, on_close: Callable[["DockerSidecar"], None]) -> None:
        self.ports = started.ports
        self._client = client
        self._name = started.name
        self._on_close = on_close
        self._output = DockerConnection(started.output, self._killer(started.name), with_errors=True)
        self._lifeline = DockerConnection(started.lifeline, self._killer(started.keeper))
        self._exit_code = in_thread(started.exit_code)
        self._closing: asyncio.Task[None] | None = None

    async def read(self) -> bytes:
        return await self._output.read()

    async def exit_code(self) -> int | None:
        return await asyncio.shield(self._exit_code)

    async def succeeds(self, argv: Sequence[str]) -> bool:
        try:
            return await in_thread(lambda: self._client.execute(self._name, argv)) == 0
        except SandboxError:  # as for a program that hangs
            return False

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        with suppress(SandboxError):
            await in_thread(lambda: self._client.stop(self._name, STOP_SECONDS))
        await asyncio.gather(self._lifeline.close(), self._output.close(), return_exceptions=True)
        self._on_close(self)

    def _killer(self, name: str) -> Callable[[], Awaitable[None]]:
        return lambda: in_thread(lambda: self._client.kill(name))
