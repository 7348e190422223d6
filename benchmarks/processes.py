"""Starts and times the programs under measure."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

PATIENCE = 300  # seconds after which a program counts as hung

Command = Sequence[str | Path]

# A child's peak memory starts at its parent's, so the parent has to be a small one.
_WEIGH = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    file.write(str(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)))
sys.exit(os.waitstatus_to_exitcode(status))
"""


class BenchmarkError(Exception):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise BenchmarkError(complaint)


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError:
        raise BenchmarkError(f"The benchmarks need {command[0]}; install it.") from None
    require(not done.returncode, f"`{shlex.join(map(str, command))}` failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout.strip()


@dataclass
class Process:
    child: subprocess.Popen[bytes]
    output: IO[bytes]
    began: float

    def signal(self, number: int) -> None:
        """To its whole group, as a terminal does."""
        if self.child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.child.pid, number)

    def finish(self, expected: int = 0) -> float:
        """Waits, and returns the time at which it ended."""
        code = self.child.wait()  # with a timeout, this would poll, and add up to 50 ms
        ended = time.perf_counter()
        if code != expected:
            self.output.seek(0)
            words = self.output.read()[-2000:].decode(errors="replace")
            raise BenchmarkError(f"The program exited with {code}, not {expected}:\n{words}")
        return ended


@contextmanager
def started(command: Command, env: Mapping[str, str] | None = None, stdin: Path | None = None) -> Iterator[Process]:
    with tempfile.TemporaryFile() as output, open(stdin or os.devnull, "rb") as source:
        began = time.perf_counter()
        child = subprocess.Popen(command, env=env, stdin=source, stdout=output, stderr=output, start_new_session=True)
        process = Process(child, output, began)
        watchdog = threading.Timer(PATIENCE, process.signal, [signal.SIGKILL])
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.signal(signal.SIGKILL)
            child.wait()


def seconds(command: Command, env: Mapping[str, str] | None = None, stdin: Path | None = None) -> float:
    with started(command, env, stdin) as process:
        return process.finish() - process.began


def weighed(command: Command, report: Path) -> Command:
    """The same command, which leaves in `report` the peak resident bytes of its largest process."""
    return [sys.executable, "-I", "-S", "-c", _WEIGH, report, *command]
