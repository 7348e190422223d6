"""Small pieces of layout that the terminal's parts share."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

from agent_box.runner.util.safe_text import on_one_line, stripped
from agent_box.runner.util.text import plural

_WIDEST = 1000


class Hanging:
    """Content behind a margin, which is blank after the first row."""

    def __init__(self, margin: Text | str, content: RenderableType) -> None:
        self._margin = Text.assemble(margin)
        self._content = content

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = self._margin.cell_len
        narrower = options.update_width(max(options.max_width - width, 1))
        for number, line in enumerate(console.render_lines(self._content, narrower, pad=False, new_lines=True)):
            if number:
                yield Segment(" " * width)
            else:
                yield from self._margin.render(console)
            yield from line


def one_row(*parts: str | tuple[str, str]) -> Text:
    """Joins styled parts into one row, which is cut with an ellipsis and never wrapped."""
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def output_rows(text: str, most: int, *, counted: bool = True, of: int | None = None) -> list[Text]:
    """Returns the last `most` rows of a program's output.

    With `counted`, a row above them says how many were left out, also `of` those that `text` no longer has. Of a
    progress bar, which rewrites its line, only the last state is left.
    """
    lines = text.rstrip().split("\n") if text.strip() else []
    left_out = max(len(lines), of or 0) - most
    if counted and left_out > 1:  # a count of one would take the room of the line itself
        lines = [f"… {plural(left_out, 'more line')}", *lines[-most:]]
    elif not counted:
        lines = lines[-most:]
    latest = (stripped(line.rstrip("\r").rpartition("\r")[2])[:_WIDEST].expandtabs(4) for line in lines)
    return [one_row(("  │ ", "dim"), (line, "dim")) for line in latest]


def said(message: str, most: int = 12) -> RenderableType:
    """Renders the user's message, cut to `most` lines."""
    lines = stripped(message).expandtabs(4).split("\n")
    text = Text("\n".join(line[:_WIDEST] for line in lines[:most]), "bold")
    if len(lines) > most:
        text.append(f"\n… {plural(len(lines) - most, 'more line')}", "not bold dim")
    return Hanging(Text("> ", "bold cyan"), text)


def status_line(parts: Sequence[str], width: int) -> str:
    """Joins the parts of the status line to fit `width`.

    The longest part, which is the model's name, gives way so that the figures stay.
    """
    shown = [on_one_line(part) for part in parts]
    if (excess := cell_len(" · ".join(shown)) - width) > 0:
        longest = max(shown, key=cell_len)
        shown[shown.index(longest)] = set_cell_size(longest, max(cell_len(longest) - excess - 1, 0)) + "…"
    return " · ".join(shown)
