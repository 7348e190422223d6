"""Runs each agent's command line against the scripted model, and checks that it really did the work."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import cache
from benchmarks.bench import Bench
from benchmarks.model import Call, Model, bash
from benchmarks.processes import PATIENCE, Command, Process, require, started, weighed

AGENT_BOX = Path(sys.executable).with_name("agent-box")
POLICY = Path(__file__).with_name("policy.yaml")
_TASK = "Run the commands."


@dataclass
class Run:
    model: Model
    process: Process
    record: Path  # agent-box's state folder, or mini-swe-agent's trajectory
    peak_report: Path
    seconds: float = 0

    def finish(self) -> None:
        self.seconds = self.process.finish() - self.process.began

    @property
    def peak_bytes(self) -> int:
        return int(self.peak_report.read_text())

    @property
    def first_result(self) -> float:
        """The seconds from the start of the process to the request that carries the first result."""
        return self.model.exchanges[1].arrived - self.process.began

    def log_lines(self) -> list[bytes]:
        latest = max(self.record.glob("sessions/*/events.jsonl"), key=lambda path: path.stat().st_mtime_ns)
        return latest.read_bytes().splitlines(keepends=True)

    def events(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in map(json.loads, self.log_lines()) if event["type"] == kind]


@contextmanager
def start_box(
    bench: Bench,
    repo: Path,
    calls: Sequence[Call],
    *flags: str,
    home: Path | None = None,
    weigh: bool = False,
    verb: Sequence[str] = ("run",),
) -> Iterator[Run]:
    home, report, model = home or bench.scratch / "home", bench.folder() / "peak", Model(calls)
    bench.engine.adopt(home)
    env = bench.env | {"AGENT_BOX_HOME": str(home), "LLM_API_KEY": "scripted-model-key"}
    with model.listening() as url:
        command: Command = [
            *(AGENT_BOX, *verb, _TASK, "--repo", repo, "--image", bench.engine.image, "--policy", POLICY),
            *("--model", "openai-compatible/scripted", "--base-url", url, "--max-retries", "0", *flags),
        ]
        with started(weighed(command, report) if weigh else command, env) as process:
            yield Run(model, process, home, report)


def box(
    bench: Bench,
    repo: Path,
    calls: Sequence[Call],
    *flags: str,
    home: Path | None = None,
    weigh: bool = False,
    verb: Sequence[str] = ("run",),
) -> Run:
    with start_box(bench, repo, calls, *flags, home=home, weigh=weigh, verb=verb) as run:
        run.finish()
    results = run.events("call_finished")[-len(calls) :]  # a fork's log begins with its origin's
    require(len(results) == len(calls), f"agent-box finished {len(results)} of {len(calls)} calls.")
    for result in results:
        require(not result.get("is_error") and not result.get("exit_code"), f"A call failed in agent-box: {result}")
    return run


def warm_up(bench: Bench) -> None:
    """So that no timed run is the first to use the image or the cache folder."""
    if not (bench.scratch / "home").exists():
        box(bench, cache.repo(bench.sizes.small_repo), [bash("true")])
        bench.engine.sweep()


def mini(bench: Bench, repo: Path, calls: Sequence[Call], weigh: bool = False) -> Run:
    """On a clone, because its container mounts the folder and writes there. It can only stop by a last call."""
    program, folder = cache.mini(), bench.folder()
    cache.git(folder, "clone", "--quiet", repo, "repo")
    model = Model([*calls, bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")])
    trajectory, report, config = folder / "trajectory.json", folder / "peak", folder / "benchmark.yaml"
    env = bench.env | {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "MSWEA_CONFIGURED": "true",
        "MSWEA_GLOBAL_CONFIG_DIR": str(folder),
        "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",
        "OPENAI_API_KEY": "scripted-model-key",
    }
    command: Command = [
        *(program, "--task", _TASK, "--model", "openai/scripted", "--yolo", "--exit-immediately"),
        *("--output", trajectory, "--config", "mini.yaml", "--config", config),
    ]
    with model.listening() as url:
        config.write_text(json.dumps(_mini_config(bench, folder / "repo", url)))
        with started(weighed(command, report) if weigh else command, env) as process:
            run = Run(model, process, trajectory, report)
            run.finish()
    with trajectory.open("rb") as lines:  # a line at a time: it holds every output whole
        passed = sum(line.strip().startswith(b'"returncode": 0') for line in lines if len(line) < 100)
    trajectory.unlink()
    require(passed == len(calls), f"mini-swe-agent passed {passed} of {len(calls)} calls.")
    return run


def _mini_config(bench: Bench, repo: Path, url: str) -> dict[str, Any]:
    return {
        "model": {"cost_tracking": "ignore_errors", "model_kwargs": {"api_base": url}},
        "environment": {
            "environment_class": "docker",
            "image": bench.engine.image,
            "cwd": "/workspace",
            "timeout": PATIENCE,
            "run_args": ["--rm", "--label", bench.engine.label, "--volume", f"{repo}:/workspace"],
        },
    }
