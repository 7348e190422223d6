"""The append-only log: one JSON object a line."""

import json
import os
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from agent_box.runner.errors import UsageError
from agent_box.runner.session.events import FORMAT, Event


def to_json(value: object, **first: object) -> str:
    """ASCII, so that a file name which isn't UTF-8 survives, and no character can pass for a line end."""
    return json.dumps(first | vars(value), default=vars, separators=(",", ":"))


class LogWriter:
    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def append(self, event: Event) -> None:
        line = (to_json(event, type=event.type, time=round(time.time(), 3)) + "\n").encode()
        while line:
            line = line[os.write(self._fd, line) :]

    def close(self) -> None:
        os.close(self._fd)


def read_log(path: Path) -> Iterator[Event]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                fields = json.loads(line)
                if number == 1 and fields["format"] > FORMAT:
                    raise UsageError(f"{path} is from a newer agent-box; upgrade to open it.")
                yield _adapter().validate_python(fields)
            except (ValueError, LookupError, TypeError, ValidationError):
                raise UsageError(f"{path}:{number} is damaged; remove the session, or restore that line.") from None


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="type")])
