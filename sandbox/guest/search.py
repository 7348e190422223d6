"""Finds text and files with the image's ripgrep, or with `finder` where it has none.

The files are chosen first and then named to it, since a glob of its own would outrank the ignore rules.
"""

from __future__ import annotations

import os
import re
import time
import unicodedata
from typing import Any, Callable, Iterator, Mapping, Sequence

from .capture import Capture
from .commands import Commands
from .frames import SEARCH_SECONDS
from .globs import Glob
from .ignore import Rules
from .matches import LONG_LINE, Matches, plain
from .programs import own_program
from .reading import missing, require_regular
from .scan import ROOT
from .streams import Stream

_MAX_SKIPPED = 1000  # that are named
_BATCH_BYTES = 400_000  # of names for one run, with a pointer to each; Linux takes 2 MB by default
_COMMON = ["--no-config", "--no-messages", "--null"]
_LIST = ["--files", "--hidden", "--no-require-git", "--glob=!.git"]
# It adds what ripgrep's walk passes over: links, and tracked files under an ignore rule.
_LIST_BY_GIT = ["-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]


class Search:
    """One grep or glob. `workspaces` are all the paths at which the workspace is mounted."""

    def __init__(self, commands: Commands, programs: Mapping[str, str], workspaces: Sequence[str]) -> None:
        self._commands = commands
        self._programs = programs
        self._workspaces = workspaces
        self._deadline = time.monotonic() + SEARCH_SECONDS
        self._outcome: dict[str, Any] = {}  # of the last program

    def grep(
        self,
        stream: Stream,
        pattern: str,
        path: str,
        glob: str | None,
        ignore_case: bool,
        capture: dict[str, Any],
        skip: Sequence[str] = (),
        context: int = 0,
        files_only: bool = False,
        limit: int | None = None,
    ) -> dict[str, Any]:
        """Lists the lines that match a regex, but for those in files that the gitignore patterns of `skip` cover."""
        path = os.path.expanduser(path)
        chosen = self._chosen(stream, path, glob or "", may_exclude=True)
        skipped = list(filter(self._covered_by(skip), chosen)) if skip else []
        left_out = set(skipped)
        files = [file for file in chosen if file not in left_out and os.path.isfile(file)]
        flags = ["--vimgrep", "--byte-offset", "--threads=1", f"--max-columns={LONG_LINE}", f"--regexp={pattern}"]
        if ignore_case:
            flags.append("--ignore-case")
        if files_only:
            flags.append("--max-count=1")
        if path.startswith("/outputs"):
            flags.append("--text")
        if "$" in pattern and not re.search(r"(?i)\r|\\r|\\x\{?0*d", pattern):  # who spells out a CR means it
            flags.append("--crlf")
        output = Capture(**capture)
        matches = Matches(output, context, files_only, limit, one_file=not os.path.isdir(path))

        def take(row: bytes) -> bool:
            matches.take(row)
            return not (output.stopped or matches.has_more)

        for batch in _batches(files or [os.devnull]):  # even with no file, a bad pattern is named
            if self._outcome.get("timed_out"):
                break
            self._search(stream, [*flags, "--", *batch], b"\n", take)
            if output.stopped or matches.has_more or (self._outcome["exit_code"] == 2 and not files):
                break
        matches.finish()
        names = [plain(os.fsencode(file)).decode(errors="replace") for file in skipped[:_MAX_SKIPPED]]
        return {**self._outcome, "output": output.finish(), "skipped": names, "has_more": matches.has_more}

    def glob(self, stream: Stream, pattern: str, path: str, capture: dict[str, Any]) -> dict[str, Any]:
        """Lists the files that match a pattern."""
        output = Capture(**capture)
        for file in self._chosen(stream, os.path.expanduser(path), pattern, may_exclude=False):
            output.add(plain(os.fsencode(file)) + b"\n")
        return {"exit_code": 0, "timed_out": False, **self._outcome, "output": output.finish()}

    def _chosen(self, stream: Stream, path: str, pattern: str, may_exclude: bool) -> list[str]:
        """Returns the files at or below `path` that match the pattern, if there is one."""
        excludes = may_exclude and pattern.startswith("!")
        glob = Glob(pattern[1:] if excludes else pattern, path)
        found = {file for start in ([path] if excludes else glob.starts) for file in self._files(stream, start)}
        files = sorted(found, key=lambda file: os.fsencode(file).split(b"/"))
        return [file for file in files if glob.matches(file) != excludes] if pattern else files

    def _files(self, stream: Stream, path: str) -> set[str]:
        if not os.path.exists(path):
            raise missing(path)
        if not os.path.isdir(path):
            require_regular(path, os.stat(path).st_mode)
            return {path}
        found: set[str] = set()

        def add(row: bytes) -> bool:
            found.add(os.fsdecode(row))
            return True

        def add_if_there(row: bytes) -> bool:
            file = os.path.join(path, os.fsdecode(row))
            if file not in found and (os.path.islink(file) or os.path.isfile(file)):
                found.add(file)
            return True

        self._search(stream, [*_LIST, "--", path], b"\0", add)
        if self._in_workspace(path) is not None:
            self._run(stream, [self._programs["git"], "-C", path, *_LIST_BY_GIT], b"\0", add_if_there, quiet=True)
        if not found and self._is_ignored(stream, path):  # and yet it was asked for by name
            self._search(stream, [*_LIST, "--no-ignore", "--", path], b"\0", add)
        return found

    def _is_ignored(self, stream: Stream, folder: str) -> bool:
        """Whether a rule covers the folder or all in it, as in a `.venv`. Outside the workspace, git can't tell."""
        if (inside := self._in_workspace(folder)) is None:
            return True
        ask = [self._programs["git"], "-C", ROOT, "check-ignore", "--quiet", "--no-index", f"./{inside}/any"]
        return bool(inside) and self._run(stream, ask, b"\n", lambda _: True, quiet=True)["exit_code"] != 1

    def _search(self, stream: Stream, arguments: list[str], end: bytes, take: Callable[[bytes], bool]) -> None:
        if self._programs["rg"]:
            self._outcome = self._run(stream, [self._programs["rg"], *_COMMON, *arguments], end, take)
            return
        # In a process of its own, since nothing can interrupt a thread that is matching a pattern.
        with own_program("finder", ["ignore", "listing", "regex"]) as (argv, code):
            self._outcome = self._run(stream, [*argv, *_COMMON, *arguments], end, take, code=code)

    def _run(
        self,
        stream: Stream,
        argv: Sequence[str],
        end: bytes,
        take: Callable[[bytes], bool],
        code: int | None = None,
        quiet: bool = False,
    ) -> dict[str, Any]:
        """Runs a program, and gives `take` each row until it returns False."""
        rest = b""
        wanted = True

        def split(data: bytes) -> bool:
            nonlocal rest, wanted
            *rows, rest = (rest + data).split(end)
            wanted = wanted and all(map(take, rows))
            return wanted

        with open(os.devnull, "wb") as nowhere:
            fds = {} if code is None else {0: code}
            if quiet:
                fds[2] = nowhere.fileno()
            seconds = max(self._deadline - time.monotonic(), 0.001)
            return self._commands.supervise(stream, argv, seconds, split, fds=fds)

    def _covered_by(self, patterns: Sequence[str]) -> Callable[[str], bool]:
        """Makes the test of whether a file leads into the workspace and under one of the patterns, in any spelling."""
        rules = Rules({"": _fold("\n".join(patterns))})
        return lambda file: rules.covers(_fold(self._in_workspace(file) or ""))

    def _in_workspace(self, path: str) -> str | None:
        """Returns where a path leads, from the top of the workspace. None if that is outside it."""
        real = os.path.realpath(os.path.join(ROOT, path))
        top = next((each for each in self._workspaces if f"{real}/".startswith(f"{each}/")), None)
        return real[len(top) + 1 :] if top else None


def _batches(files: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for file in files:
        if size > _BATCH_BYTES:
            yield batch
            batch = []
            size = 0
        batch.append(file)
        size += len(os.fsencode(file)) + 9
    yield batch


def _fold(text: str) -> str:
    """Folds letter case and Unicode spelling, as the host does for deny and ask rules."""
    if text.isascii():
        return text.lower()
    visible = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", visible).casefold())
