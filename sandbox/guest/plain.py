"""Commands and files as a program wants them: streams apart, whole bytes, and errors by number."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import stat
import threading
from typing import Any, BinaryIO, Iterator, Mapping, Sequence

from . import saving
from .commands import Commands
from .frames import PIECE_BYTES
from .processes import F_SETPIPE_SZ, PIPE_BYTES
from .streams import Stream

_SCRATCH = "/outputs"  # on disk, where a large input doesn't count as memory
_IN_FOLDER = 'cd -- "$1" && shift && exec -- "$@"'  # posix_spawn can't change the folder
_TICK_SECONDS = 0.005  # how often standard error is emptied while standard output is silent


def execute(
    commands: Commands,
    stream: Stream,
    command: str | Sequence[str],
    has_input: bool,
    cwd: str,
    env: Mapping[str, str],
    timeout: float | None,
    limit: int,
) -> dict[str, Any]:
    """Runs a command on the stream's data, and sends back the end of its output, then of its errors."""
    cwd = os.path.abspath(cwd)
    os.stat(cwd + "/.")
    if isinstance(command, str):
        argv = [commands.bash, "-c", command, "bash"]
    else:
        argv = list(command)
        _require_program(argv[0], cwd, os.get_exec_path({**commands.env, **env}))
    if cwd != os.getcwd() or not isinstance(command, str):
        argv = [commands.bash, "-c", _IN_FOLDER, "bash", cwd, *argv]
    out = _Tail(limit)
    err = _Tail(limit)
    with contextlib.ExitStack() as cleanup:
        errors = cleanup.enter_context(contextlib.closing(_Pipe()))
        fds = {2: errors.sink}
        if has_input:
            fds[0] = cleanup.enter_context(_spooled(stream)).fileno()

        def take(data: bytes) -> bool:
            out.add(data)
            err.add(errors.waiting())
            return True

        outcome = commands.supervise(stream, argv, timeout, take, env, _TICK_SECONDS, fds=fds)
        take(b"")
    stream.send(out.kept())
    stream.send(err.kept())
    return {**outcome, "stdout_bytes": min(out.size, limit), "truncated": max(out.size, err.size) > limit}


def load(stream: Stream, path: str, limit: int) -> None:
    """Sends a file of at most `limit` bytes."""
    with _open_regular(path, os.O_RDONLY, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        sent = 0
        for data in iter(lambda: file.read(PIECE_BYTES), b""):
            sent += len(data)
            if max(size, sent) > limit:
                raise _error(errno.EFBIG)
            stream.send(data)


def save(stream: Stream, path: str) -> None:
    """Writes the stream's data to a file, whole or not at all."""
    with contextlib.suppress(FileExistsError):  # a file in the way, which opening names better
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        _open_regular(path, os.O_WRONLY, "wb").close()
    saving.save(path, stream)


class _Tail:
    """The last `limit` bytes of an output."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._data = bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        """Takes the next bytes."""
        self.size += len(data)
        self._data += data
        del self._data[: -self._limit]

    def kept(self) -> bytes:
        """Returns what is held."""
        return bytes(self._data)


class _Pipe:
    """A pipe that is read without blocking."""

    def __init__(self) -> None:
        self._source, self.sink = os.pipe()
        os.set_blocking(self._source, False)
        with contextlib.suppress(OSError):  # a larger pipe is only faster
            fcntl.fcntl(self.sink, F_SETPIPE_SZ, PIPE_BYTES)

    def waiting(self) -> bytes:
        """Returns what can be read now."""
        try:
            return os.read(self._source, PIPE_BYTES)
        except BlockingIOError:
            return b""

    def close(self) -> None:
        """Closes the pipe, or drains it while a daemon holds it."""
        os.close(self.sink)
        with contextlib.suppress(BlockingIOError):
            if not os.read(self._source, 1):
                return os.close(self._source)
        try:  # a daemon still holds it, and would die at its next line
            threading.Thread(target=self._discard, daemon=True).start()
        except RuntimeError:
            os.close(self._source)

    def _discard(self) -> None:
        os.set_blocking(self._source, True)
        while self.waiting():
            pass
        os.close(self._source)


@contextlib.contextmanager
def _spooled(stream: Stream) -> Iterator[BinaryIO]:
    """Yields the stream's data as a file with no name. Importing `tempfile` would take longer than most commands."""
    path = f"{_SCRATCH}/.input-{os.urandom(8).hex()}"
    with open(path, "x+b") as file:
        os.unlink(path)
        file.writelines(stream)
        file.seek(0)
        yield file


def _require_program(name: str, cwd: str, folders: Sequence[str]) -> None:
    places = [os.path.join(cwd, folder, name) for folder in ([""] if "/" in name else folders)]
    if not any(os.path.isfile(place) and os.access(place, os.X_OK) for place in places):
        raise _error(errno.EACCES if name and any(map(os.path.exists, places)) else errno.ENOENT, name)


def _open_regular(path: str, flags: int, mode: str) -> Any:
    if os.path.realpath(path).startswith(f"/proc/{os.getpid()}/"):  # the guest's own
        raise _error(errno.EACCES)
    fd = os.open(path, flags | os.O_NONBLOCK)
    kind = os.fstat(fd).st_mode
    if not stat.S_ISREG(kind):
        os.close(fd)
        raise _error(errno.EISDIR if stat.S_ISDIR(kind) else errno.EINVAL)
    return open(fd, mode)


def _error(number: int, name: str | None = None) -> OSError:
    return OSError(number, os.strerror(number), name)
