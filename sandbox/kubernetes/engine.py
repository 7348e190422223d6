"""Runs each session in a pod, whose containers are used one after another."""

import asyncio
import contextlib
import logging
import uuid
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from agent_box.sandbox.engine import (
    SESSION_LABEL,
    Connection,
    ContainerSpec,
    ImageSpec,
    Progress,
    Sidecar,
    SidecarSpec,
    Volumes,
)
from agent_box.sandbox.errors import MissingPrograms, SandboxDied, SandboxError
from agent_box.sandbox.kubernetes import inside, isolation, manifests, status
from agent_box.sandbox.kubernetes.cluster import Cluster
from agent_box.sandbox.kubernetes.connection import ExecConnection
from agent_box.sandbox.kubernetes.jobs import Jobs, new_name
from agent_box.sandbox.kubernetes.kubectl import Json, Kubectl, Refusal
from agent_box.sandbox.kubernetes.manifests import READER, RELAY, WRITERS, Owner
from agent_box.sandbox.kubernetes.sidecars import PodSidecar

_logger = logging.getLogger(__name__)

_BRING = "push an image with bash, git and Python 3.8+ to a registry that the cluster can read"
_CONNECT_SECONDS = 60
_RESTART_SECONDS = 45  # which covers the kubelet's first three pauses


@dataclass
class _Pod:
    """A session's pod, and those of its containers that are still unused."""

    job: str
    name: str
    made_for: ContainerSpec  # but for `read_only`
    unused: list[str] = field(default_factory=lambda: [*WRITERS, READER])
    connections: list[ExecConnection] = field(default_factory=list)

    def take(self, read_only: bool) -> str | None:
        """Claims the next unused container of the right kind, if there is one.

        None is left after the reader, since what a writer filled next could not be handed to another.
        """
        name = next((each for each in self.unused if (each == READER) == read_only), None)
        if name:
            del self.unused[: self.unused.index(name) + 1]
        return name


