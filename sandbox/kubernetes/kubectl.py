"""Runs `kubectl`, which knows every way of logging in to a cluster."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import time
from asyncio.subprocess import PIPE, Process
from typing import Any

from agent_box.sandbox.errors import SandboxError
from agent_box.sandbox.kubernetes.cluster import Cluster

_logger = logging.getLogger(__name__)

Json = dict[str, Any]

WEBHOOK_DOWN = "failed calling webhook"
_SECONDS = 60
_RETRY_SECONDS = 1


class Refusal(SandboxError):
    """kubectl failed. `reason` holds the last line of its errors."""

    def __init__(self, stderr: str) -> None:
        self.stderr = stderr
        lines = [line for line in stderr.splitlines() if line.strip() and not line.startswith("Warning:")]
        self.reason = lines[-1].strip().rstrip(".")[:600] if lines else "it gave no reason"
        fix = "check `kubernetes.context` and `kubernetes.namespace` in your config, and that the cluster is up"
        if "forbidden" in self.reason and " cannot " in self.reason:
            fix = "give this account the role in examples/kubernetes/rbac.yaml"
        super().__init__(f"kubectl failed ({self.reason}); {fix}.")


class Kubectl:
    """Runs kubectl with the cluster's context and namespace."""

    def __init__(self, cluster: Cluster) -> None:
        options = {"context": cluster.context, "namespace": cluster.namespace}
        self._options = [f"--{name}={value}" for name, value in options.items() if value]
        self._patience = cluster.start_timeout

    async def spawn(self, *arguments: str) -> Process:
        """Starts kubectl in a session of its own, since Ctrl-C must leave the channel open for a last checkpoint."""
        try:
            return await asyncio.create_subprocess_exec(
                "kubectl", *self._options, *arguments, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
            )
        except OSError as error:
            raise SandboxError(
                f"kubectl can't be run ({error.strerror}); put it on PATH, or use --engine docker."
            ) from None

    async def run(self, *arguments: str, stdin: bytes = b"", seconds: float = _SECONDS) -> str:
        """Runs kubectl, and returns its output. Raises `Refusal` if it fails or takes over `seconds`."""
        started = time.monotonic()
        process = await self.spawn(*arguments)
        talking = asyncio.ensure_future(process.communicate(stdin))
        try:
            await asyncio.wait([talking], timeout=seconds)
        finally:
            late = not talking.done()
            if late:
                kill(process)
            stdout, stderr = await talking
            seconds_taken = time.monotonic() - started
            _logger.debug("kubectl %s: exit code %s in %.3f s", arguments[0], process.returncode, seconds_taken)
        if late or process.returncode:
            raise Refusal(f"no answer in {seconds:g} seconds" if late else stderr.decode(errors="replace"))
        return stdout.decode(errors="replace")

    async def json(self, *arguments: str, stdin: bytes = b"") -> Json:
        """Runs kubectl, and parses its output as JSON."""
        text = await self.run(*arguments, "--output=json", stdin=stdin)
        try:
            return dict(json.loads(text))
        except ValueError:
            raise Refusal("its answer is not JSON") from None

    async def items(self, kind: str, *options: str) -> list[Json]:
        """Lists the objects of a kind."""
        return list((await self.json("get", kind, *options))["items"])

    async def create(self, manifest: Json) -> Json:
        """Creates an object, and returns it as the cluster holds it. It waits for a webhook that is down."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                # The server validates it anyway, and kubectl's own check would first fetch the cluster's whole schema.
                return await self.json(
                    "create", "--validate=false", "--filename=-", stdin=json.dumps(manifest).encode()
                )
            except Refusal as refusal:
                if WEBHOOK_DOWN not in refusal.reason or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def ensure(self, manifest: Json) -> None:
        """Creates an object, unless there is one of its name."""
        try:
            await self.create(manifest)
        except Refusal as refusal:
            if "already exists" not in refusal.reason:
                raise

    async def delete(self, *arguments: str, seconds: float = _SECONDS) -> None:
        """Deletes objects. Where the user's kuberc has kubectl ask first, it would do nothing and report success."""
        try:
            await self.run("delete", *arguments, "--interactive=false", seconds=seconds)
        except Refusal as refusal:
            if "unknown flag" not in refusal.stderr:  # before 1.29, which has no kuberc either
                raise
            await self.run("delete", *arguments, seconds=seconds)


def kill(process: Process) -> None:
    """Kills kubectl with any log-in plugin that it started, which would hold its pipes open."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
