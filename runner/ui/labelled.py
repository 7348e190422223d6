"""Tells the lines of sessions apart that write to one stream."""

import io
from typing import TextIO, cast


class _Labelled(io.TextIOBase):
    def __init__(self, out: TextIO, label: str) -> None:
        self._out = out
        self._label = label

    def write(self, text: str) -> int:
        self._out.write("".join(f"{self._label} {line}" for line in text.splitlines(keepends=True)))
        return len(text)

    def flush(self) -> None:
        if not self._out.closed:  # as when this is collected at the program's end
            self._out.flush()


def labelled(out: TextIO, number: int) -> TextIO:
    """Returns a stream that takes whole lines, and writes each to `out` behind a candidate's label."""
    return cast(TextIO, _Labelled(out, label(number)))


def label(number: int) -> str:
    """Returns what stands for a candidate, wherever it is shown."""
    return f"[{number}]"
