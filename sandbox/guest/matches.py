"""Turns ripgrep's rows into the lines that the model sees."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import re
from typing import Iterator

from .capture import Capture

LONG_LINE = 500
_AROUND = 120
_MATCH = re.compile(rb"([^\0]*)\0(\d+):(\d+):(\d+):(.*)", re.DOTALL)  # path, line, column, byte in the file, text
_BINARY = re.compile(rb"(.*?)(?:\0|: )binary file matches \(", re.DOTALL)


class Matches:
    """Writes matches to `output`, up to `limit` lines or files."""

    def __init__(self, output: Capture, context: int, files_only: bool, limit: int | None, one_file: bool) -> None:
        self._output = output
        self._context = context
        self._files_only = files_only
        self._left = limit
        self._one_file = one_file
        self._file = b""
        self._line = 0  # of the last match
        self._shown_to = 0  # the byte up to which a long line has been shown
        self._neighbours: Iterator[tuple[int, bytes]] = iter(())
        self._passed = 0  # the last line that was taken from those
        self.has_more = False  # whether a match came after the limit

    def take(self, row: bytes) -> None:
        """Takes one row of ripgrep's output."""
        match = _MATCH.fullmatch(row)
        if not match:
            return self._remark(row)
        file, line, column, byte, text = match.groups()
        again = file == self._file and (self._files_only or int(line) == self._line)
        if not (again or self._begin(file, int(line))):
            return None
        if self._files_only:
            return None if again else self._output.add(plain(file) + b"\n")
        if not text.startswith(b"[Omitted long line"):
            if not again:
                self._output.add(b"%s:%s:%s\n" % (plain(file), line, text.rstrip(b"\r")))
        elif not again or int(byte) >= self._shown_to:
            self._shown_to = int(byte) + _AROUND
            excerpt = _excerpt(file, int(byte), int(column))
            self._output.add(b"%s:%s:[column %s of a long line] %s\n" % (plain(file), line, column, excerpt))
        return None

    def finish(self) -> None:
        """Writes the lines that follow the last match."""
        self._show_until(self._line + self._context)

    def _remark(self, row: bytes) -> None:
        """Passes on an error. Of a binary file it speaks only if that was asked for, or its start has been shown."""
        binary = _BINARY.match(row)
        if not binary or self._one_file or binary[1] == self._file:
            self._output.add(plain(row).replace(b"\0", b": ") + b"\n")

    def _begin(self, file: bytes, line: int) -> bool:
        """Counts a match, and writes the lines that come before it. Returns whether it is within the limit."""
        if self._left is not None:
            self.has_more = self._left == 0
            if self.has_more:
                return False
            self._left -= 1
        if self._context and not self._files_only:
            self._lead_up_to(file, line)
        self._file = file
        self._line = line
        return True

    def _lead_up_to(self, file: bytes, line: int) -> None:
        same_file = file == self._file
        self._show_until(min(self._line + self._context, line - 1) if same_file else self._line + self._context)
        first = max(line - self._context, 1)
        if self._file and not (same_file and first <= self._passed + 1):
            self._output.add(b"--\n")
        if not same_file:
            self._file = file
            self._neighbours = enumerate(_lines(file), 1)
            self._passed = 0
        self._pass_to(first - 1)
        self._show_until(line - 1)
        self._pass_to(line)

    def _show_until(self, last: int) -> None:
        for number, text in self._next(last):
            self._output.add(b"%s-%d-%s\n" % (plain(self._file), number, text))

    def _pass_to(self, last: int) -> None:
        for _ in self._next(last):
            pass

    def _next(self, last: int) -> Iterator[tuple[int, bytes]]:
        count = max(last - self._passed, 0)
        self._passed += count
        return itertools.islice(self._neighbours, count)


def plain(path: bytes) -> bytes:
    """Returns a path without `./`."""
    return path[2:] if path.startswith(b"./") else path


def _lines(path: bytes) -> Iterator[bytes]:
    """Yields a file's lines, each cut to `LONG_LINE`. Of UTF-16, whose lines end otherwise, none."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return
        for start in iter(lambda: file.readline(LONG_LINE), b""):
            rest = start
            while rest and not rest.endswith(b"\n"):
                rest = file.readline(1 << 20)
            is_cut = len(start) == LONG_LINE and not start.endswith(b"\n")
            yield start.decode(errors="ignore").encode() + b" [...]" if is_cut else start.rstrip(b"\r\n")


def _excerpt(path: bytes, byte: int, column: int) -> bytes:
    lead = min(_AROUND, column - 1)
    with open(path, "rb") as file:
        file.seek(byte - lead)
        return file.read(lead + 2 * _AROUND).split(b"\n")[0].decode(errors="ignore").encode()
