"""Standard output and error, made so that a closed, full or unread one can't crash a command or outlast a signal."""

import errno
import io
import os
import select
import sys
import threading
from typing import Any, TextIO

_LOOK_SECONDS = 0.1  # how often a waiting write looks whether a signal has come
_LAST_WAIT_SECONDS = 5

_hurried = False


class Outlet(io.RawIOBase):
    """Writes to a descriptor, and keeps the first failure in place of raising it: the work must go on to its end.

    A write waits for a slow reader until `hurry` is called. From then on, what the reader won't take waits in memory.
    """

    def __init__(self, descriptor: int) -> None:
        self.name = descriptor  # as `open` names a file that it was given by number
        self._descriptor = descriptor
        self._unwritten = bytearray()
        self._lock = threading.RLock()  # the debug log is written from threads
        self.failure: OSError | None = None

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._lock:
            rest = memoryview(data)
            while rest and not (_hurried or self.failure):
                rest = rest[self._send(rest, _LOOK_SECONDS) :]
            if rest and not self.failure:
                self._unwritten += rest
                self._drain(0)
        return len(data)

    def finish(self) -> None:
        """Gives the reader a last chance to take what has waited in memory."""
        with self._lock:
            self._drain(_LAST_WAIT_SECONDS)
            if self._unwritten and not self.failure:
                self.failure = OSError(errno.EAGAIN, "its reader has stopped reading")

    def _drain(self, seconds: float) -> None:
        # A pipe that has any room takes so much without blocking.
        while self._unwritten and (sent := self._send(self._unwritten[: select.PIPE_BUF], seconds)):
            del self._unwritten[:sent]

    def _send(self, data: bytearray | memoryview, seconds: float) -> int:
        """Writes some of the data if there is room within `seconds`, and returns how much. A signal cuts it short."""
        try:
            if select.select([], [self._descriptor], [], seconds)[1]:
                return os.write(self._descriptor, data)
        except BlockingIOError:  # whoever shares the descriptor has made it non-blocking, and took the room
            pass
        except OSError as error:
            self.failure = error
        return 0


class Stdio:
    """Takes over the process's standard streams."""

    def __init__(self) -> None:
        _occupy_closed_descriptors()
        self._out = Outlet(1)
        self._err = Outlet(2)
        sys.stdin = sys.stdin or open(0, closefd=False)  # noqa: SIM115
        sys.stdout = _as_text(self._out, sys.stdout, "replace")
        sys.stderr = _as_text(self._err, sys.stderr, "backslashreplace")

    def finish_output(self) -> OSError | None:
        """Writes the rest of standard output, and returns the reason if any of it was lost."""
        sys.stdout.flush()
        self._out.finish()
        return self._out.failure

    def finish_errors(self) -> None:
        """Writes the rest of standard error. Its loss is no failure, and could be told to nobody."""
        sys.stderr.flush()
        self._err.finish()


def hurry() -> None:
    """Ends all waiting for readers, for a process that was told to stop. A signal's handler may call it."""
    global _hurried
    _hurried = True


def _occupy_closed_descriptors() -> None:
    """Puts a file that can't be written in each closed standard descriptor, or a session's log might land there."""
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _as_text(outlet: Outlet, former: TextIO | None, errors: str) -> TextIO:
    return io.TextIOWrapper(outlet, former.encoding if former else "utf-8", errors, line_buffering=True)
