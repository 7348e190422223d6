"""The append-only log: one JSON object a line."""

import gc
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from agent_box.runner.log.events import FORMAT, Event, SessionStarted, agent_of
from agent_box.runner.log.upgrade import Upgrade
from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace.tree import Change, Entry

if TYPE_CHECKING:
    from pydantic import TypeAdapter

# Ends a line whose write was cut short, so that the repair too is an append. Readers skip such a line.
TORN = b" <torn>\n"
_LISTS_CHANGES = (b'{"type":"files_changed"', b'{"type":"applied"', b'{"type":"undone"')
_CHANGE_FIELDS = {"path", "before", "after"}


def to_json(value: object, **first: object) -> str:
    """Writes a dataclass as one line of JSON, with the fields in `first` before its own.

    It is ASCII, so that a file name which isn't UTF-8 survives, and no character can pass for a line end.
    """
    return _ENCODER.encode(first | vars(value))


def _fields(value: object) -> dict[str, object]:
    if isinstance(value, Change):  # `vars` would leave each of a great many with a dictionary of its own
        return {"path": value.path, "before": value.before, "after": value.after}
    return vars(value)


_ENCODER = json.JSONEncoder(default=_fields, separators=(",", ":"))


class LogWriter:
    """Appends events to a log's file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._torn = self._ends_mid_line()

    @property
    def size(self) -> int:
        """The file's size in bytes."""
        return os.fstat(self._fd).st_size

    def append(self, event: Event, when: float | None = None) -> None:
        """Writes one event, after closing off a line that an earlier write left torn. Its time is `when`, or now."""
        line = (to_json(event, type=event.type, time=round(time.time() if when is None else when, 3)) + "\n").encode()
        if self._torn:
            line = TORN + line
        try:
            while line:
                line = line[os.write(self._fd, line) :]
            self._torn = False
        except OSError as error:
            self._torn = self._ends_mid_line()
            raise OSError(error.errno, error.strerror, str(self._path)) from None

    def close(self) -> None:
        """Closes the file."""
        os.close(self._fd)

    def _ends_mid_line(self) -> bool:
        return self.size > 0 and os.pread(self._fd, 1, self.size - 1) != b"\n"


def read_log(path: Path) -> Iterator[Event]:
    """Yields a log's events, reading no more of the file than is asked for."""
    with path.open("rb") as lines:
        yield from (event for _, event in parse_log(lines, str(path)))


def read_timed(path: Path, changes: "ChangePool | None" = None) -> list[tuple[float, Event]]:
    """Returns all of a log's events, each with its time. Reads that share `changes` share their memory."""
    # A log is a great many small objects and no cycles, which the collector would go through again and again.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with path.open("rb") as lines:
            return list(parse_log(lines, str(path), changes=changes))
    finally:
        if collecting:
            gc.enable()


def parse_log(
    lines: Iterable[bytes], name: str, *, whole: bool = True, changes: "ChangePool | None" = None
) -> Iterator[tuple[float, Event]]:
    """Yields each event with its time, in today's format. Raises `UsageError`, naming a line that is damaged.

    A torn write is skipped. Unless they are the `whole` log, the lines after the first may be any, in any order.
    """
    upgrade = Upgrade()
    changes = changes or ChangePool()
    started = False
    open_calls: dict[str | None, int] = {}  # by agent
    for number, line in enumerate(lines, 1):
        if not line.endswith(b"\n") or line.endswith(TORN) or line.isspace():
            continue
        try:
            fields = changes.load(line)
            if fields.get("format", FORMAT) > FORMAT:
                raise UsageError(f"{name} is in format {fields['format']}, from a newer agent-box; upgrade to open it.")
            when = float(fields.get("time", 0))
            event = upgrade.take(parse_event(fields), fields.get("format"))
            if started == isinstance(event, SessionStarted):
                raise ValueError("a log starts with its one session_started")
            if whole:
                agent = agent_of(event)
                open_calls[agent] = _open_calls(open_calls.get(agent, 0), event)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
            raise UsageError(
                f"{name}:{number} is damaged, or follows a lost line; restore it, or remove the session."
            ) from None
        started = True
        yield when, event
    if not started:
        raise UsageError(f"{name}:1 is damaged, since the log is empty; remove the session.")


class ChangePool:
    """Parses lines, and makes each change that they list only once.

    A change recurs in its checkpoint, twice in its apply and, reversed, three times in an undo. As plain JSON, a line
    of 100,000 changes would also take several times the memory that its event does.
    """

    def __init__(self) -> None:
        self._changes: dict[Change, Change] = {}
        self._entries: dict[tuple[object, ...], Entry] = {}

    def load(self, line: bytes) -> Any:
        """Returns a line's JSON. In an event that lists changes, those are already objects."""
        return json.loads(line, object_hook=self._shared if line.startswith(_LISTS_CHANGES) else None)

    def _shared(self, fields: dict[str, Any]) -> object:
        if fields.keys() != _CHANGE_FIELDS:
            return fields
        path = sys.intern(fields["path"])  # which refuses all but text
        change = Change(path, self._entry(fields["before"]), self._entry(fields["after"]))
        return self._changes.setdefault(change, change)

    def _entry(self, fields: object) -> Entry | None:
        if fields is None:
            return None
        if isinstance(fields, list) and (known := self._entries.get(tuple(fields))):
            return known
        entry = _entry_adapter().validate_python(fields)
        self._entries[entry] = entry
        return entry


def _open_calls(before: int, event: Event) -> int:
    """Counts an agent's calls that have no result yet. Raises ValueError where a line must have been lost."""
    if (event.type == "call_finished" and not before) or (event.type == "step_started" and before):
        raise ValueError("calls and results don't pair up, so a provider would refuse the history")
    if event.type == "model_replied":
        return len(event.message.calls)
    return before - 1 if event.type == "call_finished" else before


def parse_event(fields: object) -> Event:
    """Makes an event from a line's JSON. Raises ValueError if it is none."""
    return _adapter().validate_python(fields)


def parse_line(line: bytes) -> Event:
    """Makes an event from one line in today's format. Raises ValueError if it is none."""
    return parse_event(ChangePool().load(line))


@cache
def _entry_adapter() -> "TypeAdapter[Entry]":
    from pydantic import TypeAdapter

    return TypeAdapter(Entry)


@cache
def _adapter() -> "TypeAdapter[Event]":
    from pydantic import Field, TypeAdapter

    return TypeAdapter(Annotated[Event, Field(discriminator="type")])
