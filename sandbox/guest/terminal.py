"""A terminal for a command, and the input that the host sends to it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import termios
from typing import Sequence

from . import frames
from .streams import Cancelled, Stream

_LOCAL_MODES = 3  # in the list that termios gives
# A session's leader gets its controlling terminal by opening one, which inheriting it does not do.
_TAKE_OVER = 'exec "$@" <>"$0" >&0 2>&0'


class Terminal:
    """A pseudo-terminal. `master` is ours, and `slave` the command's."""

    def __init__(self, size: Sequence[int], echo: bool) -> None:
        self.master, self.slave = os.openpty()
        _resize(self.master, *size)
        if not echo:
            modes = termios.tcgetattr(self.slave)
            modes[_LOCAL_MODES] &= ~termios.ECHO
            termios.tcsetattr(self.slave, termios.TCSANOW, modes)

    def command(self, bash: str, argv: Sequence[str]) -> list[str]:
        """Returns the command that runs `argv` with this as its controlling terminal."""
        return [bash, "-c", _TAKE_OVER, os.ttyname(self.slave), *argv]

    def close(self) -> None:
        """Closes our copies of both ends."""
        os.close(self.master)
        os.close(self.slave)


def feed(stream: Stream, descriptor: int) -> None:
    """Writes the host's input to a terminal or a pipe until the host ends it, then closes the descriptor."""
    with contextlib.suppress(Cancelled, OSError), open(descriptor, "wb") as sink:
        for message in stream:
            if message[:1] == frames.RESIZE:
                _resize(descriptor, *frames.SIZE.unpack(message[1:]))
            else:
                sink.write(message[1:])
                sink.flush()


def _resize(terminal: int, rows: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
