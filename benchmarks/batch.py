"""Many sessions in one process."""

import json
from collections.abc import Iterator
from typing import Any

from benchmarks import agents, cache
from benchmarks.bench import FULL, Bench
from benchmarks.model import Model, bash
from benchmarks.processes import require, started, weighed
from benchmarks.table import Row, duration, megabytes, verdict
from tests.support import images

STEPS = 10


class ForEverySession(Model):
    """Tells a session's step from the results in its request."""

    def answer(self, body: bytes, summary: bool) -> dict[str, Any]:
        done = body.count(b'"tool_call_id"')
        message = Model([bash(f"echo {done} >> steps")] if done < STEPS - 1 else []).message(summary)
        for call in message.get("tool_calls", ()):
            call["id"] = f"call_{done}"
        return message


def throughput(bench: Bench) -> Iterator[Row]:
    sessions, jobs = (100, 20) if bench.sizes == FULL else (4, 2)
    agents.warm_up(bench)
    folder, repo = bench.folder(), cache.repo(bench.sizes.small_repo)
    entries = [{"id": f"e{n}", "repo": str(repo), "prompt": "Run the commands."} for n in range(sessions)]
    (folder / "batch.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    bench.engine.adopt(home := folder / "home")
    with ForEverySession([]).listening() as url:
        command = [
            agents.AGENT_BOX,
            "batch",
            folder / "batch.jsonl",
            "--jobs",
            str(jobs),
            "--image",
            bench.engine.image,
        ]
        command += ["--mode", "auto", "--model", "openai-compatible/scripted", "--base-url", url, "--max-retries", "0"]
        with started(weighed(command, folder / "peak"), bench.env | {"AGENT_BOX_HOME": str(home)}) as process:
            seconds = process.finish() - process.began
    logs = [path.read_bytes() for path in home.glob("sessions/*/events.jsonl")]
    whole = sum(log.count(b'"files_changed"') == STEPS - 1 and b'"status":"completed"' in log for log in logs)
    require(whole == sessions, f"Only {whole} of {sessions} sessions did all their steps.")
    label = f"label=agent-box.home={home}"
    left = images.docker("ps", "-aq", "--filter", label) + images.docker("volume", "ls", "-q", "--filter", label)
    peak = int((folder / "peak").read_text())
    title = f"A batch of {sessions} ten-step sessions, {jobs} at a time"
    figure = f"{duration(seconds)}: {sessions / seconds * 60:.0f} sessions a minute"
    yield Row(title, figure, target="none fails or leaks", verdict=verdict(not left.strip()))
    yield Row(
        "The runner's peak memory in that batch", megabytes(peak), target="< 400 MB", verdict=verdict(peak < 400e6)
    )
