"""Judges figures against targets, and prints them."""

import os
import platform
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from pathlib import Path

from benchmarks.cache import MINI_VERSION
from benchmarks.processes import run


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str = ""
    mini: str = ""
    floor: str = ""
    ratio: str = ""
    target: str = ""
    verdict: str = ""


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{2 if seconds < 0.01 else 0}f} ms"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.{2 if size < 1e7 else 0}f} MB"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def against(
    measure: str,
    ours: float,
    floor: float,
    floor_name: str,
    at_most: float | None,
    mini: float | None = None,
    unit: Callable[[float], str] = duration,
) -> Row:
    """A row whose target, if it has one, is a multiple of its floor."""
    peer = "" if mini is None else f"{unit(mini)} ({mini / ours:.1f} times ours)"
    judged = () if at_most is None else (f"ratio ≤ {at_most:g}", verdict(ours <= floor * at_most))
    return Row(measure, unit(ours), peer, f"{unit(floor)}, {floor_name}", f"{ours / floor:.3g}", *judged)


def markdown(rows: Iterable[Row]) -> str:
    head = Row("Measure", "agent-box", f"mini-swe-agent {MINI_VERSION}", "Floor", "Ratio", "Target", "Result")
    return "\n".join(f"| {' | '.join(astuple(row))} |" for row in (head, Row(*["---"] * 7), *rows))


def hardware(image: str) -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    engine = run("docker", "info", "--format", "Docker {{.ServerVersion}} ({{.Driver}})")
    return (
        f"{_processor()}, {cores} cores, {memory:.0f} GiB; {platform.system()} {platform.release()}; {engine}; "
        f"Python {platform.python_version()}; image `{image}`."
    )


def _processor() -> str:
    if platform.system() == "Darwin":
        return run("sysctl", "-n", "machdep.cpu.brand_string")
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
