"""Times calls through `agent-box mcp`, as its client sees them."""

import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.agents import AGENT_BOX, POLICY
from benchmarks.bench import Bench
from benchmarks.model import Call
from benchmarks.processes import PATIENCE, require


def costs(bench: Bench, repo: Path, calls: Sequence[Call], *flags: str) -> list[float]:
    """Each call's seconds, from the writing of its request to the reading of its result."""
    home = bench.scratch / "home"
    bench.engine.adopt(home)
    command = [AGENT_BOX, "mcp", "--repo", repo, "--image", bench.engine.image, "--policy", POLICY, *flags]
    env = bench.env | {"AGENT_BOX_HOME": str(home)}
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors) as server,
    ):

        def send(**message: Any) -> None:
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()

        def ask(number: int, method: str, **params: Any) -> float:
            began = time.perf_counter()
            send(id=number, method=method, params=params)
            line = server.stdout.readline()
            seconds = time.perf_counter() - began
            result = json.loads(line or b"{}").get("result")
            require(result and not result.get("isError"), f"`agent-box mcp` answered {method} with {line[:500]!r}.")
            return seconds

        watchdog = threading.Timer(PATIENCE, server.kill)
        watchdog.start()
        try:
            client = {"name": "benchmark", "version": "1"}
            ask(0, "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
            send(method="notifications/initialized")
            return [ask(n, "tools/call", name=call.tool, arguments=call.arguments) for n, call in enumerate(calls, 1)]
        finally:
            watchdog.cancel()
