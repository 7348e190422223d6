"""Locked-down containers and their volumes. Everything here blocks."""

import logging
import os
import socket
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from agent_box.sandbox.docker import account, sidecars
from agent_box.sandbox.docker.client import Client, Json
from agent_box.sandbox.docker.images import inspect
from agent_box.sandbox.docker.names import VOLUMES, Names
from agent_box.sandbox.docker.overlays import DockerOverlays, measure_volumes, total_size
from agent_box.sandbox.docker.refusal import Refusal
from agent_box.sandbox.engine import (
    ACCOUNT_ENTRIES,
    BASE_LABEL,
    FOREIGN,
    HOME,
    OUTPUTS,
    SESSION_LABEL,
    UID,
    WORKSPACE,
    Caps,
    ContainerSpec,
    SidecarSpec,
    Volumes,
)
from agent_box.sandbox.errors import MissingPrograms, SandboxError
from agent_box.sandbox.locks import LockBusy, locked

_logger = logging.getLogger(__name__)

# The engine doesn't know that an overlay needs other volumes, and `docker volume prune` would take them from under a
# running session. So they are mounted too, in a folder that the sandbox's user can't enter.
HELD = "/.agent-box"
SHM_BYTES = 1 << 30
# However the runner dies, PID 1 sees the end of its input.
_LIFELINE = {"AttachStdin": True, "OpenStdin": True, "StdinOnce": True}


class Containers:
    """Starts, lists and removes the containers and volumes of one state folder."""

    def __init__(self, client: Client, home: Path, state: Path) -> None:
        self._client = client
        self._names = Names(home)
        self.overlays = DockerOverlays(client, self._names)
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
                held = self.overlays.beneath(spec.session)
                self._create(name, self._config(spec, held), image)
                undo.callback(self._discard, name)
                writable = [path for path in VOLUMES if not (spec.read_only and path == WORKSPACE)]
                tables = self._tables(name, image["Id"])
                self._client.unpack(name, account.archive(tables, writable, closed=[HELD] if held else []))
                stream = undo.enter_context(self._client.attach(name))
                self._client.start(name)
            except Refusal as refusal:
                raise _explain(refusal, spec) from refusal
            undo.pop_all()
        _logger.debug("started %s from %s, with %s and read_only=%s", name, spec.image, spec.caps, spec.read_only)
        return name, stream

    def start_sidecar(self, sandbox: str, beside: ContainerSpec, spec: SidecarSpec) -> sidecars.Started:
        """Starts a sidecar and its keeper, on the loopback of the container `sandbox`."""
        client = self._client
        image = inspect(client, spec.image) or {}
        name = f"{sandbox}-{spec.name}-{os.urandom(2).hex()}"
        keeper = f"{name}-keeper"
        with locked(self._start_lock, shared=True), ExitStack() as undo:
            try:
                self._create(keeper, self._keepers_config(beside), inspect(client, beside.image) or {})
                undo.callback(self._discard, keeper)
                lifeline = undo.enter_context(client.attach(keeper))
                client.start(keeper)
                self._create(name, self._sidecars_config(spec, image, beside, sandbox, keeper), image)
                undo.callback(self._discard, name)
                output = undo.enter_context(client.attach(name))
                exit_code = client.watch_exit(name)
                client.start(name)
            except Refusal as refusal:
                fix = "correct it in sandbox.services or the Compose file"
                raise SandboxError(
                    f"Docker could not start the service {spec.name} ({refusal.reason}); {fix}."
                ) from refusal
            undo.pop_all()
        _logger.debug("started %s from %s", name, spec.image)
        ports = sidecars.exposed_ports(image)
        return sidecars.Started(
            name=name, output=output, keeper=keeper, lifeline=lifeline, ports=ports, exit_code=exit_code
        )

    def remove(self, session: str, *, keep_data: bool = False) -> None:
        """Removes a session's containers and volumes; with `keep_data`, not those of its sidecars."""
        data = self._names.volume(session, sidecars.DATA_PREFIX)
        for container in self._client.containers(self._names.filters(session)):
            self._client.remove_container(container)
        for volume, labels in sorted(self._sessions_volumes().items()):  # an overlay comes before its layers
            if labels[SESSION_LABEL] == session and not (keep_data and volume.startswith(data)):
                self._client.remove_volume(volume)

    def volumes(self, *, sizes: bool) -> dict[str, Volumes]:
        """Describes the volumes of each session. They are measured only with `sizes`."""
        filters = {"label": [self._names.own, SESSION_LABEL]}
        names: dict[str, list[str]] = {}
        with locked(self._start_lock):  # or volumes whose container is being made would seem unmounted
            for name, labels in self._sessions_volumes().items():
                own = names.setdefault(labels[SESSION_LABEL], [])
                if BASE_LABEL not in labels:  # an overlay takes no room of its own
                    own.append(name)
            mounted = {labels[SESSION_LABEL] for labels in self._client.container_labels(filters)}
        measured = measure_volumes(self._client) if sizes and names else {}
        return {
            session: Volumes(mounted=session in mounted, size=total_size(own, measured))
            for session, own in names.items()
        }

    def sweep(self) -> None:
        """Removes containers whose runner died before it started them, which auto-remove never does."""
        with suppress(LockBusy, SandboxError):  # a later sweep will do
            with locked(self._start_lock, timeout=0):
                stale = self._client.containers({"label": self._names.own, "status": "created"})
            for container in stale:
                self._discard(container)

    def _sessions_volumes(self) -> dict[str, Json]:
        """Returns the labels of each of this home's volumes that belongs to a session.

        Asked for two labels, Podman lists volumes that have either.
        """
        listed = self._client.volume_labels({"label": self._names.own})
        return {name: labels for name, labels in listed.items() if SESSION_LABEL in labels}

    def _discard(self, container: str) -> None:
        with suppress(SandboxError):
            self._client.remove_container(container)

    def _create(self, name: str, config: Json, image: Json) -> None:
        client = self._client
        host = config["HostConfig"]
        platform = client.platform if client.platform and client.provides(image, client.platform) else ""
        if client.is_podman:  # which drops the labels of a volume that it makes for a mount
            for volume in {mount["Source"] for mount in host.get("Mounts", ())}:
                if not client.volume(volume):
                    client.create_volume(volume, config["Labels"])
        try:
            client.create(name, config, platform)
        except Refusal as refusal:
            # Asking for the number of CPUs is slow, so it waits until the engine objects.
            if "range of cpus" not in refusal.reason.lower():
                raise
            host["NanoCpus"] = min(host["NanoCpus"], client.cpus() * 10**9)
            client.create(name, config, platform)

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

    def _config(self, spec: ContainerSpec, held: list[str]) -> Json:
        hostname = os.urandom(6).hex()  # the engine's own choice would come too late for /etc/hosts
        parts = VOLUMES | dict.fromkeys(spec.aliases, VOLUMES[WORKSPACE])
        labels = self._names.labels(spec.session)
        if spec.fills_base:
            labels = self._names.base_labels(spec.session)
            del parts[OUTPUTS]
        mounts = []
        for path, part in parts.items():
            read_only = spec.read_only and part == VOLUMES[WORKSPACE]
            mounts.append(_mount(self._names.volume(spec.session, part), path, labels, read_only=read_only))
        mounts += [_mount(name, f"{HELD}/{number}", labels, read_only=True) for number, name in enumerate(held)]
        hosts = [f"{name}:127.0.0.1" for name in (hostname, *spec.host_names)]
        return _confined(labels, spec.caps, {"ExtraHosts": hosts, "Mounts": mounts}) | {
            "Image": spec.image,
            "Hostname": hostname,
            "Entrypoint": list(spec.command),  # this also drops the image's CMD
            "User": f"{UID}:{UID}",
            "Env": [f"HOME={HOME}"],
            "WorkingDir": WORKSPACE,
            **_LIFELINE,
        }

    def _keepers_config(self, beside: ContainerSpec) -> Json:
        caps = replace(sidecars.KEEPER_CAPS, runtime=beside.caps.runtime)
        program = {
            "Image": beside.image,
            "Entrypoint": sidecars.KEEPER,
            "User": sidecars.KEEPER_USER,
            "WorkingDir": "/",
        }
        return _confined(self._names.labels(beside.session), caps, {"ReadonlyRootfs": True}) | program | _LIFELINE

    def _sidecars_config(
        self, spec: SidecarSpec, image: Json, beside: ContainerSpec, sandbox: str, keeper: str
    ) -> Json:
        volumes = sidecars.data_volumes(spec, image)
        labels = self._names.labels(beside.session)
        host = {
            "NetworkMode": f"container:{sandbox}",
            "PidMode": f"container:{keeper}",
            "CapAdd": sidecars.CAPABILITIES,
            "Mounts": [
                _mount(self._names.volume(beside.session, part), path, labels, empty=False)
                for path, part in volumes.items()
            ],
        }
        return _confined(labels, beside.caps, host) | sidecars.program(spec)


