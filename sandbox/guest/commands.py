"""Runs one command to its end, and says what became of it."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
from typing import Any, Callable, Mapping, Sequence

from . import frames
from .capture import Capture, create
from .processes import Process, Processes, Tap
from .streams import Refused, Stream, Workers
from .terminal import Terminal, feed

_ARGUMENT_BYTES = 100_000  # Linux refuses a single argument of 128 KiB
_LIVE_SECONDS, _LIVE_BYTES = 0.1, 4096
_COUNTERS = {  # cgroup v2, then v1
    "out_of_memory": (rb"^oom_kill (\d+)", "memory.events", "memory/memory.oom_control"),
    "out_of_processes": (rb"^max (\d+)", "pids.events", "pids/pids.events"),
}
_JOBS_TERMINAL = (1000, 200)  # rows and columns: so many that no program pages or wraps
_CROWDED = 0.9  # of the cap on processes: past this, a shell would start but could hardly run anything


class Commands:
    """Runs commands, and reports the caps that they hit."""

    def __init__(self, processes: Processes, workers: Workers, bash: str) -> None:
        self._processes = processes
        self._workers = workers
        self.bash = bash
        self.env = dict(os.environ)
        self._counters = {
            name: (re.compile(pattern, re.MULTILINE), os.open(path, os.O_RDONLY))
            for name, (pattern, *files) in _COUNTERS.items()
            for path in (f"/sys/fs/cgroup/{file}" for file in files)
            if os.access(path, os.R_OK)
        }
        self._process_counts = [
            os.open(path, os.O_RDONLY)
            for folder in ("/sys/fs/cgroup", "/sys/fs/cgroup/pids")
            for path in (f"{folder}/pids.current", f"{folder}/pids.max")
            if os.access(path, os.R_OK)
        ]

    def run(
        self,
        stream: Stream,
        command: str,
        timeout: float | None,
        capture: dict[str, Any],
        env: Mapping[str, str],
        live: str,
        stdout: dict[str, Any] | None = None,
        tty: bool = False,
    ) -> dict[str, Any]:
        """Runs a line of bash. With `stdout`, that stream is also captured by itself.

        With `live` as "all", the output is sent as it comes; as "tail", its end is sent now and then. With `tty` it has
        a terminal, which takes the stream's data as input and does not echo it.
        """
        if "\0" in command:
            raise Refused("A command can't hold a NUL character; write it as \\0 for printf.")
        output = Capture(**capture)
        shown = b""
        due = time.monotonic() + _LIVE_SECONDS

        def take(data: bytes) -> bool:
            nonlocal shown, due
            output.add(data)
            if live == "all":
                stream.send(data)
            elif live and time.monotonic() >= due and output.tail != shown:
                shown = output.tail
                due = time.monotonic() + _LIVE_SECONDS
                stream.offer(shown[-_LIVE_BYTES:])
            return not output.stopped

        announce = stream.end if capture.get("eager") else None  # tells the host that a job has started
        with contextlib.ExitStack() as cleanup:
            argv = [self.bash, "-c", command, "bash"]
            if len(os.fsencode(command)) > _ARGUMENT_BYTES:
                script = capture["path"] + ".sh"
                with create(script) as file:
                    file.write(os.fsencode(command))
                cleanup.callback(_remove, script)
                argv = [self.bash, script]
            on_stdout = None
            if stdout:
                apart = Capture(**stdout)
                cleanup.callback(apart.finish)
                on_stdout = apart.add
            tick = _LIVE_SECONDS if live else None
            terminal = cleanup.enter_context(contextlib.closing(Terminal(_JOBS_TERMINAL, echo=False))) if tty else None
            outcome = self.supervise(
                stream, argv, timeout, take, env, tick, announce, on_stdout=on_stdout, terminal=terminal
            )
        return {**outcome, "output": output.finish()}

    def supervise(
        self,
        stream: Stream,
        argv: Sequence[str],
        timeout: float | None,
        take: Callable[[bytes], bool],
        env: Mapping[str, str] | None = None,
        tick: float | None = None,
        started: Callable[[], None] | None = None,
        fds: Mapping[int, int] | None = None,
        on_stdout: Tap | None = None,
        terminal: Terminal | None = None,
    ) -> dict[str, Any]:
        """Runs a program to its end. Its output goes to `take`, which stops it by returning False."""
        stream.check()
        before = self._count()
        master = None
        if terminal:
            argv = terminal.command(self.bash, argv)
            fds = dict.fromkeys(range(3), terminal.slave)
            master = terminal.master
        start = functools.partial(self._processes.start, argv, {**self.env, **(env or {})}, fds, on_stdout, master)
        process, killed_strays = self._start(start)
        stream.on_cancel(process.wake)
        if started:
            started()
        wanted = False
        try:
            if terminal:
                self._workers.run(functools.partial(feed, stream, os.dup(terminal.master)))
            wanted = all(take(data) for data in process.output(timeout, tick))
        finally:
            stream.on_cancel(None)
            if terminal:
                stream.deliver(frames.END, b"")  # frees the thread that feeds it
            exit_code = process.exit_code
            if exit_code is None or not wanted:
                self._processes.kill(process)
            with contextlib.closing(process):
                for data in process.last_output():
                    take(data)
        after = self._count()
        hit = {name: after[name] > before[name] for name in after}
        timed_out = process.timed_out and exit_code is None
        ending = {"exit_code": exit_code, "timed_out": timed_out, "killed_strays": killed_strays}
        return {**ending, "had_company": bool(process.elders - {os.getpid()}), **hit}

    def _start(self, start: Callable[[], Process]) -> tuple[Process, bool]:
        """Starts a program, and says whether what earlier ones left behind, such as a fork bomb, was killed first."""
        if not self._crowded():
            with contextlib.suppress(BlockingIOError):
                return start(), False
        killed = self._processes.kill_strays()
        try:
            return start(), killed
        except BlockingIOError:
            raise Refused("Running commands fill the sandbox's cap on processes, so this one did not start.") from None

    def _crowded(self) -> bool:
        counts = [os.pread(fd, 32, 0).strip() for fd in self._process_counts]
        return len(counts) == 2 and counts[1].isdigit() and int(counts[0]) > _CROWDED * int(counts[1])

    def _count(self) -> dict[str, int]:
        found = {name: pattern.search(os.pread(fd, 512, 0)) for name, (pattern, fd) in self._counters.items()}
        return {name: int(match[1]) if match else 0 for name, match in found.items()}


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # the command may have moved it
        os.unlink(path)
