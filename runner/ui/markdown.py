"""Markdown that arrives in pieces: each block is handed over once, when no later text can change it."""

from itertools import pairwise
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.styled import Styled
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from agent_box.runner.util.safe_text import stripped, without_unfinished

_PREVIEW_CHARACTERS = 8000


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Rule(markdown.HorizontalRule):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text("─" * min(options.max_width, 40), "dim")


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        text = Syntax(code, self.lexer_name, theme="ansi_dark").highlight(code)
        text.rstrip()
        text.no_wrap = False
        yield Padding(text, (0, 0, 0, 2))


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"  # and not an ellipsis, which loses words
            yield table


class _Block(markdown.Markdown):
    elements: ClassVar[dict[str, type[markdown.MarkdownElement]]] = markdown.Markdown.elements | {
        "heading_open": _Heading, "fence": _Code, "code_block": _Code, "table_open": _Table, "hr": _Rule,
    }  # fmt: skip

    def __init__(self, source: str, parser: MarkdownIt) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = parser.parse(source)
        for token in self.parsed:
            for child in token.children or ():
                if child.type == "softbreak":  # a model that starts a new line means it
                    child.type = "hardbreak"


class _Tight:
    """Renders content without the blank rows that rich puts around some kinds of block."""

    def __init__(self, content: RenderableType) -> None:
        self._content = content

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(self._content, options, pad=False, new_lines=True)
        filled = [number for number, line in enumerate(lines) if any(part.text.strip() for part in line)]
        if filled:
            for line in lines[filled[0] : filled[-1] + 1]:
                yield from line


class MarkdownStream:
    """Collects streamed Markdown, and hands it over block by block."""

    def __init__(self, style: str = "none") -> None:
        # What these rules match would be hidden or decoded; without them it is shown as it was written.
        hiding = ["html_block", "html_inline", "image", "reference", "entity"]
        self._parser = MarkdownIt().enable(["strikethrough", "table"]).disable(hiding)
        self.style = style
        self._lines: list[str] = []  # whole and clean, from the start of the open block
        self._rest = ""  # as it came, since it may end within an escape sequence

    def add(self, text: str) -> None:
        """Takes the next piece of text."""
        *whole, self._rest = (self._rest + text).split("\n")
        self._lines += map(stripped, whole)

    def finished(self, *, ended: bool = False) -> list[RenderableType]:
        """Removes and returns the blocks that another has followed or, once the text has `ended`, all of them."""
        if ended:
            self._rest = without_unfinished(self._rest)
            self.add("\n")
        lines = self._lines
        tokens = self._parser.parse("\n".join(lines))
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        if ended or not starts:
            starts.append(len(lines))
        self._lines = lines[starts[-1] :]
        return [self._block(lines[start:end]) for start, end in pairwise(starts)]

    def preview(self, height: int) -> RenderableType | None:
        """Returns the open block, or enough of it to fill `height` rows.

        Its first lines stay, since they say what kind it is.
        """
        lines = [*self._lines, stripped(without_unfinished(self._rest))]
        if not any(line.strip() for line in lines):
            return None
        lines = [*lines[:2], *lines[2:][-height:]]
        if sum(map(len, lines)) > _PREVIEW_CHARACTERS:
            return Text("\n".join(lines)[-_PREVIEW_CHARACTERS:], self.style)
        return self._block(lines)

    def _block(self, lines: list[str]) -> RenderableType:
        return Styled(_Tight(_Block("\n".join(lines), self._parser)), self.style)