def _mount(volume: str, path: str, labels: Json, *, read_only: bool = False, empty: bool = True) -> Json:
    """Describes a volume's mount. A new one gets `labels`, and unless `empty`, what the image has there."""
    return {
        "Type": "volume",
        "Source": volume,
        "Target": path,
        "ReadOnly": read_only,
        "VolumeOptions": {"NoCopy": empty, "Labels": labels},
    }


def _confined(labels: Json, caps: Caps, host: Json) -> Json:
    """Returns what the config of each of our containers starts from, with `host` added to its HostConfig."""
    return {
        "Labels": labels,
        "Healthcheck": {"Test": ["NONE"]},
        "AttachStdout": True,
        "AttachStderr": True,
        "HostConfig": {
            "AutoRemove": True,
            "Init": False,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "NetworkMode": "none",
            "Memory": caps.memory_bytes,
            "MemorySwap": caps.memory_bytes,
            "NanoCpus": round(caps.cpus * 1e9),
            "PidsLimit": caps.pids,
            "ShmSize": SHM_BYTES,
            "Runtime": caps.runtime or "",
            "LogConfig": {"Type": "none"},
            **host,
        },
    }


def _explain(refusal: Refusal, spec: ContainerSpec) -> SandboxError:
    reason = refusal.reason.lower()
    program = spec.command[0]
    runtime = spec.caps.runtime
    if FOREIGN in reason:
        return MissingPrograms(f"The Docker image {spec.image} is for a platform that this engine can't run.")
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
