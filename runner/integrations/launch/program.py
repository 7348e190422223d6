"""What every agent's program has in common."""

import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from agent_box.runner.integrations.launch.arguments import Takes, parse
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import shorten

SERVER = "agent_box"  # the MCP server's name, which becomes part of each tool's
PATIENCE_SECONDS = 60  # for a program to say something about itself


class Program(ABC):
    """An agent that the user has installed, and the way to confine it."""

    name: str  # of the command
    title: str
    tested: str  # the version that the tests ran
    allowed: Mapping[str, Takes]  # the options that are passed on

    def __init__(self, arguments: Sequence[str]) -> None:
        """Raises `UsageError` if the program is not installed, or if an argument would undo its confinement."""
        self.arguments = parse(self.title, arguments, self.allowed)
        found = shutil.which(self.name)
        if not found:
            raise UsageError(f"There is no `{self.name}` on PATH; install {self.title}, and log in with it once.")
        self.path = Path(found).absolute()

    @property
    @abstractmethod
    def settings_folder(self) -> Path:
        """Where the program keeps the user's settings."""

    @abstractmethod
    def prepare(self, folder: Path, scratch: Path) -> None:
        """Raises `UsageError` unless this version can be confined in `folder`. `scratch` lasts until it has ended."""

    @abstractmethod
    def command(self, folder: Path, scratch: Path, server: Sequence[str], instructions: str) -> list[str]:
        """Returns the command line that confines it to the MCP server that the command `server` starts."""

    def ask(self, folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs the program to learn something of it."""
        try:
            return subprocess.run(
                [self.path, *arguments],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise self.refusal(f"it gave no answer in {PATIENCE_SECONDS} s") from None

    def refusal(self, reason: str) -> UsageError:
        """Returns the error for a version that can't be confined."""
        return UsageError(
            f"This {self.title} ({self.path}) can't be confined, so it was not started: {reason}. "
            f"Version {self.tested} is known to work."
        )


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    """Returns the line in which a program that failed says why."""
    lines = done.stderr.strip().splitlines()
    errors = [line for line in lines if line.lower().startswith("error")]
    return shorten(on_one_line(next(iter(errors or lines[-1:]), f"exit code {done.returncode}")), 300)
