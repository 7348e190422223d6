"""A terminal with normal scrollback: rows that stay, and below them a few that are redrawn in place."""

import contextlib
import os
import termios
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.theme import Theme

from agent_box.runner.util.safe_text import stripped

_ERASE_ROW = "\x1b[2K"
_ERASE_BELOW = "\x1b[J"
_HIDE_CURSOR = "\x1b[?25l"
_SHOW_CURSOR = "\x1b[?25h"
_WRAP_OFF = "\x1b[?7l"
_WRAP_ON = "\x1b[?7h"
_LOCAL_MODES = 3  # in the list that termios gives
# No backgrounds and only the terminal's own sixteen colours, so that it suits a light theme too.
_THEME = {
    "markdown.code": "cyan", "markdown.code_block": "none", "markdown.block_quote": "italic",
    "markdown.h1": "bold underline", "markdown.h2": "bold", "markdown.h3": "bold", "markdown.h4": "bold",
}  # fmt: skip


class Screen:
    """Writes rows that stay, and redraws the live rows below them.

    Between writes the cursor rests at the start of the live rows, so a resize can't make us lose them.
    """

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self.console = Console(file=out, markup=False, highlight=False, emoji=False, theme=Theme(_THEME))
        self.animated = self.console.is_terminal and not self.console.is_dumb_terminal
        self._waiting: list[str] = []
        self._live: list[str] = []
        self._after_gap = True
        self._lent = False
        self.above_editor: Callable[[Callable[[], None]], object] | None = None  # writes while the prompt is shown
        self._modes: list[Any] | None = None  # the keyboard's own, while its echo is off

    def rows(self, content: RenderableType) -> list[str]:
        """Renders content as rows for the terminal.

        It is the only way there: whatever `content` holds, the result has no escape but our styles.
        """
        lines = self.console.render_lines(content, pad=False)
        return ["".join(map(self._styled, _trimmed(line))) for line in lines]

    def add(self, *contents: RenderableType) -> None:
        """Queues rows that stay. They appear at the next `draw`."""
        for content in contents:
            if rows := self.rows(content):
                self._waiting += rows
                self._after_gap = not rows[-1]

    def gap(self) -> None:
        """Queues one blank row, however often it is asked for."""
        if not self._after_gap:
            self._waiting.append("")
        self._after_gap = True

    def print(self, *contents: RenderableType) -> None:
        """Writes rows that stay, at once."""
        self.add(*contents)
        self.draw()

    def draw(self, live: Sequence[str] = ()) -> None:
        """Writes the queued rows, and replaces the live ones.

        It does so in one write, and over the old rows without clearing them first, so that nothing flickers.
        """
        if self._lent:
            return
        # A row that scrolled off the top could never be redrawn.
        live = list(live[-max(self.console.height - 1, 1) :]) if self.animated else []
        if live == self._live and not self._waiting:
            return
        erase = _ERASE_ROW if self._live else ""
        text = "".join(f"{erase}{row}\n" for row in self._waiting)
        if live:
            back = f"\x1b[{len(live) - 1}A" if len(live) > 1 else ""
            rows = "\n".join(_ERASE_ROW + row for row in live)
            text = f"{_HIDE_CURSOR}{text}{_WRAP_OFF}{rows}{_ERASE_BELOW}{_WRAP_ON}\r{back}"
        elif self._live:
            text += _ERASE_BELOW + _SHOW_CURSOR
        self._waiting = []
        self._live = live
        self._set_echo(not live)
        if self.above_editor:
            self.above_editor(lambda: self.write(text))
        else:
            self.write(text)

    def write(self, text: str) -> None:
        """Writes text of our own as it is."""
        with contextlib.suppress(OSError):  # the terminal has hung up, and the session must still be closed
            self._out.write(text)
            self._out.flush()

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Lends the terminal to a question. The live rows go, and whatever is added meanwhile waits."""
        self.draw()
        self._lent = True
        try:
            yield
        finally:
            self._lent = False
            self._after_gap = False

    def _styled(self, segment: Segment) -> str:
        text = stripped(segment.text)
        if not (segment.style and self.animated):
            return text
        style = segment.style.update_link(None)
        if self.console.no_color:
            style = style.without_color
        return style.render(text, color_system=ColorSystem.STANDARD)

    def _set_echo(self, on: bool) -> None:
        """Turns the keyboard's echo on or off.

        Keys typed ahead would move the cursor. Unechoed, they wait for the next prompt.
        """
        with contextlib.suppress(OSError, termios.error):
            terminal = self._out.fileno()
            if on and self._modes:
                modes = self._modes
                self._modes = None
                termios.tcsetattr(terminal, termios.TCSANOW, modes)
            # In the background, or before a pager, the keyboard is another program's.
            elif not (on or self._modes) and os.isatty(1) and os.tcgetpgrp(terminal) == os.getpgrp():
                self._modes = termios.tcgetattr(terminal)
                quiet = list(self._modes)
                quiet[_LOCAL_MODES] &= ~termios.ECHO
                termios.tcsetattr(terminal, termios.TCSANOW, quiet)


def _trimmed(line: list[Segment]) -> list[Segment]:
    """Removes a row's padding, which would be copied with the text and would wrap when the window shrinks."""
    while line and not line[-1].text.strip():
        line = line[:-1]
    return [*line[:-1], Segment(line[-1].text.rstrip(), line[-1].style)] if line else []
