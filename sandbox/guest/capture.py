"""Keeps an output's two ends in memory and, once it outgrows them, the whole of it in a file."""

from __future__ import annotations

import contextlib
import os
from typing import Any, BinaryIO

_COUNTED_BYTES = 32 << 20  # counting the lines of more would slow the command down


class Capture:
    """Collects one output, up to `cap` bytes."""

    def __init__(self, path: str, keep: int, cap: int, eager: bool = False) -> None:
        """With `eager`, the file is there from the start."""
        self._path = path
        self._keep = keep
        self._cap = cap
        self._file: BinaryIO | None = create(path) if eager else None
        self._head = b""
        self._size = 0
        self._lines = 0
        self.tail = b""
        self.stopped = ""  # why nothing more is taken: "cap", or the disk's error

    def add(self, data: bytes) -> None:
        """Takes the next bytes."""
        if self.stopped or not data:
            return
        if self._size + len(data) > self._cap:
            data = data[: self._cap - self._size]
            self.stopped = "cap"
        if self._file or self._size + len(data) > self._keep:
            self._spill(data)
        self._size += len(data)
        if self._size <= _COUNTED_BYTES:
            self._lines += data.count(b"\n")
        self._head += data[: self._keep - len(self._head)]
        self.tail = (self.tail + data[-self._keep :])[-self._keep :]

    def finish(self) -> dict[str, Any]:
        """Closes the file, and describes the output for the host."""
        if self._file:
            with contextlib.suppress(OSError):  # already reported, when the write failed
                self._file.close()
        whole = self._size <= self._keep
        unfinished_line = bool(self.tail) and not self.tail.endswith(b"\n")
        return {
            # Latin-1 carries any bytes through JSON.
            "head": self._head.decode("latin-1"),
            "tail": "" if whole else self.tail.decode("latin-1"),
            "size": self._size,
            "lines": self._lines + unfinished_line if self._size <= _COUNTED_BYTES else None,
            "saved": self._file is not None,
            "stopped": self.stopped,
        }

    def _spill(self, data: bytes) -> None:
        try:
            if self._file is None:
                self._file = create(self._path)
                self._file.write(self._head)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            self.stopped = str(error.strerror)


def create(path: str) -> BinaryIO:
    """Makes a new file, removing whatever is there: opening a pipe would block."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    return open(path, "xb")
