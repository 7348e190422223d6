"""Locked-down containers and their volumes. Everything here blocks."""

import hashlib
import logging
import os
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

from agent_box.sandbox.docker import account
from agent_box.sandbox.docker.client import Client, Json
from agent_box.sandbox.docker.images import inspect
from agent_box.sandbox.docker.refusal import Refusal
from agent_box.sandbox.engine import (
    ACCOUNT_ENTRIES,
    HOME,
    HOME_LABEL,
    OUTPUTS,
    SESSION_LABEL,
    UID,
    WORKSPACE,
    ContainerSpec,
    Volumes,
)
from agent_box.sandbox.errors import MissingPrograms, SandboxError
from agent_box.sandbox.locks import LockBusy, locked

_logger = logging.getLogger(__name__)

VOLUMES = {WORKSPACE: "workspace", OUTPUTS: "outputs", HOME: "home"}
SHM_BYTES = 1 << 30


class Containers:
    """Starts, lists and removes the containers and volumes of one state folder."""

    def __init__(self, client: Client, home: Path, state: Path) -> None:
        self._client = client
        self._home = home
        self._state = state
        # Shared by every start in progress. So to its sole holder, any unstarted container is an orphan.
        self._start_lock = state / "start.lock"

    def start(self, spec: ContainerSpec) -> tuple[str, socket.socket]:
        """Starts a container, and returns its name and its attach stream."""
        image = inspect(self._client, spec.image)
        if image is None:
            raise SandboxError(f"Docker has no image {spec.image}; build or pull it, or pass another with --image.")
        name = f"agent-box-{spec.session}-{os.urandom(4).hex()}"
        with locked(self._start_lock, shared=True), ExitStack() as undo:
            try:
                self._create(name, spec)
                undo.callback(self._discard, name)
                writable = [path for path in VOLUMES if not (spec.read_only and path == WORKSPACE)]
                self._client.unpack(name, account.archive(self._tables(name, image["Id"]), writable))
                stream = undo.enter_context(self._client.attach(name))
                self._client.start(name)
            except Refusal as refusal:
                raise _explain(refusal, spec) from refusal
            undo.pop_all()
        _logger.debug("started %s from %s, with %s and read_only=%s", name, spec.image, spec.caps, spec.read_only)
        return name, stream

    def remove(self, session: str) -> None:
        """Removes a session's containers and volumes."""
        filters = {"label": [f"{key}={value}" for key, value in self._labels(session).items()]}
        for container in self._client.containers(filters):
            self._client.remove_container(container)
        for volume, owner in self._volume_owners().items():
            if owner == session:
                self._client.remove_volume(volume)

    def volumes(self, *, sizes: bool) -> dict[str, Volumes]:
        """Describes the volumes of each session. They are measured only with `sizes`."""
        filters = {"label": [f"{HOME_LABEL}={self._home}", SESSION_LABEL]}
        names: dict[str, list[str]] = {}
        with locked(self._start_lock):  # or volumes whose container is being made would seem unmounted
            for name, owner in self._volume_owners().items():
                names.setdefault(owner, []).append(name)
            mounted = {labels[SESSION_LABEL] for labels in self._client.container_labels(filters)}
        measured: dict[str, int] = {}
        if sizes and names:
            with suppress(SandboxError):  # older engines measure for one caller at a time
                measured = self._client.volume_sizes()
        volumes = {}
        for session, own in names.items():
            size = sum(measured[name] for name in own) if measured.keys() >= set(own) else None
            volumes[session] = Volumes(mounted=session in mounted, size=size)
        return volumes

    def sweep(self) -> None:
        """Removes containers whose runner died before it started them, which auto-remove never does."""
        with suppress(LockBusy, SandboxError):  # a later sweep will do
            with locked(self._start_lock, timeout=0):
                stale = self._client.containers({"label": f"{HOME_LABEL}={self._home}", "status": "created"})
            for container in stale:
                self._discard(container)

    def _volume_owners(self) -> dict[str, str]:
        """Returns the session of each of this home's volumes.

        Asked for two labels, Podman lists volumes that have either.
        """
        listed = self._client.volume_labels({"label": f"{HOME_LABEL}={self._home}"})
        return {name: labels[SESSION_LABEL] for name, labels in listed.items() if SESSION_LABEL in labels}

    def _discard(self, container: str) -> None:
        with suppress(SandboxError):
            self._client.remove_container(container)

    def _create(self, name: str, spec: ContainerSpec) -> None:
        if self._client.is_podman:  # which drops the labels of a volume that it makes for a mount
            for path in VOLUMES:
                self._client.create_volume(self._mount(spec, path)["Source"], self._labels(spec.session))
        try:
            self._client.create(name, self._config(spec, spec.caps.cpus))
        except Refusal as refusal:
            # Asking for the number of CPUs is slow, so it waits until the engine objects.
            if "range of cpus" not in refusal.reason.lower():
                raise
            self._client.create(name, self._config(spec, min(spec.caps.cpus, self._client.cpus())))

    def _tables(self, container: str, image_id: str) -> dict[str, bytes]:
        """Returns the image's passwd and group files. Reading them mounts the container, so they are kept."""
        tables = {}
        for name in ACCOUNT_ENTRIES:
            path = self._state / f"{image_id.rpartition(':')[2]}.{name}"
            if not path.exists():
                draft = self._state / container
                draft.write_bytes(self._client.read_file(container, f"/etc/{name}"))
                draft.replace(path)
            tables[name] = path.read_bytes()
        return tables

    def _labels(self, session: str) -> dict[str, str]:
        return {SESSION_LABEL: session, HOME_LABEL: str(self._home)}

    def _mount(self, spec: ContainerSpec, path: str) -> Json:
        home = hashlib.sha256(bytes(self._home)).hexdigest()[:8]
        return {
            "Type": "volume",
            "Source": f"agent-box-{spec.session}-{home}-{VOLUMES[path]}",
            "Target": path,
            "ReadOnly": spec.read_only and path == WORKSPACE,
            "VolumeOptions": {"NoCopy": True, "Labels": self._labels(spec.session)},
        }

    def _config(self, spec: ContainerSpec, cpus: float) -> Json:
        return {
            "Image": spec.image,
            "Entrypoint": list(spec.command),  # this also drops the image's CMD
            "User": f"{UID}:{UID}",
            "Env": [f"HOME={HOME}"],
            "WorkingDir": WORKSPACE,
            "Labels": self._labels(spec.session),
            "Healthcheck": {"Test": ["NONE"]},
            "AttachStdin": True,
            "AttachStdout": True,
            "AttachStderr": True,
            "OpenStdin": True,
            "StdinOnce": True,  # however the runner dies, PID 1 sees the end of its input
            "HostConfig": {
                "AutoRemove": True,
                "Init": False,
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges"],
                "NetworkMode": "none",
                "Memory": spec.caps.memory_bytes,
                "MemorySwap": spec.caps.memory_bytes,
                "NanoCpus": round(cpus * 1e9),
                "PidsLimit": spec.caps.pids,
                "ShmSize": SHM_BYTES,
                "Runtime": spec.caps.runtime or "",
                "LogConfig": {"Type": "none"},
                "Mounts": [self._mount(spec, path) for path in VOLUMES]
                + [self._mount(spec, WORKSPACE) | {"Target": alias} for alias in spec.aliases],
            },
        }


def _explain(refusal: Refusal, spec: ContainerSpec) -> SandboxError:
    reason = refusal.reason.lower()
    program = spec.command[0]
    runtime = spec.caps.runtime
    if "executable file" in reason or f'exec: "{program.lower()}"' in reason:
        return MissingPrograms(f"The Docker image {spec.image} has no {program}; add it, or pass another with --image.")
    if runtime and runtime.lower() in reason and "runtime" in reason:
        return SandboxError(
            f"Docker has no working runtime named {runtime!r}; install it, or remove `sandbox.runtime` from the policy."
        )
    return SandboxError(
        f"Docker could not start a container from {spec.image} ({refusal.reason}); "
        "check the image and the policy's `sandbox` settings."
    )
