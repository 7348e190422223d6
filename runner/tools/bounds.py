"""Keeps results within the model's window, without ever cutting one silently."""

import codecs
from collections.abc import Sequence

from agent_box.runner.log.history import BYTES_PER_TOKEN
from agent_box.runner.util.text import plural
from agent_box.sandbox.answers import Output

MAX_RESULT_BYTES = 32_000
_PREVIEW_BYTES = 8000  # of an output that does not fit: its file is there for more
NO_OUTPUT = "(no output)"
GAP = "[...]"  # between the two ends of a preview
MAX_STDOUT_BYTES = 8 << 20  # of a task's command, whose JSON is needed whole
MIN_RESULT_BYTES = 100  # less could not name the file that holds the rest
_MIN_BODY_BYTES = 300  # less could not show a line and say how to go on
CONTINUATION_BYTES = bytes(range(0x80, 0xC0))  # in UTF-8, those of a character after its first


class ResultRoom:
    """Shares half of the window among a step's results. What one leaves unused goes to the later ones."""

    def __init__(self, window: int, calls: int) -> None:
        self._most = min(MAX_RESULT_BYTES, window * BYTES_PER_TOKEN // 8)
        self._left = window * BYTES_PER_TOKEN // 2
        self._calls = calls

    def next(self) -> int:
        """Returns the bytes that the next result may have. Calls that run together may each have as many."""
        return max(MIN_RESULT_BYTES, min(self._most, self._left // self._calls))

    def spend(self, text: str) -> None:
        """Counts a result."""
        self._left -= len(text.encode(errors="replace"))
        self._calls -= 1


def body_room(budget: int) -> int:
    """Returns the part of a result's room that its body can count on. The rest is for notes."""
    return budget - min(1500, budget // 4)


def capture_room(budget: int) -> int:
    """Returns how much of each end of an output the guest should keep."""
    return max(body_room(budget), _MIN_BODY_BYTES)


def as_output(text: str) -> Output:
    """Describes a text as the guest would a command's output."""
    data = text.encode(errors="replace")
    return Output(head=data, tail=b"", size=len(data), lines=len(data.splitlines()), saved=False, stopped="")


def fits(output: Output, budget: int) -> bool:
    """Whether an output can be shown whole."""
    return not output.tail and len(output.head.decode(errors="replace").encode()) <= body_room(budget)


def render(output: Output, notes: Sequence[str], budget: int, path: str | None) -> str:
    """Returns a result's text, in at most `budget` bytes. `path` holds the whole output, if it doesn't fit."""
    ending = "\n".join(f"[{note}]" for note in notes).encode(errors="replace")
    if fits(output, budget):
        body = output.head.decode(errors="replace").removesuffix("\n")
    else:
        body = _preview(
            output, min(max(budget - len(ending) - 1, budget // 2), _PREVIEW_BYTES if path else budget), path
        )
    room = budget - len(body.encode()) - 1
    last = ending.decode() if len(ending) <= room else _start(ending, room - 4) + "…]"
    return "\n".join(filter(None, (body, last))) or NO_OUTPUT


def _preview(output: Output, room: int, path: str | None) -> str:
    if room < _MIN_BODY_BYTES:
        return f"[{output.size:,} bytes, in {path}]" if path else "[No room here; repeat this call alone.]"
    size = f"{output.size:,} bytes" + (f" in {plural(output.lines, 'line')}" if output.lines else "")
    where = f"All of it is in {path} (use read or grep)" if path else "The rest could not be saved"
    title = f"[The output is {size}. {where}. Its start and end follow.]"
    room -= len(title.encode()) + len(GAP) + 3
    # Errors and summaries come last, so the end gets the larger share.
    start = _start(output.head, room // 4)
    end = _end(output.tail or output.head, room * 3 // 4).removesuffix("\n")
    whole_lines, _, cut_line = start.rpartition("\n")
    start = whole_lines if len(cut_line) < len(whole_lines) else start
    cut_line, _, whole_lines = end.partition("\n")
    end = whole_lines if len(cut_line) < len(whole_lines) else end
    return "\n".join((title, start, GAP, end))


def _start(data: bytes, room: int) -> str:
    """Returns the start of `data`, cut between characters. It cuts twice, since an undecodable byte grows to three."""
    text = codecs.utf_8_decode(data[: max(room, 0)], "replace", False)[0]
    return text.encode()[: max(room, 0)].decode(errors="ignore")


def _end(data: bytes, room: int) -> str:
    text = data[-max(room, 1) :].lstrip(CONTINUATION_BYTES).decode(errors="replace")
    return text.encode()[-max(room, 1) :].decode(errors="ignore")
