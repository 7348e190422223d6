"""Reads the user's next message."""

import asyncio
import contextlib
import os
import select
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from prompt_toolkit.application import Application, get_app, in_terminal, run_in_terminal
from prompt_toolkit.application.current import set_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, ThreadedCompleter
from prompt_toolkit.filters import has_focus, is_searching
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input import Input
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.output import create_output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from agent_box.runner.ui.keyboard import Key, keys_of
from agent_box.runner.ui.pastes import Pastes
from agent_box.runner.ui.rows import said, status_line
from agent_box.runner.ui.view import View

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

    def __init__(self, view: View, history: Path, mask: Callable[[str], str], pastes: Pastes) -> None:
        history.touch(mode=0o600)
        self._view = view
        self._screen = view.screen
        self._history = history
        self._mask = mask
        self._pastes = pastes
        self._typed_ahead: list[KeyPress] = []

    async def read(self, completer: Completer, status: Sequence[str], draft: str = "") -> str | None:
        """Returns the user's next message, which starts as `draft`; None when the user leaves.

        The view's questions must be held. They are taken only while the prompt can make way for them.
        """
        screen = self._screen
        screen.gap()
        screen.draw()
        if not screen.animated:
            self._view.take_questions()
            return await self._read_plainly(status)
        editor = _Editor(FileHistory(self._history), completer, status, self._pastes)
        editor.buffer.insert_text(draft, fire_event=False)
        editor.buffer.on_text_changed += self._note_typing
        if self._view.keyboard:
            self._view.keyboard.has_draft = bool(draft)
        application = editor.application()
        self._screen.above_editor = lambda write: _above(application, write)
        self._view.from_editor = lambda: self._from_editor(application, editor.buffer)
        application.pre_run_callables.append(lambda: self._take_questions_during(application))
        try:
            with application.input.raw_mode():
                _restore_enters(application.input)
                message = await application.run_async(handle_sigint=False, set_exception_handler=False)
        except EOFError:
            return None
        finally:
            self._screen.above_editor = None
            self._view.from_editor = contextlib.nullcontext
        self._typed_ahead = get_typeahead(application.input)
        if self._view.keyboard:
            self._view.keyboard.last_key_at = 0  # the message is whole, so no question need wait for more of it
        if message:
            message = self._pastes.unfolded(message).strip()
            self.remember(message)
        return message

    def take_typed_ahead(self) -> list[Key]:
        """Returns the keys that came right behind the last message, once."""
        presses, self._typed_ahead = self._typed_ahead, []
        return list(keys_of(presses))

    def remember(self, message: str) -> None:
        """Shows a message as said, and adds it to the history."""
        FileHistory(self._history).store_string(self._mask(message).encode(errors="replace").decode())
        self._screen.print(said(message))

    def _take_questions_during(self, application: Application[str | None]) -> None:
        assert application.future, "it is running"
        application.future.add_done_callback(lambda _: self._view.hold_questions())
        self._view.take_questions()

    @contextlib.asynccontextmanager
    async def _from_editor(self, application: Application[str | None], buffer: Buffer) -> AsyncIterator[None]:
        """Lends the terminal to a question. Whatever text is no answer goes into the message."""

        def take(key: Key) -> None:
            if key.name in ("text", "paste"):
                buffer.insert_text(self._pastes.folded(key.text))

        keyboard = self._view.keyboard
        with set_app(application):
            async with in_terminal():
                with keyboard.listening(take) if keyboard else contextlib.nullcontext():
                    yield

    def _note_typing(self, buffer: Buffer) -> None:
        if self._view.keyboard:
            self._view.keyboard.has_draft = bool(buffer.text)
            self._view.keyboard.last_key_at = time.monotonic()

    async def _read_plainly(self, status: Sequence[str]) -> str | None:
        """Reads a message without the editor, for a terminal that can't move its cursor."""
        self._screen.print(status_line(status, self._screen.console.width))
        message = ""
        while True:
            print("  " if message else "> ", end="", file=sys.stderr, flush=True)
            if (line := await _read_line()) is None:
                print(file=sys.stderr)
                return None
            if not line.endswith("\\\n"):
                return (message + line).strip()
            message += line[:-2] + "\n"