class KubernetesEngine:
    """The `Engine` for Kubernetes.

    `state` has a file named after each session that has a volume claim, which outlasts its pods.
    """

    def __init__(self, home: Path, state: Path, cluster: Cluster) -> None:
        self._state = state
        self._cluster = cluster
        self._owner = Owner(_identity(state), str(home.absolute()))
        self._kubectl = Kubectl(cluster)
        self._jobs = Jobs(self._kubectl, self._owner, cluster.start_timeout)
        self._pods: dict[str, _Pod] = {}
        self._image_ids: dict[str, str] = {}
        self._sweep: asyncio.Task[None] | None = None

    async def image(self, spec: ImageSpec, progress: Progress, *, complete: bool = False) -> str:
        if spec.build:
            cause = f"Kubernetes can't build {spec.build.name}"
        elif spec.packages:
            cause = "Kubernetes can't add `sandbox.packages` to an image"
        elif not spec.base:
            cause = "No image is named, and Kubernetes can't build the default one"
        elif complete:
            cause = f"The image {spec.base} lacks a program that the sandbox needs, and Kubernetes can't add it"
        else:
            return spec.base
        drop = ", in place of that setting" if spec.build or spec.packages else ""
        raise SandboxError(f"{cause}; {_BRING}, and name it with --image or `sandbox.image`{drop}.")

    async def image_id(self, image: str) -> str:
        """Returns the image's id. Only a node can tell the content, so this is a mere name until a pod has run it."""
        return self._image_ids.get(image, f"{self._cluster} {image}")

    async def start(self, spec: ContainerSpec) -> Connection:
        pod = self._pods.get(spec.session)
        if pod and pod.made_for == replace(spec, read_only=False) and (container := pod.take(spec.read_only)):
            found = await self._jobs.pod(pod.job)
            if found and {container, RELAY} <= status.running(found):
                with contextlib.suppress(SandboxDied):
                    return await self._connect(pod, container, spec)
        await self._end(spec.session)
        pod = await self._new_pod(spec)
        self._pods[spec.session] = pod
        return await self._connect(pod, pod.take(spec.read_only) or WRITERS[0], spec)

    async def start_sidecar(self, session: str, spec: SidecarSpec, progress: Progress) -> Sidecar:
        """Takes up a sidecar that started with the pod. If it has ended, the kubelet starts it again by itself."""
        pod = self._pods[session]
        container = manifests.sidecar_name(spec.name)
        for _ in range(_RESTART_SECONDS):
            found = await self._jobs.pod(pod.job)
            if not found or status.ending(found) or container in status.running(found):
                break
            await asyncio.sleep(1)
        logs = await self._kubectl.spawn("logs", "--follow", pod.name, f"--container={container}")
        return PodSidecar(self._kubectl, pod.name, container, logs)

    async def remove(self, session: str, *, keep_data: bool = False) -> None:
        """Removes a session's pod and claim. The sidecars' data goes even with `keep_data`: it is on that volume."""
        await self._end(session)
        claimed = (self._state / session).exists()
        kinds, how = ("jobs,persistentvolumeclaims", "--wait") if claimed else ("jobs", "--wait=false")
        await self._kubectl.delete(kinds, self._owner.selector(session), how)
        (self._state / session).unlink(missing_ok=True)

    async def volumes(self, *, sizes: bool = False) -> dict[str, Volumes]:
        mounted: dict[str, bool] = {}
        for each in await self._kubectl.items("pods,persistentvolumeclaims", self._owner.selector()):
            session = each["metadata"]["labels"][SESSION_LABEL]
            if each["kind"] != "Pod":
                mounted.setdefault(session, False)
            elif not status.ending(each):
                mounted[session] = True
        return {session: Volumes(each) for session, each in mounted.items()}

    async def overlays(self) -> None:
        return None

    async def describe(self) -> str:
        version = (await self._kubectl.json("version"))["serverVersion"]["gitVersion"]
        query = "--output=jsonpath={.clusters[0].cluster.server} {.contexts[0].context.namespace}"
        server, _, namespace = (await self._kubectl.run("config", "view", "--minify", query)).partition(" ")
        return f"Kubernetes {version} at {server}, in the namespace {self._cluster.namespace or namespace or 'default'}"

    async def aclose(self) -> None:
        if self._sweep:
            await self._sweep
        await asyncio.gather(*map(self._end, list(self._pods)))

    async def _new_pod(self, spec: ContainerSpec) -> _Pod:
        name = new_name()
        cluster = self._cluster
        _logger.debug("starting job %s from %s, on %s", name, spec.image, cluster)
        self._sweep = self._sweep or asyncio.create_task(self._jobs.sweep())
        await self._kubectl.ensure(manifests.isolating_policy())
        if cluster.storage_class:
            await self._claim(spec.session)
        try:
            await self._kubectl.create(manifests.session_job(name, self._owner, spec, cluster))
            pod = await self._jobs.started(name, spec.image)
            if not cluster.accept_open_network:
                witness = manifests.witness_job(new_name(), self._owner, spec, cluster)
                await isolation.confirm(self._kubectl, self._jobs, pod, witness)
        except BaseException:
            await self._jobs.discard(name)
            raise
        self._image_ids[spec.image] = _image_id(pod)
        return _Pod(name, pod["metadata"]["name"], replace(spec, read_only=False))

    async def _claim(self, session: str) -> None:
        """Waits until no earlier pod holds the session's volume, and makes it if it is missing."""
        await self._kubectl.delete("jobs", self._owner.selector(session), "--cascade=foreground")
        (self._state / session).touch()
        await self._kubectl.ensure(manifests.claim(self._owner, session, self._cluster))

    async def _connect(self, pod: _Pod, container: str, spec: ContainerSpec) -> Connection:
        command = manifests.call("relay", container, list(spec.command))
        _logger.debug("kubectl exec: connecting to the container %s of %s", container, pod.name)
        process = await self._kubectl.spawn("exec", "--stdin", pod.name, f"--container={RELAY}", "--", *command)
        connection = ExecConnection(process, partial(self._why, pod, container), partial(self._destroy, pod))
        pod.connections.append(connection)
        answer = b""
        try:
            with contextlib.suppress(TimeoutError):
                answer = await asyncio.wait_for(connection.read(1), _CONNECT_SECONDS)
        finally:
            if answer != inside.READY:
                await connection.close()
        if answer == inside.MISSING:
            raise MissingPrograms(f"The image {spec.image} has no {spec.command[0]}.")
        if answer != inside.READY:
            raise SandboxDied(str(Refusal(connection.stderr)))
        return connection

    async def _why(self, pod: _Pod, container: str) -> str | None:
        with contextlib.suppress(SandboxError):
            return status.death(await self._jobs.pod(pod.job), container)
        return None

    async def _destroy(self, pod: _Pod) -> None:
        pod.unused.clear()
        await self._jobs.discard(pod.job, wait=True)

    async def _end(self, session: str) -> None:
        if pod := self._pods.pop(session, None):
            await asyncio.gather(*(each.close() for each in pod.connections))
            await self._jobs.discard(pod.job)


def _image_id(pod: Json) -> str:
    return next(str(each["imageID"]) for each in pod["status"]["containerStatuses"] if each["name"] == RELAY)


def _identity(state: Path) -> str:
    """Returns this state folder's id.

    It is random, since a host's name changes with its network, or is the same on every CI runner.
    """
    link = state / ".identity"
    try:
        state.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            link.symlink_to(uuid.uuid4().hex)  # made whole or not at all, whoever else is trying
        return str(link.readlink())
    except OSError as error:
        raise SandboxError(f"{state} can't be written ({error}); set AGENT_BOX_HOME to a writable folder.") from None
