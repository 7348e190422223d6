"""The interface of an engine: something that can start a locked-down container and hold its standard streams."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

WORKSPACE = "/workspace"
OUTPUTS = "/outputs"
HOME = "/home/agent"
UID = 1000
USER = "agent"
ACCOUNT_ENTRIES = {"passwd": f"{USER}:x:{UID}:{UID}::{HOME}:/bin/bash", "group": f"{USER}:x:{UID}:"}  # by file in /etc
HOME_LABEL = "agent-box.home"  # on all that an engine makes: the state folder that owns it
SESSION_LABEL = "agent-box.session"
BASE_LABEL = "agent-box.base"  # on a base's volumes, and on the overlays that need them
DEFAULT_BASE = "python:3.13-slim"
FOREIGN = "exec format error"  # what the kernel says of another platform's program

Progress = Callable[[str], None]


class Detail(str):
    """A line of progress that is worth showing only until the next one, such as a build's output."""


def without_alias(path: str, aliases: Sequence[str]) -> str:
    """Returns the path under /workspace for one under an alias of it. Any other comes back as it is."""
    alias = next((each for each in aliases if f"{path}/".startswith(f"{each}/")), None)
    return WORKSPACE + path.removeprefix(alias) if alias else path


@dataclass(frozen=True)
class ContextFile:
    """One file or link in a build's context."""

    path: str
    mode: int  # as `stat` gives it
    data: bytes = field(repr=False)  # of a link, its target


@dataclass(frozen=True)
class Build:
    """A Dockerfile, with all that it may read."""

    name: str  # for messages
    dockerfile: bytes = field(repr=False)
    arguments: tuple[tuple[str, str], ...] = ()
    files: tuple[ContextFile, ...] = ()
    withheld: tuple[str, ...] = ()  # what it asks for and does not get, for messages
    buildkit: str | None = None  # what in it needs BuildKit
    target: str | None = None  # the stage to build; by default the last


@dataclass(frozen=True)
class ImageSpec:
    """The image that a session asks for."""

    base: str | None = None  # None stands for the default image
    packages: tuple[str, ...] = ()
    build: Build | None = None  # in place of `base`
    no_builds: str | None = field(default=None, compare=False)  # why the engine may build nothing new, as a phrase


@dataclass(frozen=True)
class Caps:
    """A container's limits on memory, processors and processes, and its runtime."""

    memory_bytes: int = 4 << 30
    cpus: float = 2
    pids: int = 1024
    runtime: str | None = None


@dataclass(frozen=True, kw_only=True)
class SidecarSpec:
    """A service's container, which shares the sandbox's loopback and nothing else. None stands for the image's own."""

    name: str
    image: str
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] | None = None
    env: tuple[tuple[str, str], ...] = ()
    user: str | None = None
    folder: str | None = None  # to work in
    data: tuple[str, ...] = ()  # folders that last as long as the session's volumes, besides the image's volumes


@dataclass(frozen=True)
class ContainerSpec:
    """What an engine needs to start one container."""

    session: str
    image: str
    command: Sequence[str]  # runs as PID 1, in place of the image's entrypoint
    caps: Caps
    read_only: bool = False  # the workspace's mount
    aliases: tuple[str, ...] = ()  # further paths at which the workspace is mounted, in the same way
    host_names: tuple[str, ...] = ()  # further names for its loopback
    sidecars: tuple[SidecarSpec, ...] = ()  # all that `start_sidecar` will be asked for, since a pod can't gain any
    fills_base: bool = False  # if so, `session` names a base, and the container is no session's


@dataclass(frozen=True)
class Volumes:
    """The state of one session's volumes, taken together."""

    mounted: bool  # by a container, running or about to
    size: int | None = None  # in bytes; None if not asked for, or if the engine can't tell


@dataclass(frozen=True)
class BaseVolumes:
    """The state of one base's volumes."""

    sessions: frozenset[str]  # whose overlays need it
    size: int | None = None  # as for `Volumes`


