"""A service as a container of the session's pod. The cluster starts it with the pod, and ends it after the others."""

import asyncio
from asyncio.subprocess import Process
from collections.abc import Sequence

from agent_box.sandbox.kubernetes import status
from agent_box.sandbox.kubernetes.kubectl import Kubectl, Refusal, kill


class PodSidecar:
    """Implements `Sidecar`. `logs` is a kubectl that follows the container's log."""

    ports: Sequence[int] = ()  # a cluster does not say what an image exposes

    def __init__(self, kubectl: Kubectl, pod: str, container: str, logs: Process) -> None:
        self._kubectl = kubectl
        self._pod = pod
        self._container = container
        self._logs = logs
        self._closed = False

    async def read(self) -> bytes:
        assert self._logs.stdout and self._logs.stderr
        if data := await self._logs.stdout.read(1 << 16):
            return data
        if await self._logs.wait() and not self._closed:  # as for a role that may not read logs: the service runs on
            if problem := await self._logs.stderr.read():
                return b"Its log can't be read: " + problem
            await asyncio.Event().wait()
        return b""

    async def exit_code(self) -> int | None:
        try:
            return status.last_exit_code(await self._kubectl.json("get", "pod", self._pod), self._container)
        except Refusal:
            return None

    async def succeeds(self, argv: Sequence[str]) -> bool:
        try:
            await self._kubectl.run("exec", self._pod, f"--container={self._container}", "--", *argv)
        except Refusal:
            return False
        return True

    async def close(self) -> None:
        self._closed = True
        kill(self._logs)
        assert self._logs.stdin
        self._logs.stdin.close()
        await self._logs.wait()
