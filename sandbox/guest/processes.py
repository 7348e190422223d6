"""Starting, reaping and killing processes, as PID 1."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import signal
import threading
import time
from typing import Callable, Iterator, Mapping, Sequence

from .spawn import Spawner
from .streams import Workers

MARKER = "AGENT_BOX_CALL"  # inherited, so it tells whose a daemon is after its parent has gone
PIPE_BYTES = 1 << 20
F_SETPIPE_SZ = 1031
F_GETPIPE_SZ = 1032
_GATHER_SECONDS = 0.0003  # lets a flood fill the pipe, since many small reads would slow its writer down
_LATE_OUTPUT_SECONDS = 0.05  # `cmd > >(tee log)` prints just after its shell exits

Tap = Callable[[bytes], None]


class OomScore:
    """Makes the kernel take a command, and not the guest, when memory runs out.

    A child inherits the score. Setting it after the start would miss whatever the child had forked by then.
    """

    def __init__(self) -> None:
        self._fd, self._usual = -1, b"0"
        with contextlib.suppress(OSError):  # not every runtime has the file
            self._fd = os.open("/proc/self/oom_score_adj", os.O_RDWR)
            self._usual = os.read(self._fd, 16)

    @contextlib.contextmanager
    def raised(self) -> Iterator[None]:
        """Raises the score for the children that are started in the block."""
        self._set(b"1000")
        try:
            yield
        finally:
            self._set(self._usual)

    def _set(self, score: bytes) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(self._fd, score, 0)


class Process:
    """A child in a session of its own, and the pipes that carry its output."""

    def __init__(self, marker: str, elders: set[int], pipes: Mapping[int, Tap | None]) -> None:
        """`pipes` maps each pipe to a function that is also shown what comes through that one."""
        self.pid = 0  # until it is spawned, which comes later so that no write precedes the watch on its pipes
        self.marker = marker
        self.elders = elders  # the processes that were there before it
        self.exit_code: int | None = None
        self.timed_out = False
        self._pipes = dict(pipes)  # those that are still open
        self._roomy = all(not os.isatty(pipe) and fcntl.fcntl(pipe, F_GETPIPE_SZ) >= PIPE_BYTES for pipe in pipes)
        self._woken, self._wake = os.pipe()
        self._waking = threading.Lock()
        self._poll = select.epoll()  # unlike `poll`, it lists pipes in the order in which they got data
        for fd in (*pipes, self._woken):
            self._poll.register(fd, select.EPOLLIN)

    def output(self, timeout: float | None, tick: float | None = None) -> Iterator[bytes]:
        """Yields output until the process exits, times out or is woken; empty after `tick` seconds of silence."""
        deadline = time.monotonic() + (timeout or float("inf"))
        total = 0
        while True:
            left = deadline - time.monotonic()
            if left <= 0:
                self.timed_out = True
                return
            ready = dict(self._poll.poll(min(left, tick or 3600)))
            if self._woken in ready:
                return
            data = b"".join(map(self._read, ready))
            yield data
            total += len(data)
            if total > PIPE_BYTES and 0 < len(data) < PIPE_BYTES // 4 and self._roomy:
                time.sleep(_GATHER_SECONDS)

    def last_output(self) -> Iterator[bytes]:
        """Yields what is left in the pipes, without waiting for whoever else still holds them."""
        self._poll.unregister(self._woken)
        deadline = time.monotonic() + _LATE_OUTPUT_SECONDS
        left = _LATE_OUTPUT_SECONDS
        while self._pipes and left > 0:
            for pipe, _ in self._poll.poll(left):
                yield self._read(pipe)
            left = deadline - time.monotonic()

    def wake(self) -> None:
        """Ends `output`, from another thread."""
        with self._waking:
            if self._wake >= 0:
                os.write(self._wake, b"!")

    def close(self) -> None:
        """Releases the pipes. What a daemon still writes to them is discarded."""
        with self._waking:
            os.close(self._wake)
            self._wake = -1
        self._poll.close()
        os.close(self._woken)
        for pipe in self._pipes:
            # Closing the pipe would kill a daemon that the command left behind, at its next line of output.
            # The thread is its own, since daemons must not use up the workers.
            try:
                threading.Thread(target=_discard, args=(pipe,), daemon=True).start()
            except RuntimeError:
                os.close(pipe)

    def _read(self, pipe: int) -> bytes:
        data = _read_some(pipe)
        tap = self._pipes[pipe]
        if not data:
            self._poll.unregister(pipe)
            del self._pipes[pipe]
            os.close(pipe)
        elif tap:
            tap(data)
        return data


def _pipe(sources: contextlib.ExitStack, sinks: contextlib.ExitStack) -> tuple[int, int]:
    """Makes a pipe, whose two ends are closed by the two stacks."""
    source, sink = os.pipe()
    sources.callback(os.close, source)
    sinks.callback(os.close, sink)
    with contextlib.suppress(OSError):  # a larger pipe is only faster
        fcntl.fcntl(sink, F_SETPIPE_SZ, PIPE_BYTES)
    return source, sink


def _read_some(pipe: int) -> bytes:
    try:
        return os.read(pipe, PIPE_BYTES)
    except OSError as error:
        if error.errno != errno.EIO:  # which is how a terminal ends
            raise
        return b""


def _discard(pipe: int) -> None:
    while _read_some(pipe):
        pass
    os.close(pipe)


class Processes:
    """Starts, reaps and kills the guest's children. SIGCHLD must be blocked in every thread before this is made."""

    def __init__(self, workers: Workers, score: OomScore) -> None:
        self._score = score
        self._spawner = Spawner()
        self._nothing = os.open(os.devnull, os.O_RDONLY)
        self._running: dict[int, Process] = {}
        self._sessions: set[int] = set()
        self._count = 0
        self._lock = threading.Lock()
        workers.run(self._reap)

    def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        fds: Mapping[int, int] | None = None,
        on_stdout: Tap | None = None,
        master: int | None = None,
    ) -> Process:
        """Starts a child. Its standard output and error share a pipe, unless `on_stdout` wants the first apart.

        `fds` gives descriptors of ours to stand in for the child's standard streams, by their numbers. If they
        are a terminal's, the output is read from its `master`.
        """
        elders = _pids()
        with contextlib.ExitStack() as sinks, contextlib.ExitStack() as undo:
            errors, errors_sink = _pipe(undo, sinks)
            output, output_sink = _pipe(undo, sinks) if on_stdout else (errors, errors_sink)
            streams = {0: self._nothing, 1: output_sink, 2: errors_sink, **(fds or {})}
            pipes = {errors: None, output: on_stdout}
            if master is not None:
                screen = os.dup(master)
                undo.callback(os.close, screen)
                pipes[screen] = None
            with self._lock, self._score.raised():
                self._count += 1
                process = Process(str(self._count), elders, pipes)
                undo.pop_all()  # the pipes are the process's now
                undo.callback(process.close)
                process.pid = self._spawner.spawn(argv, {**env, MARKER: process.marker}, streams)
                self._running[process.pid] = process
                self._sessions.add(process.pid)
            undo.pop_all()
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
