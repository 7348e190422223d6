"""Prints changes: exactly for a pipe, and safely and in colour for a terminal."""

import sys
from collections.abc import Sequence

from agent_box.runner.util.safe_text import spelt_out
from agent_box.runner.workspace.patch import patch
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change

STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}  # by a line's first character


def print_patch(store: Store, changes: Sequence[Change]) -> None:
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(patch(store, changes))
        sys.stdout.buffer.flush()
        return
    from rich.console import Console
    from rich.text import Text

    text = spelt_out(patch(store, changes, binary=False).decode(errors="replace").replace("\r\n", "\n"))
    lines = [Text(line, STYLES.get(line[:1], "")) for line in text.splitlines()] or [Text("No changes.", "dim")]
    Console().print(Text("\n").join(lines), soft_wrap=True)
