"""Runs one command to its end, and says what became of it."""

from __future__ import annotations

import contextlib
import os
import re
import time
from typing import Any, Callable, Mapping, Sequence

from .capture import Capture, create
from .processes import Processes
from .streams import Refused, Stream

_ARGUMENT_BYTES = 100_000  # Linux refuses a single argument of 128 KiB
_LIVE_SECONDS, _LIVE_BYTES = 0.1, 4096
_COUNTERS = {  # cgroup v2, then v1
    "out_of_memory": (rb"^oom_kill (\d+)", "memory.events", "memory/memory.oom_control"),
    "out_of_processes": (rb"^max (\d+)", "pids.events", "pids/pids.events"),
}


class Commands:
    def __init__(self, processes: Processes, bash: str) -> None:
        self._processes, self._bash = processes, bash
        self.env = dict(os.environ)
        self._counters = {
            name: (re.compile(pattern, re.MULTILINE), os.open(path, os.O_RDONLY))
            for name, (pattern, *files) in _COUNTERS.items()
            for path in (f"/sys/fs/cgroup/{file}" for file in files)
            if os.access(path, os.R_OK)
        }

    def run(
        self,
        stream: Stream,
        command: str,
        timeout: float | None,
        capture: dict[str, Any],
        env: Mapping[str, str],
        live: bool,
    ) -> dict[str, Any]:
        """With `live`, the end of the output so far is sent now and then."""
        if "\0" in command:
            raise Refused("A command can't hold a NUL character; write it as \\0 for printf.")
        output = Capture(**capture)
        shown, due = b"", time.monotonic() + _LIVE_SECONDS

        def take(data: bytes) -> bool:
            nonlocal shown, due
            output.add(data)
            if live and time.monotonic() >= due and output.tail != shown:
                shown, due = output.tail, time.monotonic() + _LIVE_SECONDS
                stream.offer(shown[-_LIVE_BYTES:])
            return not output.stopped

        with contextlib.ExitStack() as cleanup:
            argv = [self._bash, "-c", command, "bash"]
            if len(os.fsencode(command)) > _ARGUMENT_BYTES:
                script = capture["path"] + ".sh"
                with create(script) as file:
                    file.write(os.fsencode(command))
                cleanup.callback(_remove, script)
                argv = [self._bash, script]
            outcome = self.supervise(stream, argv, timeout, take, env, _LIVE_SECONDS if live else None)
        return {**outcome, "output": output.finish()}

    def supervise(
        self,
        stream: Stream,
        argv: Sequence[str],
        timeout: float | None,
        take: Callable[[bytes], bool],
        env: Mapping[str, str] | None = None,
        tick: float | None = None,
    ) -> dict[str, Any]:
        """Gives the output to `take`, which stops the command by returning False."""
        before = self._count()
        try:
            process = self._processes.start(argv, {**self.env, **(env or {})})
        except BlockingIOError:
            self._processes.kill_strays()
            raise Refused(
                "The sandbox was at its cap on processes, so the command did not start. "
                "The processes that earlier commands left behind have been killed; try again."
            ) from None
        stream.on_cancel(process.wake)
        wanted = False
        try:
            wanted = all(take(data) for data in process.output(timeout, tick))
        finally:
            stream.on_cancel(None)
            exit_code = process.exit_code
            if exit_code is None or not wanted:
                self._processes.kill(process)
            for data in process.last_output():
                take(data)
            process.close()
        after = self._count()
        hit = {name: after[name] > before[name] for name in after}
        return {"exit_code": exit_code, "timed_out": process.timed_out and exit_code is None, **hit}

    def _count(self) -> dict[str, int]:
        found = {name: pattern.search(os.pread(fd, 512, 0)) for name, (pattern, fd) in self._counters.items()}
        return {name: int(match[1]) if match else 0 for name, match in found.items()}


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # the command may have moved it
        os.unlink(path)
