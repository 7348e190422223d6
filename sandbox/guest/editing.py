"""Writes and edits files, or shows what doing so would change."""

from __future__ import annotations

import codecs
import io
import itertools
import os
import re
from typing import Any, Callable, Iterable

from .form import in_form_of, is_utf8, require_same_encoding
from .lookalikes import explain_lookalikes
from .reading import missing, open_regular
from .saving import save
from .streams import Refused, Stream

MAX_EDIT_BYTES = 64 << 20
_CONTEXT = 3
_EXCERPT_CONTEXT = 2
_EXCERPT_END = 8  # lines at each end of a long excerpt
_SHOWN_BYTES = 300  # of a line
_LINE = re.compile(r".*\n|.+")
_LINE_END = re.compile(rb"\r?\n")


def resolve(_: Stream, path: str) -> dict[str, Any]:
    """Follows a path's links."""
    return {"path": os.path.realpath(os.path.expanduser(path))}


def write(on_change: Callable[[str], None], stream: Stream, path: str, preview: bool) -> dict[str, Any]:
    """Writes the stream's data to a file, which keeps its form. With `preview`, it only sends the diff back."""
    given = b"".join(stream)
    existed = os.path.exists(path)
    content, form = in_form_of(_start_of(path) if existed else b"", given)
    if preview:
        stream.send(diff(_load(path) if existed else b"", content))
    else:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        _save(stream, path, content)
        on_change(path)
    return {"existed": existed, "size": len(content), **form}


def edit(
    on_change: Callable[[str], None], stream: Stream, path: str, old: str, new: str, replace_all: bool, preview: bool
) -> dict[str, Any]:
    """Replaces text in a file. With `preview`, it only sends the diff back."""
    if not os.path.lexists(path):
        raise missing(path)
    before = _load(path)
    utf8 = require_same_encoding(before, new.encode())
    after, count, line = replace(before, old.encode(), new.encode(), replace_all)
    if preview:
        stream.send(diff(before, after))
    else:
        _save(stream, path, after)
        on_change(path)
    return {"replaced": count, "line": line, "utf8": utf8, "excerpt": excerpt(after, line, new)}


def excerpt(content: bytes, line: int, new: str) -> str:
    """Returns the numbered lines that `new` has become from `line` on, with their neighbours."""
    first = max(line - _EXCERPT_CONTEXT, 1)
    last = line + new[:-1].count("\n") + _EXCERPT_CONTEXT
    lines = itertools.islice(enumerate(io.BytesIO(content), 1), first - 1, last)
    rows = [f"{number:6}\t" + text[:_SHOWN_BYTES].rstrip(b"\r\n").decode(errors="replace") for number, text in lines]
    if len(rows) > 2 * _EXCERPT_END + 1:
        rows[_EXCERPT_END:-_EXCERPT_END] = ["[...]"]
    return "\n".join(rows)


def replace(content: bytes, old: bytes, new: bytes, replace_all: bool) -> tuple[bytes, int, int]:
    """Returns the new content, the number of replacements, and the line on which the first starts."""
    literal = b"\r\n" in old  # whoever spells out line ends means them
    parts = [re.escape(part) for part in ([old] if literal else old.split(b"\n"))]
    pattern = re.compile(rb"(?:\r\n|(?<!\r)\n)".join(parts))
    first = pattern.search(content)
    if not first:
        raise Refused(_explain_miss(content, old))
    second = None if replace_all else pattern.search(content, first.start() + 1)
    if second:
        count = sum(1 for _ in pattern.finditer(content))
        some = itertools.islice(pattern.finditer(content), 10) if count > 1 else [first, second]  # they overlap
        raise Refused(_explain_many(max(count, 2), _line_numbers(content, some)))
    plain = literal or b"\r\n" not in content
    after, count = pattern.subn(lambda match: new if plain else _with_line_ends(new, match), content)
    return after, count, _line_numbers(content, [first])[0]


def _with_line_ends(new: bytes, match: re.Match[bytes]) -> bytes:
    """Gives `new` the line ends of the text that it replaces, or else of its neighbours."""
    *lines, last = _LINE_END.split(new)
    if not lines:
        return new
    ends = _LINE_END.findall(match[0])
    if not ends:
        content = match.string
        at = content.find(b"\n", match.end())
        at = at if at >= 0 else content.rfind(b"\n")
        ends = [b"\r\n" if content[at - 1 : at] == b"\r" else b"\n"]
    return b"".join(line + ends[min(i, len(ends) - 1)] for i, line in enumerate(lines)) + last


