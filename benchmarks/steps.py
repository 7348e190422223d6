"""What one step costs: by what it does, by the repo's size, and by its place in a long session."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from benchmarks import agents, cache, outside
from benchmarks.bench import Bench
from benchmarks.model import Call, bash
from benchmarks.processes import require
from benchmarks.table import Row, against, megabytes

_KINDS = {
    "idle": "A bash step that changes nothing",
    "tool": "A step that edits one file with `edit`",
    "shell": "A step that edits one file with `bash`",
}
_FEW = 15  # samples of whatever goes through `docker exec`
_AROUND = 5  # steps on each side of the one in question

Samples = dict[str, list[float]]


def unchanged(bench: Bench) -> Iterator[Row]:
    ours, others = _ours(bench, bench.sizes.medium_repo), _others(bench)
    title, cost = f"{_KINDS['idle']}, {bench.sizes.medium_repo:,} files", median(ours["idle"])
    yield against(title, cost, median(others["exec"]), "`docker exec`", 0.1, median(others["idle"]))
    yield against("The same, against the further goal", cost, median(others["stream"]), "a held stream", 2)


def edited(bench: Bench) -> Iterator[Row]:
    ours, others = _ours(bench, bench.sizes.medium_repo), _others(bench)
    for kind, mini in (("tool", None), ("shell", median(others["shell"]))):
        title = f"{_KINDS[kind]}, {bench.sizes.medium_repo:,} files"
        yield against(title, median(ours[kind]), median(others["exec"]), "`docker exec`", 0.2, mini)


def scaled(bench: Bench) -> Iterator[Row]:
    few, many = bench.sizes.medium_repo, bench.sizes.large_repo
    medium, large = _ours(bench, few), _ours(bench, many)
    for kind, title in _KINDS.items():
        yield against(f"{title}, {many:,} files", median(large[kind]), median(medium[kind]), f"at {few:,}", 1.5)


def live(bench: Bench) -> Iterator[Row]:
    for files in (bench.sizes.medium_repo, bench.sizes.large_repo):
        ordinary, landing = _ours(bench, files), _ours(bench, files, "live")
        for kind in ("tool", "shell"):
            title = f"{_KINDS[kind]}, {files:,} files, `--changes live`"
            yield against(title, median(landing[kind]), median(ordinary[kind]), "with `keep`", 2)


def through_mcp(bench: Bench) -> Iterator[Row]:
    """Both sides have live changes, which is `mcp`'s default."""
    files = bench.sizes.medium_repo
    own = _ours(bench, files, "live")
    script = _script(bench.sizes.samples)
    samples: Samples = defaultdict(list)
    for _ in bench.rounds(1):
        repo = shutil.copytree(cache.repo(files), bench.folder() / "repo", symlinks=True)
        _add(samples, script, outside.costs(bench, repo, _with_opening(script)))
        landed = (repo / cache.source_path(0)).read_text().count("EXTRA = ")
        require(landed == bench.sizes.samples, f"Only {landed} of the edits reached the working tree.")
    for kind, title in _KINDS.items():
        yield against(f"{title}, through `mcp`", median(samples[kind]), median(own[kind]), "our own step", 2)


def long_run(bench: Bench) -> Iterator[Row]:
    last, found = bench.sizes.long_run, defaultdict(list)
    calls = [bash(f"printf 'line %s of the output of call {n}\\n' {{1..30}}") for n in range(last + _AROUND)]
    agents.warm_up(bench)
    for _ in bench.rounds(1):
        window = str(bench.sizes.context_window)
        run = agents.box(bench, cache.repo(bench.sizes.small_repo), calls, "--context-window", window, weigh=True)
        compactions = sum(exchange.summary for exchange in run.model.exchanges)
        require(compactions, "The long run never compacted its history.")
        costs = run.model.costs()
        near = {step: median(costs[step - 1 - _AROUND : step + _AROUND]) for step in range(10, last + 1)}
        sizes = _step_bytes(run.log_lines())
        figures = near[10], near[last], max(near.values()), sum(sizes[: last // 2]), sum(sizes[last // 2 : last])
        for index, figure in enumerate((*figures, run.peak_bytes)):
            found[index].append(figure)
    early, late, worst, first_half, second_half, peak = map(median, found.values())
    yield against(f"Step {last:,}, after {compactions} compactions", late, early, "step 10", 2)
    yield against("The slowest 11 steps in a row of that run", worst, early, "step 10", None)
    yield against("The log of its second half", second_half, first_half, "the first half", 1.1, unit=megabytes)
    yield Row("The runner's peak memory in that run", megabytes(peak))


def _step_bytes(lines: list[bytes]) -> list[int]:
    sizes = [0]
    for line in lines:
        if json.loads(line)["type"] == "step_started":
            sizes.append(0)
        sizes[-1] += len(line)
    return sizes[1:]


def _script(count: int) -> dict[str, list[Call]]:
    """No two calls are alike, or the run would be stopped as a loop."""
    path = cache.source_path(0)
    edits = [{"path": path, "old_string": f"REVISION = {n}", "new_string": f"REVISION = {n + 1}"} for n in range(count)]
    return {
        "idle": [bash(f"echo {n}") for n in range(count)],
        "tool": [Call("edit", arguments) for arguments in edits],
        "shell": [bash(f"echo 'EXTRA = {n}' >> {path}") for n in range(count)],
    }


def _with_opening(script: dict[str, list[Call]]) -> list[Call]:
    """The first step waits for the sandbox, which is another measure."""
    return [bash("true"), *(call for calls in script.values() for call in calls)]


def _add(samples: Samples, script: dict[str, list[Call]], with_opening: list[float]) -> None:
    costs = iter(with_opening[1:])
    for kind, calls in script.items():
        samples[kind] += [next(costs) for _ in calls]


def _ours(bench: Bench, files: int, changes: str = "keep") -> Samples:
    key = f"steps at {files}, {changes}"
    if key not in bench.shared:
        samples: Samples = defaultdict(list)
        script = _script(bench.sizes.samples)
        for _ in bench.rounds(1):
            repo = cache.repo(files)
            if changes == "live":  # which would spoil the shared sample
                repo = shutil.copytree(repo, bench.folder() / "repo", symlinks=True)
            run = agents.box(bench, repo, _with_opening(script), "--changes", changes)
            checkpoints = len(run.events("files_changed"))
            require(checkpoints == 2 * bench.sizes.samples, f"Only {checkpoints} of the edits were checkpointed.")
            _add(samples, script, run.model.costs())
            bench.engine.sweep()
        bench.shared[key] = samples
    return bench.shared[key]


def _others(bench: Bench) -> Samples:
    if "steps of others" not in bench.shared:
        samples: Samples = defaultdict(list)
        few = min(_FEW, bench.sizes.samples)
        script = {kind: calls for kind, calls in _script(few).items() if kind != "tool"}
        for _ in bench.rounds(1):
            run = agents.mini(bench, cache.repo(bench.sizes.medium_repo), _with_opening(script))
            _add(samples, script, run.model.costs())
            bench.engine.sweep()
            with bench.engine.held() as held:
                samples["exec"] += [held.by_exec(f"echo {n}") for n in range(few)]
                samples["stream"] += [held.by_stream(f"echo {n}") for n in range(bench.sizes.samples)]
            bench.engine.sweep()
        bench.shared["steps of others"] = samples
    return bench.shared["steps of others"]
