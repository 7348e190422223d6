"""Finds text and files with the image's ripgrep, or with `finder` where it has none."""

from __future__ import annotations

import functools
import os
import re
import unicodedata
from typing import Any, Callable, Sequence

from .capture import Capture
from .commands import Commands
from .frames import SEARCH_SECONDS
from .ignore import Rules
from .listing import BadGlob, alternatives
from .programs import own_program
from .reading import missing, require_regular
from .scan import ROOT
from .streams import Refused, Stream

_LONG_LINE = 500
_AROUND = 120
_MAX_SKIPPED = 1000  # that are named
_COMMON = ["--no-config", "--hidden", "--no-require-git", "--no-messages", "--null", "--sort=path"]
_MATCH = re.compile(rb"([^\0]*)\0(\d+):(\d+):(\d+):(.*)", re.DOTALL)  # path, line, column, byte in the file, text


class Search:
    """The grep and glob operations."""

    def __init__(self, commands: Commands, ripgrep: str) -> None:
        self._commands = commands
        self._ripgrep = ripgrep

    def grep(
        self,
        stream: Stream,
        pattern: str,
        path: str,
        glob: str | None,
        ignore_case: bool,
        capture: dict[str, Any],
        skip: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Lists the lines that match a regex, but for those in files that the gitignore patterns of `skip` cover."""
        output = Capture(**capture)
        is_skipped = _covered_by(skip)
        skipped: list[str] = []
        last_line = (b"", b"")
        shown_to = 0

        def show(row: bytes) -> None:
            nonlocal last_line, shown_to
            # ripgrep's remark on a binary file follows its name after a colon.
            if skip and is_skipped(row.partition(b"\0" if b"\0" in row else b": ")[0]):
                return None
            match = _MATCH.fullmatch(row)
            if not match:
                return output.add(row.replace(b"\0", b": ") + b"\n")
            file, line, column, byte, text = match.groups()
            again = (file, line) == last_line
            last_line = (file, line)
            if not text.startswith(b"[Omitted long line"):
                if not again:
                    output.add(b"%s:%s:%s\n" % (_plain(file), line, text.rstrip(b"\r")))
            elif not again or int(byte) >= shown_to:
                shown_to = int(byte) + _AROUND
                excerpt = _excerpt(file, int(byte), int(column))
                output.add(b"%s:%s:[column %s of a long line] %s\n" % (_plain(file), line, column, excerpt))

        def note(file: bytes) -> None:
            if len(skipped) < _MAX_SKIPPED and is_skipped(file):
                skipped.append(_plain(file).decode(errors="replace"))

        only = [f"--glob={glob}"] if glob else []
        if skip:  # listed apart, since naming only those with a match would give their content away
            self._run(stream, ["--files", *only], path, b"\0", note, Capture(**capture))
        flags = [*only, "--vimgrep", "--byte-offset", f"--max-columns={_LONG_LINE}", f"--regexp={pattern}"]
        if ignore_case:
            flags.append("--ignore-case")
        if path.startswith("/outputs"):
            flags.append("--text")
        return {**self._run(stream, flags, path, b"\n", show, output), "skipped": skipped}

    def glob(self, stream: Stream, pattern: str, path: str, capture: dict[str, Any]) -> dict[str, Any]:
        """Lists the files that match a pattern."""
        output = Capture(**capture)
        if pattern.startswith("/"):
            path = os.path.dirname(re.split(r"[*?\[{]", pattern)[0])
            pattern = "/" + pattern[len(path) :].lstrip("/")
        elif pattern.startswith("./"):
            pattern = pattern[1:]
        wanted = Rules({"": "\n".join(re.sub(r"^[#!]", r"\\\g<0>", one) for one in _alternatives(pattern))})
        path = os.path.expanduser(path)

        def show(file: bytes) -> None:
            below = os.fsdecode(file)[len(path) :].lstrip("/") or os.path.basename(path)
            if wanted.covers(below) if pattern.endswith("/") else wanted.matches(below, False):
                output.add(_plain(file) + b"\n")

        return self._run(stream, ["--files"], path, b"\0", show, output)

    def _run(
        self, stream: Stream, flags: list[str], path: str, end: bytes, show: Callable[[bytes], None], output: Capture
    ) -> dict[str, Any]:
        path = os.path.expanduser(path)
        if not os.path.exists(path):
            raise missing(path)
        if not os.path.isdir(path):
            require_regular(path, os.stat(path).st_mode)
        rest = b""

        def take(data: bytes) -> bool:
            nonlocal rest
            *rows, rest = (rest + data).split(end)
            for row in rows:
                show(row)
            return not output.stopped

        arguments = [*_COMMON, *flags, "--glob=!.git", "--", path]
        if self._ripgrep:
            outcome = self._commands.supervise(stream, [self._ripgrep, *arguments], SEARCH_SECONDS, take)
        else:  # in a process of its own, since nothing can interrupt a thread that is matching a pattern
            with own_program("finder", ["ignore", "listing", "regex"]) as (argv, code):
                outcome = self._commands.supervise(stream, [*argv, *arguments], SEARCH_SECONDS, take, fds={0: code})
        output.add(rest)
        return {**outcome, "output": output.finish()}


def _covered_by(patterns: Sequence[str]) -> Callable[[bytes], bool]:
    """Makes the test of whether a file lies in the workspace and under one of the patterns, in any spelling."""
    rules = Rules({"": _fold("\n".join(patterns))})

    @functools.lru_cache(maxsize=1)  # a file's matches come in a row
    def covered(file: bytes) -> bool:
        path = os.path.normpath(os.path.join(ROOT, os.fsdecode(file)))
        return path.startswith(ROOT + "/") and rules.covers(_fold(path[len(ROOT) + 1 :]))

    return covered


def _fold(text: str) -> str:
    """Folds letter case and Unicode spelling, as the host does for deny and ask rules."""
    if text.isascii():
        return text.lower()
    visible = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", visible).casefold())


def _plain(path: bytes) -> bytes:
    return path[2:] if path.startswith(b"./") else path


def _excerpt(path: bytes, byte: int, column: int) -> bytes:
    lead = min(_AROUND, column - 1)
    with open(path, "rb") as file:
        file.seek(byte - lead)
        return file.read(lead + 2 * _AROUND).split(b"\n")[0].decode(errors="ignore").encode()


def _alternatives(pattern: str) -> list[str]:
    try:
        return alternatives(pattern)
    except BadGlob as error:
        raise Refused(str(error)) from None
