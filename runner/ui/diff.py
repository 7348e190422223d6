"""Prints changes: exactly for a pipe, and safely and in colour for a terminal."""

import io
import sys
from collections.abc import Callable, Iterable

from agent_box.runner.util.safe_text import spelt_out

STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}  # by a line's first character
_BLOCK_BYTES = 64 * 1024  # styled at a time, since styled text takes many times its size


def print_patch(make_patch: Callable[[bool], bytes | Iterable[bytes]]) -> None:
    """Prints a patch, given whole or in parts of whole lines.

    `make_patch` is told whether to include binary files, which only a pipe gets.
    """
    piped = not sys.stdout.isatty()
    made = make_patch(piped)
    parts = [made] if isinstance(made, bytes) else made
    if piped:
        sys.stdout.buffer.writelines(parts)
        sys.stdout.buffer.flush()
        return
    from rich.console import Console
    from rich.text import Text

    console = Console()
    empty = True
    for part in map(io.BytesIO, parts):
        while block := b"".join(part.readlines(_BLOCK_BYTES)):
            text = spelt_out(block.decode(errors="replace").replace("\r\n", "\n"))
            lines = (Text(line, STYLES.get(line[:1], "")) for line in text.splitlines())
            console.print(Text("\n").join(lines), soft_wrap=True)
            empty = False
    if empty:
        console.print(Text("No changes.", "dim"))
