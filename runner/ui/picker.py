"""Lets the user pick a session from a list, which typing narrows."""

import sys
import time
from collections.abc import Sequence

from prompt_toolkit.application import Application, get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.output import create_output

from agent_box.runner.archive.listing import Summary
from agent_box.runner.ui.session_table import table

_ROWS = 10


def matching(sessions: Sequence[Summary], search: str) -> list[Summary]:
    """Returns the sessions whose id, status or task holds every word."""
    words = search.lower().split()
    return [
        each for each in sessions if all(word in f"{each.session} {each.status} {each.title}".lower() for word in words)
    ]


class Picker:
    """The list and its search line. It leaves nothing on the screen."""

    def __init__(self, sessions: Sequence[Summary], search: str = "") -> None:
        self._sessions = sessions
        self._place = 0
        self._search = Buffer(multiline=False, on_text_changed=lambda _: self._move(-self._place))
        self._search.insert_text(search, fire_event=False)

    async def run(self) -> str | None:
        """Returns the chosen session's id; None if the user chose none."""
        keys = KeyBindings()
        keys.add("up")(lambda _: self._move(-1))
        keys.add("down")(lambda _: self._move(1))
        keys.add("enter")(self._choose)
        for key in ("escape", "c-c", "c-d"):
            keys.add(key, eager=True)(lambda event: event.app.exit(result=None))
        line = Window(BufferControl(self._search), height=1, get_line_prefix=lambda *_: [("bold ansicyan", "Search> ")])
        rows = Window(FormattedTextControl(self._rows), dont_extend_height=True)
        application: Application[str | None] = Application(
            layout=Layout(HSplit([line, rows], align=VerticalAlign.TOP), line),
            key_bindings=keys,
            erase_when_done=True,
            output=create_output(sys.stderr),
        )
        return await application.run_async(handle_sigint=False, set_exception_handler=False)

    def _found(self) -> list[Summary]:
        return matching(self._sessions, self._search.text)

    def _move(self, steps: int) -> None:
        self._place = max(min(self._place + steps, len(self._found()) - 1), 0)

    def _choose(self, event: KeyPressEvent) -> None:
        if found := self._found():
            event.app.exit(result=found[self._place].session)

    def _rows(self) -> StyleAndTextTuples:
        found = self._found()
        first = max(self._place - _ROWS + 1, 0)
        heading, *lines = table(found[first : first + _ROWS], time.time(), get_app().output.get_size().columns - 1)
        rows: StyleAndTextTuples = [
            ("reverse" if n == self._place else "", f"{line}\n") for n, line in enumerate(lines, first)
        ]
        footer = f"{len(found)} of {len(self._sessions)} sessions. Up and Down choose, Enter resumes, Esc leaves."
        return [("dim", f"{heading}\n"), *rows, ("dim", footer)]