def _line_numbers(content: bytes, matches: Iterable[re.Match[bytes]]) -> list[int]:
    numbers = []
    line = 1
    at = 0
    for match in matches:
        line += content.count(b"\n", at, match.start())
        at = match.start()
        numbers.append(line)
    return numbers


def _explain_many(count: int, lines: list[int]) -> str:
    where = ", ".join(map(str, lines)) + (", ..." if count > len(lines) else "")
    return (
        f"old_string matches {count} times (at lines {where}), so nothing was changed. "
        "Add surrounding text to single one out, or set replace_all."
    )


def _explain_miss(content: bytes, old: bytes) -> str:
    import difflib

    message = "old_string was not found, so nothing was changed."
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return f"{message} The file is UTF-16, in which nothing can match; convert it with iconv, and back afterwards."
    lines = [line.rstrip("\r") for line in content.decode(errors="replace").split("\n")]
    wanted = old.decode().strip("\r\n").split("\n")
    # The longest line is the most telling one, and comparing one line keeps this quick in a large file.
    anchor = max(range(len(wanted)), key=lambda i: len(wanted[i].strip()))
    bare = [line.strip()[:200] for line in lines[:50_000]]
    near = difflib.get_close_matches(wanted[anchor].strip()[:200], set(bare), 1, 0.4)
    if not is_utf8(content):
        message += " The file is not UTF-8, so only ASCII can match, and nothing at all in UTF-16."
    elif lookalikes := explain_lookalikes("\n".join(lines[:50_000]), old.decode()):
        return f"{message} {lookalikes}"
    if not near:
        return f"{message} Nothing in the file is like it: read the file again."
    words = {line.strip() for line in wanted}
    starts = [max(0, i - anchor) for i, line in enumerate(bare) if line == near[0]][:200]
    start = max(starts, key=lambda at: len(words.intersection(bare[at : at + len(wanted)])))
    shown = range(max(0, start - 1), min(len(lines), start + min(len(wanted), 20) + 1))
    listing = "\n".join(f"{i + 1:6}\t{lines[i][:300]}" for i in shown)
    return f"{message} It must match exactly, white space included, without line numbers. The nearest lines:\n{listing}"


def diff(before: bytes, after: bytes) -> bytes:
    """Returns unified hunks, without file headers."""
    import difflib

    old, new = (_LINE.findall(content.decode("latin-1")) for content in (before, after))
    # difflib is slow on long files, so it sees only the part that differs.
    head = max(0, _same(old, new) - _CONTEXT)
    tail = max(0, _same(old[head:][::-1], new[head:][::-1]) - 2 * _CONTEXT)
    hunks = list(difflib.unified_diff(old[head : len(old) - tail], new[head : len(new) - tail]))[2:]
    shift = re.compile(r"(?<=[-+])\d+")
    for i, line in enumerate(hunks):
        if line.startswith("@@"):
            hunks[i] = shift.sub(lambda number: str(int(number[0]) + head), line)
        elif not line.endswith("\n"):
            hunks[i] += "\n\\ No newline at end of file\n"
    return "".join(hunks)[:-1].encode("latin-1")


def _same(old: list[str], new: list[str]) -> int:
    """Returns how many lines the two start with in common."""
    return next((i for i, (one, other) in enumerate(zip(old, new)) if one != other), min(len(old), len(new)))


def _load(path: str) -> bytes:
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_EDIT_BYTES:
            raise Refused(f"{path} is over {MAX_EDIT_BYTES >> 20} MiB, too large to edit here. Use a command.")
        return file.read(size)


def _start_of(path: str) -> bytes:
    """Returns enough of a file to tell its form: all of it, unless it is too large to edit."""
    with open_regular(path) as file:
        return file.read(MAX_EDIT_BYTES) + file.readline(1 << 20)


def _save(stream: Stream, path: str, content: bytes) -> None:
    if path.startswith("/proc/"):  # here, /proc/self is the guest
        raise Refused(f"{path} is not a regular file.")
    stream.check()
    save(path, [content])
