"""Prints changes: exactly for a pipe, and safely and in colour for a terminal."""

import sys
from collections.abc import Callable

from agent_box.runner.util.safe_text import spelt_out

STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}  # by a line's first character


def print_patch(make_patch: Callable[[bool], bytes]) -> None:
    """Prints a patch. `make_patch` is told whether to include binary files, which only a pipe gets."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(make_patch(True))
        sys.stdout.buffer.flush()
        return
    from rich.console import Console
    from rich.text import Text

    text = spelt_out(make_patch(False).decode(errors="replace").replace("\r\n", "\n"))
    lines = [Text(line, STYLES.get(line[:1], "")) for line in text.splitlines()] or [Text("No changes.", "dim")]
    Console().print(Text("\n").join(lines), soft_wrap=True)
