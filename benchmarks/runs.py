"""Whole commands, from the start of the process to its exit."""

import sys
from collections.abc import Iterator
from statistics import median

from benchmarks import agents, cache
from benchmarks.bench import Bench
from benchmarks.model import bash
from benchmarks.processes import seconds
from benchmarks.table import Row, against, duration, verdict

_IMPORTS = "import docker, httpx, pydantic, typer, yaml"


def one_call(bench: Bench) -> Iterator[Row]:
    repo, calls = cache.repo(bench.sizes.small_repo), [bash("echo 0")]
    ours, mini, floor = [], [], []
    agents.warm_up(bench)
    for number in bench.rounds(5):
        ours.append(agents.box(bench, repo, calls).seconds)
        if number < len(bench.rounds(2)):
            mini.append(agents.mini(bench, repo, calls).seconds)
        bench.engine.sweep()
        floor.append(seconds([sys.executable, "-c", _IMPORTS], bench.env) + seconds(bench.engine.run_command("true")))
    name = "five imports + `docker run --rm true`"
    yield against("A whole one-call run", median(ours), median(floor), name, 1.3, median(mini))


def fifty_steps(bench: Bench) -> Iterator[Row]:
    repo, calls = cache.repo(bench.sizes.small_repo), [bash(f"echo {n}") for n in range(bench.sizes.whole_run - 1)]
    rounds = []
    agents.warm_up(bench)
    for _ in bench.rounds(3):
        rounds.append((agents.box(bench, repo, calls).seconds, agents.mini(bench, repo, calls).seconds))
        bench.engine.sweep()
    ours, mini = map(median, zip(*rounds, strict=True))
    title, ratio = f"A whole {bench.sizes.whole_run}-step run", f"{mini / ours:.3g} times faster"
    yield Row(title, duration(ours), duration(mini), "", ratio, "≥ 5 times faster", verdict(mini >= 5 * ours))


def help_page(bench: Bench) -> Iterator[Row]:
    commands = [agents.AGENT_BOX, "--help"], [cache.mini(), "--help"], [sys.executable, "-c", "import typer"]
    env = bench.env | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_GLOBAL_CONFIG_DIR": str(bench.folder())}
    rounds = [[seconds(command, env) for command in commands] for _ in bench.rounds(9)]
    ours, mini, floor = map(median, zip(*rounds, strict=True))
    yield against("`agent-box --help`", ours, floor, "`import typer`", 2, mini)
