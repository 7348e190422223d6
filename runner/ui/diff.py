"""Prints changes: exactly for a pipe, and safely and in colour for a terminal."""

import io
import sys
from collections.abc import Callable

from agent_box.runner.util.safe_text import spelt_out

_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}  # by a line's first character
_BLOCK_BYTES = 64 * 1024  # styled at a time, since styled text takes many times its size


def print_patch(make_patch: Callable[[bool], bytes]) -> None:
    """Prints a patch. `make_patch` is told whether to include binary files, which only a pipe gets."""
    piped = not sys.stdout.isatty()
    patch = make_patch(piped)
    if piped:
        sys.stdout.buffer.write(patch)
        sys.stdout.buffer.flush()
        return
    from rich.console import Console
    from rich.text import Text

    console = Console()
    if not patch:
        console.print(Text("No changes.", "dim"))
    unread = io.BytesIO(patch)
    while block := b"".join(unread.readlines(_BLOCK_BYTES)):
        text = spelt_out(block.decode(errors="replace").replace("\r\n", "\n"))
        lines = (Text(line, _STYLES.get(line[:1], "")) for line in text.splitlines())
        console.print(Text("\n").join(lines), soft_wrap=True)
