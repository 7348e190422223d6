"""Events for programs: one JSON object a line."""

import json
import time
from typing import TextIO

from agent_box.runner.log import events as ev
from agent_box.runner.util.safe_text import emit


class JsonLines:
    """A subscriber that writes every logged event as it is in the log, with the session's id."""

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._session = ""

    def __call__(self, event: ev.Event | ev.Live) -> None:
        if isinstance(event, ev.SessionStarted):
            self._session = event.session
        if not isinstance(event, ev.Live):
            first = {"type": event.type, "session": self._session, "time": round(time.time(), 3)}
            write_json(first | vars(event), self._out)


def write_json(value: object, out: TextIO) -> None:
    """Writes one line of JSON, escaped so that neither a terminal nor a CI runner takes any of it for a command."""
    text = json.dumps(value, default=vars, separators=(",", ":"))
    emit(text.replace("\x7f", "\\u007f").replace("##[", "#\\u0023["), out)