def _restore_enters(terminal: Input) -> None:
    """Hands the editor what was typed before the terminal was raw, with each Enter as Enter.

    The terminal has made a line feed of it, which the editor would take for Ctrl-J.
    """
    enter = KeyPress(Keys.Enter, "\r")
    while presses := terminal.read_keys():
        store_typeahead(terminal, [enter if press.key == Keys.ControlJ else press for press in presses])


def _above(application: Application[str | None], write: Callable[[], None]) -> None:
    """Writes rows that stay, and draws the editor again below them."""
    with set_app(application):
        run_in_terminal(write)


async def _read_line() -> str | None:
    """Reads a line; None at the end of input. It polls, because macOS can't wait on a terminal with kqueue."""
    while not select.select([0], [], [], 0)[0]:
        await asyncio.sleep(0.02)
    return os.read(0, 65536).decode(errors="replace") or None


class _Editor:
    """Edits one message between two rules, with the completions and the status line below.

    It leaves nothing on the screen.
    """

    def __init__(self, history: FileHistory, completer: Completer, status: Sequence[str], pastes: Pastes) -> None:
        self._status = status
        self._pastes = pastes
        self._leaving = False
        self.buffer = Buffer(history=history, completer=ThreadedCompleter(completer), complete_while_typing=True)
        self.buffer.on_text_changed += self._stay

    def application(self) -> Application[str | None]:
        """Makes the program that returns the message once it is entered; None if the user leaves."""
        search = SearchToolbar()
        text = Window(
            BufferControl(self.buffer, search_buffer_control=search.control, preview_search=True),
            get_line_prefix=lambda line, wrap: [("class:mark", "  " if line or wrap else "> ")],
            wrap_lines=True,
            dont_extend_height=True,
        )
        rule = Window(char="─", height=1, style="class:quiet")
        footer = Window(FormattedTextControl(self._footer), height=1, style="class:quiet")
        rows = HSplit([rule, text, rule, search, CompletionsMenu(max_height=9), footer], align=VerticalAlign.TOP)
        return Application(
            layout=Layout(rows, text),
            style=Style.from_dict(_STYLE),
            key_bindings=self._keys(),
            erase_when_done=True,
            output=create_output(sys.stderr),
        )

    def _footer(self) -> str:
        width = get_app().output.get_size().columns - 3
        return "  " + ("Ctrl-C again to leave" if self._leaving else status_line(self._status, width))

    def _stay(self, _: Buffer) -> None:
        self._leaving = False

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        editing = has_focus(self.buffer) & ~is_searching
        keys.add("enter", filter=editing)(self._enter)
        keys.add("c-c", filter=editing)(self._clear_or_leave)
        keys.add("c-d", filter=editing)(self._delete_or_leave)
        keys.add("tab", filter=editing)(self._complete)
        keys.add(Keys.BracketedPaste, filter=editing)(
            lambda event: self.buffer.insert_text(self._pastes.folded(event.data))
        )
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        for newline in (["c-j"], ["escape", "enter"]):
            keys.add(*newline, filter=editing)(lambda _: self.buffer.insert_text("\n"))
        return keys

    def _enter(self, event: KeyPressEvent) -> None:
        buffer = self.buffer
        if buffer.complete_state and buffer.complete_state.current_completion and not buffer.text.startswith("/"):
            buffer.complete_state = None
        elif buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif buffer.text.strip():
            event.app.exit(result=buffer.text.strip())

    def _complete(self, _: KeyPressEvent) -> None:
        state = self.buffer.complete_state
        if not state:
            self.buffer.start_completion(select_first=True)
        elif len(state.completions) == 1:
            self.buffer.apply_completion(state.completions[0])
        else:
            self.buffer.complete_next()

    def _clear_or_leave(self, event: KeyPressEvent) -> None:
        if self._leaving:
            event.app.exit(result=None)
        self._leaving = not self.buffer.text
        self.buffer.save_to_undo_stack()
        self.buffer.text = ""

    def _delete_or_leave(self, event: KeyPressEvent) -> None:
        if self.buffer.text:
            self.buffer.delete()
        else:
            event.app.exit(result=None)
