"""A program that stands in for ripgrep, with the options that `search` gives it and the same output."""

from __future__ import annotations

import codecs
import itertools
import os
import sys
from typing import BinaryIO, Iterable, Iterator, Sequence

from .listing import Listing
from .regex import Invalid, Regex, fold, translate

_BLOCK = 64 << 10  # as ripgrep reads, which decides what it has shown of a file by the time that it meets a NUL
_SOUGHT_NEEDLES = 30  # with more, looking for each costs as much as the match that it spares


def main(arguments: Sequence[str]) -> int:
    """Lists the folder, or searches the files, after `--`. Returns 0 if it found any, 1 if none, and 2 on errors."""
    divide = arguments.index("--")
    given = dict(option.partition("=")[::2] for option in arguments[:divide])
    paths = arguments[divide + 1 :]
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        if "--files" in given:
            listing = Listing(obeys="--no-ignore" not in given)
            output.writelines(os.fsencode(file) + b"\0" for file in listing.files(paths[0]))
            return 2 if listing.incomplete else 0
        try:
            regex = translate(given["--regexp"], "--ignore-case" in given)
        except Invalid as error:
            output.write(os.fsencode(f"regex parse error:\n    {given['--regexp']}\nerror: {error}\n"))
            return 2
        matcher = _Matcher(regex, int(given["--max-columns"]), as_text="--text" in given, crlf="--crlf" in given)
        most = int(given["--max-count"]) if "--max-count" in given else None
        found = failed = False
        for path in paths:
            try:
                for row in itertools.islice(matcher.rows(os.fsencode(path)), most):
                    output.write(row)
                    found = True
            except OSError:
                failed = True
            output.flush()  # a search that runs out of time keeps what it has found
    return 2 if failed else int(not found)


class _Matcher:
    """Finds a pattern in files. With `crlf`, a line ends before its CR."""

    def __init__(self, regex: Regex, long_line: int, as_text: bool, crlf: bool) -> None:
        self._pattern = regex.pattern
        self._needles = regex.needles if len(regex.needles) <= _SOUGHT_NEEDLES else []
        self._folded = regex.folded
        self._long_line = long_line
        self._as_text = as_text
        self._crlf = crlf

    def rows(self, path: bytes) -> Iterator[bytes]:
        """Yields the output for one file."""
        first_line, offset, binary_at = 1, 0, -1
        with open(path, "rb", buffering=0) as file:
            for block, rest in _blocks(file):
                if not self._as_text and binary_at < 0 and (b"\0" in block or b"\0" in rest):
                    at = offset + (block + rest).index(b"\0")
                    binary_at = at if at < _BLOCK else -1
                for index, start, line in self._lines(block):
                    if binary_at < 0 and not self._as_text and "\0" in line:
                        binary_at = block.index(b"\0", start) + offset
                    if binary_at >= 0:
                        yield b'%s: binary file matches (found "\\0" byte around offset %d)\n' % (path, binary_at)
                        return
                    yield from self._show(path, first_line + index, offset + start, line, block.endswith(b"\n"))
                first_line += block.count(b"\n")
                offset += len(block)

    def _end_of(self, line: str) -> int:
        return len(line) - 1 if self._crlf and line.endswith("\r") else len(line)

    def _search(self, line: str) -> object:
        return self._pattern.search(line, 0, self._end_of(line))

    def _lines(self, block: bytes) -> Iterator[tuple[int, int, str]]:
        """Yields each line of a block that matches, after its index and the offset of its start."""
        if not self._needles:
            lines = _text(block).split("\n")
            if not lines[-1]:
                lines.pop()
            done = start = 0
            search = self._search if self._crlf else self._pattern.search
            for index in itertools.compress(itertools.count(), map(search, lines)):
                start += len(_bytes("".join(lines[done:index]))) + index - done
                done = index
                yield index, start, lines[index]
            return
        index = done = 0
        for start in self._starts(block):
            end = block.find(b"\n", start)
            line = _text(block[start:end] if end >= 0 else block[start:])
            if self._search(line):
                index += block.count(b"\n", done, start)
                done = start
                yield index, start, line

    def _starts(self, block: bytes) -> Iterable[int]:
        """Returns the offsets of the lines that hold a needle."""
        text = fold(block) if self._folded else block
        starts = set()
        for needle in self._needles:
            at = text.find(needle)
            while at >= 0:
                starts.add(text.rfind(b"\n", 0, at) + 1)
                at = text.find(needle, text.find(b"\n", at) + 1 or len(text))
        if starts and len(text) != len(block):  # folding has moved them
            return [each for each, moved in zip(_line_starts(block), _line_starts(text)) if moved in starts]
        return sorted(starts)

    def _show(self, path: bytes, number: int, offset: int, line: str, ended: bool) -> Iterator[bytes]:
        """Yields a row for a line's first match, which is all that `search` needs, or for each in a long line."""
        data = _bytes(line)
        is_long = len(data) + ended > self._long_line
        column = done = 0
        end = -1
        for match in self._pattern.finditer(line, 0, self._end_of(line)):
            if match.end() == end:  # to ripgrep, nothing empty follows a match
                continue
            column += len(_bytes(line[done : match.start()]))
            done, end = match.span()
            shown = b"[Omitted long line]" if is_long else data
            yield b"%s\0%d:%d:%d:%s\n" % (path, number, column + 1, offset + column, shown)
            if not is_long or not self._may_match(line, end):
                return

    def _may_match(self, line: str, start: int) -> bool:
        """Whether the rest of a line is worth a try. Failing to match `.*a` takes time by the square of its length."""
        return self._folded or not self._needles or any(line.find(_text(each), start) >= 0 for each in self._needles)


def _blocks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Yields a file's text in blocks of whole lines, each with what was read beyond it."""
    data = file.read(_BLOCK)
    decode = None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decode = codecs.getincrementaldecoder("utf-16")("replace").decode
    mark = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    held: list[bytes] = []
    while data:
        text = decode(data).encode() if decode else data[mark:]
        cut = text.rfind(b"\n") + 1
        rest = text[cut:]
        if cut:
            yield b"".join([*held, text[:cut]]), rest
            held = []
        elif b"\0" in rest and not held:  # or a huge binary with no line end would be read whole
            yield b"", rest
        held.append(rest)
        mark = 0
        data = file.read(_BLOCK - len(rest) if cut else _BLOCK)
    if any(held):
        yield b"".join(held), b""


def _line_starts(text: bytes) -> Iterator[int]:
    return itertools.accumulate((len(line) + 1 for line in text.split(b"\n")), initial=0)


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
