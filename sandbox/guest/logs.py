"""The files that take the output of jobs and services: writing one, waiting on it, and reading what is new."""

from __future__ import annotations

import os
from typing import Any

from .capture import Capture
from .commands import Commands
from .programs import own_program
from .reading import open_regular
from .streams import Refused, Stream


def record(stream: Stream, path: str, cap: int) -> None:
    """Writes the stream's data to a new file, up to `cap` bytes."""
    file = Capture(path, 1, cap, eager=True)
    try:
        for data in stream:
            file.add(data)
    finally:
        file.finish()


def await_text(commands: Commands, stream: Stream, path: str, offset: int, pattern: str) -> None:
    """Returns once the text after `offset` matches a regular expression."""
    open_regular(path).close()
    errors = bytearray()

    def take(data: bytes) -> bool:
        errors.extend(data)
        return True

    with own_program("awaiting", []) as (argv, code):
        outcome = commands.supervise(stream, [*argv, path, str(offset), pattern], None, take, fds={0: code})
    stream.check()
    if outcome["exit_code"] != 0:  # as for a pattern that only the host's newer Python understands
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refused(last_line or "the program that watched the output was killed")


def read_since(_: Stream, path: str, offset: int, keep: int) -> dict[str, Any]:
    """Returns the two ends of what a file has after `offset`."""
    with open_regular(path) as file:
        size = max(os.fstat(file.fileno()).st_size - offset, 0)
        file.seek(offset)
        head = file.read(min(size, keep))
        file.seek(offset + max(size - keep, 0))
        tail = file.read(keep) if size > keep else b""
    ends = {"head": head.decode("latin-1"), "tail": tail.decode("latin-1")}
    return {**ends, "size": size, "lines": None, "saved": False, "stopped": ""}
