"""Summarises sessions for a listing, reading only the two ends of each log."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, Literal

from agent_box.runner.log import events as ev
from agent_box.runner.log.file import parse_log
from agent_box.runner.log.stored import in_use, session_ids
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home

_HEAD_LINES = 64  # the first turn starts within these
_BLOCK_BYTES = 4096


@dataclass
class Summary:
    """One session's row in a listing."""

    session: str
    status: ev.Status | Literal["running", "damaged", "newer"]
    used: float  # when the log last grew, in seconds since 1970
    steps: int = 0
    repo: str | None = None  # where it started
    title: str = ""
    replays: str | None = None
    forks: str | None = None


def summaries(home: Home, repo: Path | None = None) -> list[Summary]:
    """Summarises the sessions, the most recently used first.

    With `repo`, only those that started in that folder or below it.
    """
    found = []
    for session in session_ids(home):
        with contextlib.suppress(FileNotFoundError):  # it has just been removed
            found.append(summary(home, session))
    if repo is None:
        return found
    folder = os.path.realpath(repo)
    return [each for each in found if each.repo and Path(each.repo).is_relative_to(folder)]


def summary(home: Home, session: str) -> Summary:
    """Summarises one session. A log that can't be read gives the status `damaged` or `newer`."""
    path = home.log(session)
    running = in_use(home, session)
    found = Summary(session, "interrupted", path.stat().st_mtime)
    try:
        with path.open("rb", buffering=_BLOCK_BYTES) as log:
            _read_end(log, _read_start(log, found), found)
    except (UsageError, OSError):
        found.status = "newer" if is_newer(header(path)) else "damaged"
    # A run may have begun since the first look at the lock.
    if running or (found.status == "interrupted" and in_use(home, session)):
        found.status = "running"
    return found


def header(log: Path) -> dict[str, object]:
    """Returns the fields of a log's first line, whatever its format. Empty if it can't be read."""
    with contextlib.suppress(OSError, ValueError, RecursionError), log.open("rb") as lines:
        if isinstance(fields := json.loads(lines.readline()), dict):
            return fields
    return {}


def is_newer(fields: dict[str, object]) -> bool:
    """Says whether a log's header is from a newer format than this version reads."""
    return isinstance(number := fields.get("format"), int | float) and number > ev.FORMAT


def lines_backwards(file: BinaryIO, stop: int = 0) -> Iterator[bytes]:
    """Yields the lines from offset `stop` on, last first, with their line ends."""
    position = file.seek(0, os.SEEK_END)
    size = _BLOCK_BYTES
    rest = b""
    while position > stop:
        size = min(max(size, len(rest)), position - stop)  # doubling, so that a long line isn't copied over and over
        position = file.seek(position - size)
        block = file.read(size) + rest
        end = len(block)
        while start := block.rfind(b"\n", 0, max(end - 1, 0)) + 1:
            yield block[start:end]
            end = start
        rest = block[:end]
    if rest:
        yield rest


def _read_start(log: BinaryIO, found: Summary) -> bytes:
    """Fills in the repo and the title, and returns the log's first line."""
    first = log.readline()
    for _, event in parse_log(chain([first], islice(log, _HEAD_LINES)), found.session):
        if isinstance(event, ev.SessionStarted):
            found.repo = event.repo
            found.replays = event.replays
            found.forks = event.forks
        elif isinstance(event, ev.TurnStarted):
            found.title = event.title
            break
    return first


def _read_end(log: BinaryIO, first: bytes, found: Summary) -> None:
    """Fills in the status and the steps, reading back to the last step.

    If no turn has ended since, its turn was cut short.
    """
    known = False
    for _, event in parse_log(chain([first], lines_backwards(log, len(first))), found.session, whole=False):
        if isinstance(event, ev.StepStarted):
            found.steps = event.step
            return
        if isinstance(event, ev.TurnFinished) and not known:
            found.status = event.status
        known = known or isinstance(event, ev.TurnStarted | ev.TurnFinished)
