"""What is made once and kept outside the repo: sample repos, and mini-swe-agent's environment."""

import os
import random
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import platformdirs
from filelock import FileLock

from benchmarks.processes import run

MINI_VERSION = "2.4.6"
_WORDS = ("account", "batch", "cursor", "depth", "entry", "field", "graph", "index", "limit", "node", "order", "token")


def source_path(number: int) -> str:
    return f"src/package{number // 1000}/part{number // 50 % 20}/module{number}.py"


def repo(files: int) -> Path:
    return _once(f"repo-{files}", partial(_make_repo, files)) / "repo"


def archive(files: int) -> Path:
    """The repo's working files, as an uncompressed tar."""
    return repo(files).with_name("files.tar")


def mini() -> Path:
    return _once(f"mini-swe-agent-{MINI_VERSION}-python{sys.version_info[1]}", _install_mini) / "bin" / "mini"


def git(folder: Path, *arguments: str | Path) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    settings = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"]
    return run("git", "-C", folder, *settings, *arguments, env=env)


def _once(name: str, make: Callable[[Path], None]) -> Path:
    folder = platformdirs.user_cache_path("agent-box-benchmarks", ensure_exists=True) / name
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            print(f"Making {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            (folder / "ready").touch()
    return folder


def _install_mini(folder: Path) -> None:
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--compile", f"mini-swe-agent=={MINI_VERSION}")


def _make_repo(files: int, folder: Path) -> None:
    root, chance = folder / "repo", random.Random(0)
    for number in range(files):
        path = root / source_path(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        functions = "".join(_function(chance) for _ in range(chance.randint(2, 12)))
        path.write_text(f'"""Module {number}."""\n\nREVISION = 0\n{functions}')
    git(root, "init", "--quiet", "--initial-branch", "main")
    git(root, "-c", "core.bigFileThreshold=1", "add", "--all")  # straight into a pack, with no loose objects
    git(root, "commit", "--quiet", "--message", "Add the sources")
    git(root, "repack", "-a", "-d", "--quiet")
    git(root, "archive", "--output", folder / "files.tar", "HEAD")
    git(root, "status", "--short")  # settles the index, as in a repo that has been in use


def _function(chance: random.Random) -> str:
    a, b, c = chance.sample(_WORDS, 3)
    number = chance.randrange(10_000)
    return (
        f"\n\ndef {a}_{number}({b}, {c}):\n    if {b} is None:\n        return {c}\n    return {b} + {c} * {number}\n"
    )
