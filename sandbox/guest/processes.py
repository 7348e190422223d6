"""Starting, reaping and killing processes, as PID 1."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import threading
import time
from typing import Callable, Iterator, Mapping, Sequence

from .streams import Workers

MARKER = "AGENT_BOX_CALL"  # inherited, so it tells whose a daemon is after its parent has gone
_PIPE_BYTES = 1 << 20
_F_SETPIPE_SZ = 1031
_F_GETPIPE_SZ = 1032
_GATHER_SECONDS = 0.0003  # lets a flood fill the pipe, since many small reads would slow its writer down
_LATE_OUTPUT_SECONDS = 0.05  # `cmd > >(tee log)` prints just after its shell exits


class OomScore:
    """Out of memory, the kernel must take a command and not the guest.

    A child inherits the score. Setting it after the start would miss whatever the child had forked by then.
    """

    def __init__(self) -> None:
        self._fd, self._usual = -1, b"0"
        with contextlib.suppress(OSError):  # not every runtime has the file
            self._fd = os.open("/proc/self/oom_score_adj", os.O_RDWR)
            self._usual = os.read(self._fd, 16)

    @contextlib.contextmanager
    def raised(self) -> Iterator[None]:
        self._set(b"1000")
        try:
            yield
        finally:
            self._set(self._usual)

    def _set(self, score: bytes) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(self._fd, score, 0)


class Process:
    """A child in a session of its own, with standard output and error in one pipe."""

    def __init__(self, pid: int, marker: str, elders: set[int], output: int) -> None:
        self.pid, self.marker = pid, marker
        self.elders = elders  # the processes that were there before it
        self.exit_code: int | None = None
        self.timed_out = False
        self._output = output
        self._open = True
        self._roomy = fcntl.fcntl(output, _F_GETPIPE_SZ) >= _PIPE_BYTES
        self._woken, self._wake = os.pipe()
        self._waking = threading.Lock()

    def output(self, timeout: float | None, tick: float | None = None) -> Iterator[bytes]:
        """Output until the process exits, times out or is woken; empty after `tick` seconds of silence."""
        deadline, total = time.monotonic() + (timeout or float("inf")), 0
        poll = select.poll()
        poll.register(self._output, select.POLLIN)
        poll.register(self._woken, select.POLLIN)
        while True:
            left = deadline - time.monotonic()
            if left <= 0:
                self.timed_out = True
                return
            ready = dict(poll.poll(min(left, tick or 3600) * 1000))
            if self._woken in ready:
                return
            data = self._read() if ready else b""
            if not self._open and ready:
                poll.unregister(self._output)
            yield data
            total += len(data)
            if total > _PIPE_BYTES and 0 < len(data) < _PIPE_BYTES // 4 and self._roomy:
                time.sleep(_GATHER_SECONDS)

    def last_output(self) -> Iterator[bytes]:
        """What is left in the pipe, without waiting for whoever else still holds it."""
        deadline = time.monotonic() + _LATE_OUTPUT_SECONDS
        poll = select.poll()
        poll.register(self._output, select.POLLIN)
        left = _LATE_OUTPUT_SECONDS
        while self._open and left > 0 and poll.poll(left * 1000):
            yield self._read()
            left = deadline - time.monotonic()

    def wake(self) -> None:
        with self._waking:
            if self._wake >= 0:
                os.write(self._wake, b"!")

    def close(self) -> None:
        with self._waking:
            os.close(self._wake)
            self._wake = -1
        os.close(self._woken)
        if self._open:
            # Closing the pipe would kill a daemon that the command left behind, at its next line of output.
            # The thread is its own, since daemons must not use up the workers.
            with contextlib.suppress(RuntimeError):
                return threading.Thread(target=self._discard, daemon=True).start()
        os.close(self._output)

    def _discard(self) -> None:
        while self._read():
            pass
        os.close(self._output)

    def _read(self) -> bytes:
        data = os.read(self._output, _PIPE_BYTES)
        self._open = bool(data)
        return data


class Processes:
    """SIGCHLD must be blocked in every thread before this is made."""

    def __init__(self, workers: Workers, score: OomScore) -> None:
        self._score = score
        self._running: dict[int, Process] = {}
        self._sessions: set[int] = set()
        self._count = 0
        self._lock = threading.Lock()
        workers.run(self._reap)

    def start(self, argv: Sequence[str], env: Mapping[str, str], fds: Mapping[int, int] | None = None) -> Process:
        """`fds` gives descriptors of ours to stand in for the child's standard streams, by their numbers."""
        elders = _pids()
        output, sink = os.pipe()
        with contextlib.suppress(OSError):  # a larger pipe is only faster
            fcntl.fcntl(sink, _F_SETPIPE_SZ, _PIPE_BYTES)
        actions: list[tuple[object, ...]] = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, sink, 1),
            (os.POSIX_SPAWN_DUP2, sink, 2),
            *((os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in (fds or {}).items()),
        ]
        try:
            with self._lock, self._score.raised():
                self._count += 1
                marker = str(self._count)
                pid = os.posix_spawn(
                    argv[0],
                    list(argv),
                    {**env, MARKER: marker},
                    file_actions=actions,
                    setsid=True,
                    setsigmask=(),
                    setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
                )
                process = self._running[pid] = Process(pid, marker, elders, output)
                self._sessions.add(pid)
        except BaseException:
            os.close(output)
            raise
        finally:
            os.close(sink)
        return process

    def kill(self, process: Process) -> None:
        """Kills all that `process` started, however it detached, and waits until it is gone."""
        _kill_families(lambda pid, session: self._owns(process, pid, session))

    def kill_marked(self, process: Process) -> None:
        """Kills only what is surely its own: while it ran, other commands may have started daemons."""
        _kill_families(lambda pid, session: session == process.pid or _marker(pid) == process.marker)

    def kill_strays(self) -> bool:
        """Kills what finished commands left behind, and says whether there was any."""
        return _kill_families(lambda _, session: session not in self._running)

    def _owns(self, process: Process, pid: int, session: int) -> bool:
        if session == process.pid:
            return True
        marker = _marker(pid)  # before the sessions, whose numbers come round again
        return marker == process.marker if marker else session not in self._sessions and pid not in process.elders

    def _reap(self) -> None:
        while True:
            signal.sigwait({signal.SIGCHLD})
            with self._lock, contextlib.suppress(ChildProcessError):
                for pid, status in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
                    process = self._running.pop(pid, None)
                    if process:
                        signalled = os.WIFSIGNALED(status)
                        process.exit_code = 128 + os.WTERMSIG(status) if signalled else os.WEXITSTATUS(status)
                        process.wake()


def _kill_families(chosen: Callable[[int, int], bool]) -> bool:
    """Kills each of our children that is `chosen` by its pid and session, with its descendants."""
    deadline, found = time.monotonic() + 5, False
    while time.monotonic() < deadline:
        family = _families(chosen)
        if not family:
            break
        found = True
        for pid in family:
            with contextlib.suppress(OSError):
                os.killpg(os.getpgid(pid), signal.SIGKILL)  # a group at a stroke, which a fork bomb can't outrun
        time.sleep(0.005)
    return found


def _families(chosen: Callable[[int, int], bool]) -> list[int]:
    children: dict[int, list[int]] = {}
    family = []
    for pid in _pids():
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                _, parent, _, session = stat.read().rpartition(b")")[2].split()[:4]
        except (OSError, ValueError):
            continue
        children.setdefault(int(parent), []).append(pid)
        if int(parent) == 1 and chosen(pid, int(session)):
            family.append(pid)
    for pid in family:
        family.extend(children.get(pid, ()))
    return family


def _pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def _marker(pid: int) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", errors="replace") as environ:
        for variable in environ.read().split("\0"):
            if variable.startswith(MARKER + "="):
                return variable[len(MARKER) + 1 :]
    return ""
