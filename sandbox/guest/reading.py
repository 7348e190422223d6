"""Reads a page of a file, in bounded memory and without ever blocking on a pipe or device."""

from __future__ import annotations

import codecs
import os
import re
import stat
from typing import Any, BinaryIO

from .streams import Refused, Stream, printable

PICTURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_CHUNK = 1 << 20
_LEAST_ROOM = 64  # a page must get on, however small the budget
_NOTE_BYTES = 200  # kept free for the line that says how to go on


def open_regular(path: str) -> BinaryIO:
    """Opens a regular file for reading, and refuses anything else without blocking on it."""
    require_regular(path, os.stat(path).st_mode)
    file = open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")  # noqa: SIM115
    try:
        require_regular(path, os.fstat(file.fileno()).st_mode)
    except Refused:
        file.close()
        raise
    return file


def require_regular(path: str, mode: int) -> None:
    """Refuses anything but a regular file."""
    if stat.S_ISDIR(mode):
        raise Refused(f"{path} is a folder. List it with glob, or name a file in it.")
    if not stat.S_ISREG(mode):
        raise Refused(f"{path} is a pipe, socket or device, not a regular file.")


def missing(path: str) -> Refused:
    """Makes the refusal for a path that does not exist, with near names."""
    import difflib

    folder, name = os.path.split(path)
    near = difflib.get_close_matches(name, os.listdir(folder or "."), 3) if os.path.isdir(folder or ".") else []
    hint = f" Did you mean {' or '.join(os.path.join(folder, other) for other in near)}?" if near else ""
    return Refused(f"{path} does not exist.{hint}")


def read(stream: Stream, path: str, offset: int, limit: int, column: int, budget: int) -> dict[str, Any]:
    """Returns numbered lines from line `offset`, starting at its byte `column`, in at most `budget` bytes."""
    path = os.path.expanduser(path)
    if not os.path.lexists(path):
        raise missing(path)
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        start_of_file = file.read(8000)
        if PICTURE.match(start_of_file):
            return {"text": "", "is_picture": True}
        # A command's output stays readable even with a stray NUL in it.
        if b"\0" in start_of_file and not os.path.realpath(path).startswith("/outputs/"):
            raise Refused(
                f"{path} is a binary file of {size:,} bytes, or text in an encoding with NUL bytes, such as UTF-16. "
                "Look at it with a command such as `od -c` or iconv."
            )
        file.seek(0)
        lines = _skip_lines(stream, file, offset - 1)
        if not file.peek(1):  # type: ignore[attr-defined]
            past = f"{printable(path)} ends at line {lines}; offset {offset} is past its end."
            return {"text": past if lines else "(empty file)", "lines": 0}
        _skip_columns(stream, file, column - 1, offset)
        start = file.tell()
        rows, notes = _page(file, offset, limit, column, max(budget - _NOTE_BYTES, _LEAST_ROOM), size)
        text = "\n".join([*rows, *notes])
        garbled = "\ufffd" in text and not _decodes(file, start, file.tell())
        return {"text": text, "lines": len(rows), "utf8": not garbled}


def _decodes(file: BinaryIO, start: int, end: int) -> bool:
    """Whether a stretch of a file is UTF-8. A file may hold the replacement character in its own right."""
    file.seek(start)
    try:
        codecs.utf_8_decode(file.read(end - start), "strict", not file.read(1))
    except UnicodeDecodeError:
        return False
    return True


def _skip_lines(stream: Stream, file: BinaryIO, count: int) -> int:
    """Moves past `count` lines, and returns how many were there to skip."""
    skipped = 0
    unfinished = False
    while skipped < count:
        stream.check()
        chunk = file.read(_CHUNK)
        if not chunk:
            return skipped + 1 if unfinished else skipped
        here = chunk.count(b"\n")
        if skipped + here >= count:
            file.seek(-len(chunk.split(b"\n", count - skipped)[-1]), os.SEEK_CUR)
            return count
        skipped += here
        unfinished = not chunk.endswith(b"\n")
    return skipped


def _skip_columns(stream: Stream, file: BinaryIO, count: int, line: int) -> None:
    skipped = 0
    while skipped < count:
        stream.check()
        chunk = file.readline(min(_CHUNK, count - skipped))
        skipped += len(chunk)
        if not chunk or chunk.endswith(b"\n"):
            raise Refused(f"Line {line} has only {skipped:,} bytes; column {count + 1} is past its end.")


def _page(file: BinaryIO, first: int, limit: int, column: int, room: int, size: int) -> tuple[list[str], list[str]]:
    """Returns the numbered lines, and a note on how to go on if there is more."""
    shown: list[str] = []
    for number in range(first, first + limit):
        raw = file.readline(room + 1)
        if not raw:
            return shown, []
        text = raw[:-2] if raw.endswith(b"\r\n") else raw.rstrip(b"\n")
        line = f"{number:6}\t" + text.decode(errors="replace")
        if len(line.encode()) >= room:
            if not shown:
                return _part_of_line(raw, number, column, room - 16)
            break
        shown.append(line)
        room -= len(line.encode()) + 1
    else:
        if not file.read(1):
            return shown, []
    return shown, [f"[The file has {size:,} bytes and goes on. Read more with offset={first + len(shown)}.]"]


def _part_of_line(raw: bytes, number: int, column: int, room: int) -> tuple[list[str], list[str]]:
    take = room
    while True:
        text, used = codecs.utf_8_decode(raw[:take], "replace", False)
        if len(text.encode()) <= room:
            break
        take //= 3  # each undecodable byte grew to three
    note = f"[Line {number} goes on. Read more with offset={number}, column={column + used}.]"
    return [f"{number:6}\t{text}"], [note]
