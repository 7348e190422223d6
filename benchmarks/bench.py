"""What every measure is given: the sizes, the engine, and a scratch folder."""

import compileall
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import agent_box
from benchmarks.engine import Engine
from benchmarks.processes import BenchmarkError, require
from tests.support import images

_DROPPED = re.compile(r"(AGENT_BOX|GIT|MSWEA|LITELLM|OPENAI|PYTHON).*|.*_(API_KEY|PROXY|COLOR)", re.IGNORECASE)


@dataclass(frozen=True)
class Sizes:
    small_repo: int
    medium_repo: int
    large_repo: int
    products: int  # files that set-up makes
    samples: int  # steps of each kind in a session
    whole_run: int
    long_run: int
    context_window: int
    megabytes: int


FULL = Sizes(20, 5_000, 50_000, 30_000, 60, 50, 1_000, 128_000, 500)
QUICK = Sizes(20, 100, 1_000, 500, 5, 5, 100, 16_000, 20)


@dataclass
class Bench:
    sizes: Sizes
    engine: Engine
    scratch: Path
    chosen_rounds: int | None
    shared: dict[str, Any] = field(default_factory=dict)  # samples that several measures report on

    def rounds(self, default: int) -> range:
        return range(self.chosen_rounds or default)

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    @property
    def env(self) -> dict[str, str]:
        """Without the user's keys, proxies and settings."""
        env = {name: value for name, value in os.environ.items() if not _DROPPED.fullmatch(name)}
        return env | {
            "XDG_CONFIG_HOME": str(self.scratch / "config"),
            "XDG_CACHE_HOME": str(self.scratch / "cache"),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "NO_PROXY": "127.0.0.1",
        }


@contextmanager
def open_bench(sizes: Sizes, rounds: int | None) -> Iterator[Bench]:
    require(images.engine_runs(), "No Docker engine answers `docker version`; install or start Docker.")
    try:
        engine = Engine(images.chosen())
    except images.SetupError as error:
        raise BenchmarkError(str(error)) from None
    require(images.succeeds("image", "inspect", engine.image), f"There is no image {engine.image}; pull or build it.")
    _compile()
    with tempfile.TemporaryDirectory(prefix="agent-box-benchmark-") as scratch:
        try:
            yield Bench(sizes, engine, Path(scratch).resolve(), rounds)
        finally:
            engine.sweep()


def _compile() -> None:
    """In a checkout the packages are links, which compileall follows only if they are named."""
    root = Path(agent_box.__file__).parent
    for folder in (root, *filter(Path.is_symlink, root.iterdir())):
        if not compileall.compile_dir(folder, quiet=2):
            print(f"Not all of {folder} could be byte-compiled.", file=sys.stderr)
