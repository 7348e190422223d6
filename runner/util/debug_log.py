"""The debug log that `--verbose` turns on. It says what was done and how long that took, and holds no secret.

Modules log no content, commands, headers or variables in the first place. The masking here is for what gets in
regardless, such as an exception's message.
"""

import logging
import re
from collections.abc import Mapping
from typing import TextIO

from agent_box.runner.util.masking import Masker
from agent_box.runner.util.safe_text import emit

_ROOT = logging.getLogger("agent_box")  # and no library's logger: httpx, for one, logs whole addresses
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?\S+")


class _Handler(logging.Handler):
    """Writes each record as masked, inert text."""

    def __init__(self, out: TextIO) -> None:
        super().__init__()
        self.masker = Masker()
        self._out = out
        self.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(name)s: %(message)s", "%H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        text = self.masker(self.format(record))
        emit(_QUERY.sub(r"\1", _CREDENTIALS.sub("", text)), self._out)


def is_on() -> bool:
    """Whether the debug log has been started."""
    return any(isinstance(handler, _Handler) for handler in _ROOT.handlers)


def start(out: TextIO) -> None:
    """Sends the debug log to `out`, for the rest of the process's life."""
    _ROOT.addHandler(_Handler(out))
    _ROOT.setLevel(logging.DEBUG)


def hide(values: Mapping[str, str]) -> None:
    """Masks these values, by variable, if the debug log is on."""
    for handler in _ROOT.handlers:
        if isinstance(handler, _Handler):
            handler.masker.add(values)
