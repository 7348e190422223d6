"""Starts, finds and removes the Jobs of one state folder, each of which has one pod."""

import asyncio
import contextlib
import os
import time
from collections.abc import Sequence
from datetime import datetime

from agent_box.sandbox.errors import SandboxError
from agent_box.sandbox.kubernetes import status
from agent_box.sandbox.kubernetes.kubectl import Json, Kubectl
from agent_box.sandbox.kubernetes.manifests import JOB_LABEL, Owner

_ABANDONED_SECONDS = 600  # beyond the time to start, since the clocks may differ


def new_name() -> str:
    """Returns a random name for a Job."""
    return f"agent-box-{os.urandom(8).hex()}"


class Jobs:
    """The Jobs that one state folder owns."""

    def __init__(self, kubectl: Kubectl, owner: Owner, start_timeout: float) -> None:
        self._kubectl = kubectl
        self._owner = owner
        self._timeout = start_timeout

    async def started(self, name: str, image: str) -> Json:
        """Waits until our containers in a Job's pod run, and returns the pod. Raises `SandboxError` if they don't."""
        began = time.monotonic()
        while True:
            pod = await self.pod(name)
            waited = time.monotonic() - began
            if pod and status.has_started(pod):
                return pod
            if waited > self._timeout:
                raise status.lateness(pod, await self._events(pod["metadata"]["name"] if pod else name), self._timeout)
            error = status.failure(pod, image) if pod else status.refusal(await self._events(name))
            if error:
                raise error
            await asyncio.sleep(min(0.4 + waited / 10, 5))

    async def pod(self, name: str) -> Json | None:
        """Returns a Job's pod, or None if it has none."""
        return next(iter(await self._kubectl.items("pods", f"--selector={JOB_LABEL}={name}")), None)

    async def discard(self, *names: str, wait: bool = False) -> None:
        """Deletes Jobs, and ignores a failure. With `wait`, it returns only once their pods have gone."""
        how = "--cascade=foreground" if wait else "--wait=false"
        with contextlib.suppress(SandboxError):  # with no relay, the pod ends by itself
            await self._kubectl.delete("jobs", *names, "--ignore-not-found", how, seconds=30)

    async def sweep(self) -> None:
        """Deletes abandoned Jobs, and ignores a failure."""
        with contextlib.suppress(SandboxError):  # a later sweep will do, or the deadline
            pods = await self._kubectl.items("pods", self._owner.selector(), "--field-selector=status.phase=Pending")
            if names := abandoned(pods, time.time() - self._timeout - _ABANDONED_SECONDS):
                await self.discard(*names)

    async def _events(self, name: str) -> list[Json]:
        return await self._kubectl.items("events", f"--field-selector=involvedObject.name={name}")


def abandoned(pods: Sequence[Json], before: float) -> list[str]:
    """Names the jobs whose runner died while they waited for a node or an image.

    They never ran, so can't end by themselves.
    """
    pending = [pod["metadata"] for pod in pods if pod.get("status", {}).get("phase") == "Pending"]
    old = [each for each in pending if datetime.fromisoformat(each["creationTimestamp"]).timestamp() < before]
    return [each["labels"][JOB_LABEL] for each in old]
