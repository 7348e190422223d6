"""Keeps outside text from steering the terminal."""

import contextlib
import os
import re
import textwrap
from typing import TextIO

_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_SEQUENCE_OR_CONTROL = re.compile(rf"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[{_CONTROLS}]")


def stripped(text: str) -> str:
    """Removes escape sequences, control characters and marks that reorder text. For text that is only read."""
    return _SEQUENCE_OR_CONTROL.sub("", text)


def without_unfinished(text: str) -> str:
    """Removes an escape sequence at the end whose rest is still to come."""
    return re.sub(r"\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?)\Z", "", text)


def spelt_out(text: str) -> str:
    """Writes whatever could not be seen as its escape, and drops nothing. For text that is being approved."""
    return re.sub(r"[^\n\t -~]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], text)


def on_one_line(text: str) -> str:
    """Spells text out, line ends included."""
    return spelt_out(text).replace("\n", "\\n")


def wrapped(text: str, out: TextIO) -> str:
    """Breaks long lines between words if `out` is a terminal, which would break them anywhere."""
    try:
        width = os.get_terminal_size(out.fileno()).columns
    except (OSError, ValueError):
        return text
    wrapper = textwrap.TextWrapper(max(width, 20), break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(line) if 0 < width < len(line) else line for line in text.split("\n"))


def _inert(text: str) -> str:
    """Defuses workflow commands when on GitHub Actions.

    It obeys `::name::` at the start of a line of output, and `##[name]` anywhere in one.
    """
    if not os.environ.get("GITHUB_ACTIONS"):
        return text
    return re.sub(r"(?m)^(\s*):(?=:)", r"\1: ", text).replace("##[", "## [")


def emit(text: str, out: TextIO, end: str = "\n") -> None:
    """Prints outside text."""
    with contextlib.suppress(OSError):  # as on a debug log's full disk. The standard streams keep their own failures
        out.write(_inert(stripped(text)) + end)
        out.flush()