class Layout(Enum):
    """What an engine holds of a session's workspace."""

    NOTHING = auto()
    WHOLE = auto()  # a copy, or an overlay with its base
    NO_BASE = auto()  # only what an overlay has changed


class Overlays(Protocol):
    """An engine's copy-on-write volumes. A base is filled once, and then any number of sessions lie over it.

    Every method blocks.
    """

    @property
    def address(self) -> str:
        """Tells this engine from the user's others."""

    def layout(self, session: str) -> Layout:
        """Says what there is of a session's workspace."""

    def lay(self, session: str, base: str, *, home: bool) -> bool:
        """Replaces a session's workspace, and with `home` its home folder, by overlays. False if the base is gone."""

    def relay(self, session: str, base: str) -> None:
        """Puts another base under the overlays of a session. What they have changed stays."""

    def lift(self, session: str) -> None:
        """Removes a session's overlays and its containers. The next container gets empty volumes in their place."""

    def bases(self, *, sizes: bool = False) -> dict[str, BaseVolumes]:
        """Describes each of this home's bases, by name."""

    def remove_base(self, base: str) -> bool:
        """Removes a base, and says whether it did. One that a container uses stays."""


class Connection(Protocol):
    """The standard input and output of a container's PID 1. The container ends when this does."""

    async def read(self) -> bytes:
        """Returns the next bytes of output; empty once the container has ended."""

    async def write(self, data: bytes) -> None:
        """Sends `data` whole and in call order, even if the wait for room is cancelled. Raises `SandboxDied`."""

    @property
    def stderr(self) -> str:
        """The end of what PID 1 wrote to standard error."""

    async def close(self) -> None:
        """Ends the container. On return none of its processes runs, though its removal may go on."""


class Sidecar(Protocol):
    """A service's running container. However the runner ends, so does this."""

    @property
    def ports(self) -> Sequence[int]:
        """The TCP ports that its image says that it listens on."""

    async def read(self) -> bytes:
        """Returns the next bytes of its output and errors; empty once it has ended."""

    async def exit_code(self) -> int | None:
        """Returns its exit code once it has ended, if the engine tells."""

    async def succeeds(self, argv: Sequence[str]) -> bool:
        """Runs a program in it, and says whether that exited with 0."""

    async def close(self) -> None:
        """Asks it to stop, so that it can save its data, and kills it after a few seconds."""


class Engine(Protocol):
    """Something that runs containers, such as Docker or Kubernetes.

    Every method raises `SandboxError`, and nothing of the engine's own.
    """

    async def image(self, spec: ImageSpec, progress: Progress, *, complete: bool = False) -> str:
        """Returns the image to start, pulled or built if need be. With `complete`, missing programs are added to it."""

    async def image_id(self, image: str) -> str:
        """Returns an id that changes whenever the content does, for a name that `image` returned."""

    async def start(self, spec: ContainerSpec) -> Connection:
        """Starts a container on the session's volumes, making any that is missing.

        Raises `MissingPrograms` if the image has no `spec.command[0]`.
        """

    async def start_sidecar(self, session: str, spec: SidecarSpec, progress: Progress) -> Sidecar:
        """Starts a sidecar of the session's latest container, with that one's caps. Its image is pulled if need be."""

    async def remove(self, session: str, *, keep_data: bool = False) -> None:
        """Removes the session's containers and volumes. With `keep_data`, those of its sidecars stay if they can."""

    async def volumes(self, *, sizes: bool = False) -> dict[str, Volumes]:
        """Describes the volumes of each of this home's sessions. `sizes` is slow: the engine visits every file."""

    async def overlays(self) -> Overlays | None:
        """Returns its copy-on-write volumes, which may yet fail to mount; None if it has no such thing."""

    async def describe(self) -> str:
        """Returns the engine's name, version and address."""

    async def aclose(self) -> None:
        """Ends the containers that are still open, and releases the engine."""
