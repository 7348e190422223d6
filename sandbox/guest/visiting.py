"""What the user does in the sandbox: runs a shell, and copies files out."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import threading
from typing import Any, Mapping, Sequence

from . import frames
from .commands import Commands
from .reading import missing, open_regular
from .streams import Cancelled, Refused, Stream, Workers, printable
from .terminal import Terminal, feed

# The shell looks the program up on the PATH that commands have. A person wants a real editor.
_START = 'unset EDITOR GIT_EDITOR; exec -- "$@"'
_LAST_ERRORS_SECONDS = 0.2
_KERNELS = ("/proc/", "/sys/")  # whose files are not what they seem, and include the guest's own memory


def attach(
    commands: Commands,
    workers: Workers,
    stream: Stream,
    argv: Sequence[str],
    env: Mapping[str, str],
    size: Sequence[int] | None,
) -> dict[str, Any]:
    """Runs a program on the stream, in a terminal if there is a `size`."""
    command = [commands.bash, "-c", _START, "bash", *argv]

    def take(data: bytes) -> bool:
        _send(stream, frames.OUTPUT, data)
        return True

    if size:
        with contextlib.closing(Terminal(size, echo=True)) as terminal:
            return commands.supervise(stream, command, None, take, env, terminal=terminal)
    drained = threading.Event()
    with contextlib.ExitStack() as ending:
        ending.callback(stream.deliver, frames.END, b"")  # frees the thread that feeds it
        stdin, feeding = os.pipe()
        ending.callback(os.close, stdin)
        workers.run(lambda: feed(stream, feeding))
        errors, stderr = os.pipe()
        ending.callback(os.close, stderr)
        workers.run(lambda: _drain(stream, errors, drained))
        outcome = commands.supervise(stream, command, None, take, env, fds={0: stdin, 2: stderr})
    drained.wait(_LAST_ERRORS_SECONDS)
    return outcome


def copy_out(stream: Stream, path: str) -> None:
    """Sends a file, or a folder with all in it: for each an entry, and then its content."""
    top = os.path.realpath(os.path.expanduser(path))
    if not os.path.exists(top):
        raise missing(path)
    pending = [(top, "")]
    while pending:
        real, name = pending.pop()
        try:
            names = _send_entry(stream, real, name)
        except (OSError, Refused) as error:
            if not name:
                raise
            _announce(stream, name, "unread", getattr(error, "strerror", None) or "it changed meanwhile")
            continue
        pending += [(os.path.join(real, each), os.path.join(name, each)) for each in sorted(names, reverse=True)]


def _send_entry(stream: Stream, real: str, name: str) -> list[str]:
    """Sends one entry, and returns the names in it."""
    mode = os.lstat(real).st_mode
    if f"{real}/".startswith(_KERNELS) or not (stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
        _announce(stream, name, "special")
    elif os.path.basename(real) == ".git":
        _announce(stream, name, "git")
    elif stat.S_ISLNK(mode):
        _announce(stream, name, "link", os.readlink(real))
    elif stat.S_ISDIR(mode):
        names = os.listdir(real)
        _announce(stream, name, "folder")
        return names
    else:
        with open_regular(real) as file:
            _announce(stream, name, "executable" if mode & 0o100 else "file")
            for data in iter(lambda: file.read(frames.PIECE_BYTES), b""):
                _send(stream, frames.OUTPUT, data)
    return []


def _announce(stream: Stream, name: str, kind: str, detail: str = "") -> None:
    detail = detail if kind == "link" else printable(detail)
    _send(stream, frames.ENTRY, json.dumps([name, kind, detail]).encode())


def _drain(stream: Stream, pipe: int, drained: threading.Event) -> None:
    with contextlib.suppress(Cancelled), open(pipe, "rb", buffering=0) as errors:
        for data in iter(lambda: errors.read(frames.PIECE_BYTES), b""):
            _send(stream, frames.ERRORS, data)
    drained.set()


def _send(stream: Stream, kind: bytes, data: bytes) -> None:
    for start in range(0, len(data), frames.PIECE_BYTES):
        stream.send(kind + data[start : start + frames.PIECE_BYTES])
