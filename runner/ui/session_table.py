"""The list of sessions as text."""

import os
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from agent_box.runner.archive.listing import Summary
from agent_box.runner.util.safe_text import stripped

_HEADINGS = ("SESSION", "STATUS", "USED", "STEPS", "REPO", "TASK")
_GAP = "  "


def table(sessions: Sequence[Summary], now: float, columns: int | None) -> list[str]:
    """Returns the headings and one line for each session.

    To fit `columns`, the repo and the task are cut; with None, nothing is.
    """
    rows = [_HEADINGS, *(_row(each, now) for each in sessions)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if columns is not None:
        room = columns - sum(widths[:4]) - 5 * len(_GAP)
        widths[4] = min(widths[4], max(room // 3, room - widths[5], 4))
        widths[5] = max(room - widths[4], 4)
    return [_GAP.join(map(_fit, row, widths)).rstrip() for row in rows]


def _row(each: Summary, now: float) -> tuple[str, ...]:
    steps = "-" if each.status in ("damaged", "newer") else str(each.steps)
    title = each.title
    if each.replays or each.forks:
        title = f"({'replay' if each.replays else 'fork'}) {title}"
    cells = (each.session, each.status, _ago(now - each.used), steps, os.path.basename(each.repo or ""), title)
    return tuple(" ".join(stripped(cell).split()) or "-" for cell in cells)


def _fit(text: str, width: int) -> str:
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _ago(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit} ago"
    return "now"
