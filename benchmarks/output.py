"""A command that prints far more than a model can be shown."""

from collections.abc import Iterator
from statistics import median

from benchmarks import agents, cache
from benchmarks.bench import Bench
from benchmarks.model import bash
from benchmarks.table import Row, against, megabytes, verdict


def flood(bench: Bench) -> Iterator[Row]:
    repo, size = cache.repo(bench.sizes.small_repo), bench.sizes.megabytes * 10**6
    command = f"yes 'a line of the output of a build that has a great deal to say' | head -c {size}"
    calls = [bash("true"), bash(command), bash(f"find /outputs -size {size}c | grep -q .")]
    ours, peaks, floor = [], [], []
    for _ in bench.rounds(3):
        run = agents.box(bench, repo, calls, weigh=True)
        ours.append(run.model.costs()[1])
        peaks.append(run.peak_bytes)
        bench.engine.sweep()
        with bench.engine.held() as held:
            floor.append(held.by_stream(f"{command} > /data/output"))
        bench.engine.sweep()
    mini = agents.mini(bench, repo, calls[:2], weigh=True)  # once, since it takes gigabytes of memory and disk
    title, peak = f"A step with {bench.sizes.megabytes} MB of output", max(peaks)
    yield against(title, median(ours), median(floor), "redirected to a file", 1.5, mini.model.costs()[1])
    figures = megabytes(peak), megabytes(mini.peak_bytes)
    yield Row("The runner's peak memory in that run", *figures, target="< 120 MB", verdict=verdict(peak < 120e6))
