"""Changes to files as people read them: numbered, coloured and cut to size."""

import difflib
import io
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from rich.console import RenderableType
from rich.text import Text

from agent_box.runner.ui.rows import Hanging
from agent_box.runner.util.safe_text import on_one_line, spelt_out
from agent_box.runner.util.text import name_list, plural, shorten
from agent_box.runner.workspace.tree import Change, Entry

_MAX_BYTES = 1 << 20
_MAX_PAIRS = 4_000_000  # of lines to compare; past it, difflib would hold up the turn
_CONTEXT = 2
_BRIEF_FILES = 4
_BRIEF_ROWS = 20
_BRIEF_CHARACTERS = 300
_STYLES = {"+": "green", "-": "red", " ": "dim", "⋮": "dim"}

Content = Callable[[Entry], bytes]  # gives a file's bytes, with secrets masked
Row = tuple[int, str, str]  # a line's number, its sign and its text


def show_changes(changes: Sequence[Change], content: Content, *, brief: bool) -> Iterator[RenderableType]:
    """Yields each file's title and changed lines. With `brief`, only the first files and rows."""
    shown = changes[:_BRIEF_FILES] if brief else changes
    for change in shown:
        before = _lines(change.before, content)
        after = _lines(change.after, content)
        title = Text.assemble((on_one_line(change.path), "bold"), (_what_became(change), "dim"))
        if before is None or after is None:
            yield Hanging("  ", title.append(" (binary or large)", "dim"))
            continue
        rows = list(compare(before, after))
        for sign in "+-":
            if number := sum(row[1] == sign for row in rows):
                title.append(f" {sign}{number:,}", _STYLES[sign])
        yield Hanging("  ", title)
        if change.after or not brief:
            yield from _numbered(rows, brief)
    if rest := [change.path for change in changes[len(shown) :]]:
        yield Hanging("  ", Text(f"… and {plural(len(rest), 'more file')}: {name_list(rest)}", "dim"))


def compare(before: list[str], after: list[str]) -> Iterator[Row]:
    """Yields the rows of a diff, with a little context."""
    start = max(_shared(before, after) - _CONTEXT, 0)
    end = max(_shared(before[start:][::-1], after[start:][::-1]) - 2 * _CONTEXT, 0)
    old = before[start : len(before) - end]
    new = after[start : len(after) - end]
    groups: Sequence[Sequence[tuple[str, int, int, int, int]]] = [[("replace", 0, len(old), 0, len(new))]]
    if len(old) * len(new) <= _MAX_PAIRS:
        groups = list(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT))
    for number, group in enumerate(groups):
        if number:
            yield 0, "⋮", ""
        for kind, old_from, old_to, new_from, new_to in group:
            if kind != "equal":
                yield from ((start + at + 1, "-", old[at]) for at in range(old_from, old_to))
            sign = " " if kind == "equal" else "+"
            yield from ((start + at + 1, sign, new[at]) for at in range(new_from, new_to))


def _shared(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _numbered(rows: list[Row], brief: bool) -> Iterator[RenderableType]:
    shown = rows[:_BRIEF_ROWS] if brief and len(rows) > _BRIEF_ROWS + 1 else rows
    digits = len(str(max((row[0] for row in shown), default=0)))
    for number, sign, line in shown:
        line = line.removesuffix("\n").removesuffix("\r")
        margin = Text.assemble((f"  {number or '':>{digits + 2}} ", "dim"), (f"{sign} ", _STYLES[sign]))
        if brief:
            line = shorten(line, _BRIEF_CHARACTERS)
        yield Hanging(margin, Text(spelt_out(line).expandtabs(4), _STYLES[sign]))
    if len(shown) < len(rows):
        yield Text(f"    … {plural(len(rows) - len(shown), 'more line')}", "dim")


def _lines(entry: Entry | None, content: Content) -> list[str] | None:
    """Returns a file's lines; None if it is binary or too large to show."""
    if entry is None:
        return []
    if entry.size > _MAX_BYTES:
        return None
    data = content(entry)
    if b"\0" in data:
        return None
    return list(io.StringIO(data.decode(errors="replace"), newline="\n"))


def _what_became(change: Change) -> str:
    if change.after is None:
        return " deleted"
    if change.before is None:
        return " new link" if change.after.kind == "link" else " new"
    return "" if change.before.kind == change.after.kind else f" {change.before.kind} to {change.after.kind}"
