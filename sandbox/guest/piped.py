"""A long-lived process whose standard input and output are a stream from the host."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import signal
import threading
import time
from typing import Any, Mapping, Sequence

from . import frames
from .capture import Capture
from .processes import Process, Processes
from .streams import Cancelled, Stream, Workers

_TAIL_BYTES = 1500
_LAST_WORDS_SECONDS = 1
_SECONDS_AFTER_END = 1
_SECONDS_AFTER_SIGTERM = 2
_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::-([^{}]*))?\})", re.ASCII)


class Piped:
    """Runs a long-lived process, such as an MCP server."""

    def __init__(self, processes: Processes, workers: Workers, bash: str, env: Mapping[str, str]) -> None:
        self._processes = processes
        self._workers = workers
        self._bash = bash
        self._env = env

    def run(
        self,
        stream: Stream,
        argv: Sequence[str],
        secrets: Mapping[str, str],
        env: Mapping[str, str],
        cwd: str,
        log: str,
        cap: int,
    ) -> dict[str, Any]:
        """Runs it to its end. It answers even when cancelled, since its last errors may say why.

        Variables in `argv`, `env` and `cwd` are filled in from those that commands have.
        """
        usual = {**self._env, **secrets}
        own = {name: _filled(value, usual) for name, value in env.items()}
        words = [_filled(word, {"PWD": "/workspace", **usual}) for word in (cwd or ".", *argv)]
        errors = _Errors(log, cap)
        with contextlib.ExitStack() as ending:
            ending.callback(stream.deliver, frames.END, b"")  # frees the thread that feeds it
            with contextlib.ExitStack() as childs_ends:
                stdin, feed = os.pipe()
                childs_ends.callback(os.close, stdin)
                self._workers.run(lambda: _feed(stream, feed))
                drain, stderr = os.pipe()
                childs_ends.callback(os.close, stderr)
                self._workers.run(lambda: errors.drain(drain))
                # The shell looks the program up on the PATH that commands have.
                command = [self._bash, "-c", 'cd -- "$1" && shift && exec -- "$@"', "bash", *words]
                process = self._processes.start(command, {**usual, **own}, {0: stdin, 2: stderr})
            ending.callback(process.close)
            ending.callback(self._processes.kill_marked, process)
            ending.callback(_ask_to_end, process)
            stream.on_cancel(process.wake)
            with contextlib.suppress(Cancelled):
                for data in itertools.chain(process.output(None), process.last_output()):
                    stream.send(data)
            exit_code = process.exit_code
        errors.ended.wait(_LAST_WORDS_SECONDS)
        return {"exit_code": exit_code, "errors": errors.tail.decode(errors="replace")}


def _filled(text: str, values: Mapping[str, str]) -> str:
    """Fills in `$NAME`, `${NAME}` and `${NAME:-default}`. One with neither a value nor a default stays."""

    def fill(found: re.Match[str]) -> str:
        bare, braced, default = found.groups()
        if default is not None:
            return values.get(braced) or default
        return values.get(bare or braced, found[0]) if bare or braced else "$"

    return _VARIABLE.sub(fill, text)


def _ask_to_end(process: Process) -> None:
    """Gives a process time to end by itself: first since its input has ended, and then after SIGTERM."""
    if not _exits_within(process, _SECONDS_AFTER_END):
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGTERM)
        _exits_within(process, _SECONDS_AFTER_SIGTERM)


def _exits_within(process: Process, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while process.exit_code is None and time.monotonic() < deadline:
        time.sleep(0.01)
    return process.exit_code is not None


class _Errors:
    """A process's standard error. It is read even past the cap, so that the process never waits."""

    def __init__(self, path: str, cap: int) -> None:
        self._file = Capture(path, 1, cap, eager=True)
        self.tail = b""
        self.ended = threading.Event()

    def drain(self, pipe: int) -> None:
        """Reads the pipe to its end."""
        for data in iter(lambda: os.read(pipe, 1 << 16), b""):
            self._file.add(data)
            self.tail = (self.tail + data)[-_TAIL_BYTES:]
        os.close(pipe)
        self._file.finish()
        self.ended.set()


def _feed(stream: Stream, pipe: int) -> None:
    with contextlib.suppress(Cancelled, OSError), open(pipe, "wb") as sink:
        for data in stream:
            sink.write(data)
            sink.flush()
