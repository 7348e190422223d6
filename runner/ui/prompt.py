"""Reads the user's next message."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from prompt_toolkit.application import Application, get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, ThreadedCompleter
from prompt_toolkit.filters import has_focus, is_searching
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.output import create_output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from agent_box.runner.ui.approval import read_line
from agent_box.runner.ui.rows import said, status_line
from agent_box.runner.ui.screen import Screen

_PLAIN = "bg:default fg:default noreverse"
_STYLE = {
    "mark": "bold ansicyan",
    "quiet": "dim",
    "completion-menu": _PLAIN,
    "completion-menu.completion.current": f"{_PLAIN} bold ansicyan reverse",
    "completion-menu.meta.completion": f"{_PLAIN} dim",
    "completion-menu.meta.completion.current": f"{_PLAIN} nodim",
    "scrollbar.background": _PLAIN,
    "scrollbar.button": "bg:ansibrightblack",
}


class Prompt:
    """Reads messages at the terminal, and keeps them in a history file with secrets masked."""

    def __init__(self, screen: Screen, history: Path, mask: Callable[[str], str]) -> None:
        history.touch(mode=0o600)
        self._screen = screen
        self._history = history
        self._mask = mask

    async def read(self, completer: Completer, status: Sequence[str]) -> str | None:
        """Returns the user's next message; None when the user leaves."""
        screen = self._screen
        screen.gap()
        screen.draw()
        if not screen.animated:
            return await self._read_plainly(status)
        history = FileHistory(self._history)
        try:
            message = await _Editor(history, completer, status).run()
        except EOFError:
            return None
        if message:
            history.store_string(self._mask(message).encode(errors="replace").decode())
            screen.print(said(message))
        return message

    async def _read_plainly(self, status: Sequence[str]) -> str | None:
        """Reads a message without the editor, for a terminal that can't move its cursor."""
        self._screen.print(status_line(status, self._screen.console.width))
        message = ""
        while True:
            print("  " if message else "> ", end="", file=sys.stderr, flush=True)
            if (line := await read_line(0)) is None:
                print(file=sys.stderr)
                return None
            if not line.endswith("\\\n"):
                return (message + line).strip()
            message += line[:-2] + "\n"


class _Editor:
    """Edits one message between two rules, with the completions and the status line below.

    It leaves nothing on the screen.
    """

    def __init__(self, history: FileHistory, completer: Completer, status: Sequence[str]) -> None:
        self._status = status
        self._leaving = False
        self._buffer = Buffer(history=history, completer=ThreadedCompleter(completer), complete_while_typing=True)
        self._buffer.on_text_changed += self._stay

    async def run(self) -> str | None:
        """Returns the message once it is entered; None if the user leaves."""
        search = SearchToolbar()
        text = Window(
            BufferControl(self._buffer, search_buffer_control=search.control, preview_search=True),
            get_line_prefix=lambda line, wrap: [("class:mark", "  " if line or wrap else "> ")],
            wrap_lines=True,
            dont_extend_height=True,
        )
        rule = Window(char="─", height=1, style="class:quiet")
        footer = Window(FormattedTextControl(self._footer), height=1, style="class:quiet")
        rows = HSplit([rule, text, rule, search, CompletionsMenu(max_height=9), footer], align=VerticalAlign.TOP)
        application: Application[str | None] = Application(
            layout=Layout(rows, text),
            style=Style.from_dict(_STYLE),
            key_bindings=self._keys(),
            erase_when_done=True,
            output=create_output(sys.stderr),
        )
        return await application.run_async(handle_sigint=False, set_exception_handler=False)

    def _footer(self) -> str:
        width = get_app().output.get_size().columns - 3
        return "  " + ("Ctrl-C again to leave" if self._leaving else status_line(self._status, width))

    def _stay(self, _: Buffer) -> None:
        self._leaving = False

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        editing = has_focus(self._buffer) & ~is_searching
        keys.add("enter", filter=editing)(self._enter)
        keys.add("c-c", filter=editing)(self._clear_or_leave)
        keys.add("c-d", filter=editing)(self._delete_or_leave)
        keys.add("tab", filter=editing)(self._complete)
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        for newline in (["c-j"], ["escape", "enter"]):
            keys.add(*newline, filter=editing)(lambda _: self._buffer.insert_text("\n"))
        return keys

    def _enter(self, event: KeyPressEvent) -> None:
        buffer = self._buffer
        if buffer.complete_state and buffer.complete_state.current_completion and not buffer.text.startswith("/"):
            buffer.complete_state = None
        elif buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif buffer.text.strip():
            event.app.exit(result=buffer.text.strip())

    def _complete(self, _: KeyPressEvent) -> None:
        state = self._buffer.complete_state
        if not state:
            self._buffer.start_completion(select_first=True)
        elif len(state.completions) == 1:
            self._buffer.apply_completion(state.completions[0])
        else:
            self._buffer.complete_next()

    def _clear_or_leave(self, event: KeyPressEvent) -> None:
        if self._leaving:
            event.app.exit(result=None)
        self._leaving = not self._buffer.text
        self._buffer.save_to_undo_stack()
        self._buffer.text = ""

    def _delete_or_leave(self, event: KeyPressEvent) -> None:
        if self._buffer.text:
            self._buffer.delete()
        else:
            event.app.exit(result=None)
