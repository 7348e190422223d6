"""What a program printed, as a terminal would have left it: with no colours, and each progress bar's last state."""

import re

from agent_box.runner.tools.bounds import CONTINUATION_BYTES
from agent_box.sandbox.answers import Output

REDRAWN = "of lines that were redrawn, only the last state is shown; `cat -v` shows every byte"

_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|[()][0-9A-B]|[=>78])")
_UP = re.compile(rb"\x1b\[([0-9]{0,4})[AF]")
_TO_LINE_START = re.compile(rb"\x1b\[[01]?G")
_CONTROL = re.compile(rb"[\x1b\x08]|\r(?!\n)")


def as_shown(output: Output) -> tuple[Output, bool]:
    """Cleans both ends of an output. Also says whether any text was drawn over."""
    head, head_redrawn = clean(output.head)
    tail, tail_redrawn = clean(output.tail)
    return output._replace(head=head, tail=tail or (b"\n" if output.tail else b"")), head_redrawn or tail_redrawn


def clean(data: bytes) -> tuple[bytes, bool]:
    """Returns the text that stays on a screen, and whether any was drawn over."""
    if not _CONTROL.search(data):
        return data, False
    lines: list[bytes] = []
    redrawn = False
    for raw in data.split(b"\n"):
        if rows := sum(int(count or 1) for count in _UP.findall(raw)):
            redrawn |= bool(lines)
            del lines[max(len(lines) - rows, 0) :]
        text = _ESCAPE.sub(b"", _TO_LINE_START.sub(b"\r", raw))
        states = [state for state in text.split(b"\r") if state.strip()]
        redrawn |= len(states) > 1
        lines.append(_without_backspaces(states[-1] if states else b""))
    return b"\n".join(lines), redrawn


def _without_backspaces(line: bytes) -> bytes:
    first, *rest = line.split(b"\x08")
    kept = bytearray(first)
    for part in rest:
        while kept and kept.pop() in CONTINUATION_BYTES:
            pass
        kept += part
    return bytes(kept)
