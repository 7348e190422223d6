"""How long a large repo keeps the first tool call waiting."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import agents, cache
from benchmarks.bench import Bench
from benchmarks.model import bash
from benchmarks.processes import seconds
from benchmarks.table import Row, against


def first_result(bench: Bench) -> Iterator[Row]:
    rounds = []
    agents.warm_up(bench)
    for _ in bench.rounds(2):  # with no sweep between, because a file system is slower just after a mass deletion
        home = bench.folder()
        rounds.append((_session(bench, home), _session(bench, home), _tar(bench)))
    first, second, floor = map(median, zip(*rounds, strict=True))
    yield against(f"The first tool result, {bench.sizes.large_repo:,} files", first, floor, "GNU tar", 2)
    yield against("The same, in a second session", second, floor, "GNU tar", 1.2)


def _session(bench: Bench, home: Path) -> float:
    files = bench.sizes.large_repo
    calls = [bash(f"test -s {cache.source_path(files - 1)}"), bash(f"find src -type f | wc -l | grep -x {files}")]
    return agents.box(bench, cache.repo(files), calls, home=home).first_result


def _tar(bench: Bench) -> float:
    command = bench.engine.run_command("tar", "-xf", "-", "-C", "/data", volume=True)
    return seconds(command, stdin=cache.archive(bench.sizes.large_repo))
