"""Asks the person at the terminal for approval."""

import asyncio
import contextlib
import sys
import textwrap
from collections.abc import Collection

from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from agent_box.runner.enforcement.approver import Answer, Question
from agent_box.runner.ui.answer_keys import WORDS, NoAnswer, read_answer
from agent_box.runner.ui.keyboard import Key, Keyboard, Listener
from agent_box.runner.ui.questions import diff_text, title
from agent_box.runner.util.safe_text import on_one_line, spelt_out

PAUSE_SECONDS = 1  # without a key, before a question is put to someone who was typing
_READING_SECONDS = 0.4  # from a question's first row until a key can answer it
_READING_WITH_DRAFT = 2  # the same, for someone who may only be thinking of how their message goes on
_MOST_LINES = 50  # of a diff that is shown unfolded
_SESSION = {
    "edit": "For fewer questions, s allows all edits in this session, as edit mode does.",
    "effects": "For fewer questions, s lets commands run unasked in this session, inside the sandbox. "
    "If edits need your approval, so does what a command changes.",
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class StillTyping(Exception):
    """The keys were meant for the input line, which has them now. The question is to be put again."""


class TerminalApprover:
    """An approver that prints each question on stderr, and takes one key as the answer."""

    def __init__(self, keyboard: Keyboard) -> None:
        self.keyboard = keyboard
        self._console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
        self._has_shown_the_way = False
        self._shown: Question | None = None  # the last that was described

    async def approve(self, question: Question) -> Answer:
        """Shows a question, and asks until it is answered. The end of input counts as a no.

        Raises `StillTyping` if other keys come and something else was listening for them.
        """
        folded = len((question.diff or "").split("\n")) > _MOST_LINES
        offered = {"y": True, "s": question.session, "a": question.always, "v": folded}
        choices = [letter for letter, is_offered in offered.items() if is_offered]
        keys: asyncio.Queue[Key] = asyncio.Queue()
        with self.keyboard.listening(keys.put_nowait) as line:
            try:
                if question is not self._shown:
                    self._describe(question, folded)
                    self._shown = question
                while (given := await self._ask(choices, keys, line)) in ("", "v"):
                    if given:
                        self._quote(diff_text(question), _DIFF_STYLES)
            finally:
                _pass_on(keys, line)
        if given.startswith("n"):
            return Answer(False, given[2:])
        return Answer(True, always=given == "a", session=given == "s")

    async def _ask(self, choices: Collection[str], keys: asyncio.Queue[Key], line: Listener | None) -> str:
        """Asks once, and returns what `read_answer` does; empty if there was no answer."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_READING_WITH_DRAFT if self.keyboard.has_draft else _READING_SECONDS):
                while not (line and keys.qsize()):
                    await asyncio.sleep(0.02)
                raise StillTyping
        await self.keyboard.pause(PAUSE_SECONDS)
        if line and keys.qsize():
            raise StillTyping
        _pass_on(keys, None)  # what was typed before the question could be read is no answer to it
        listed = ", ".join([*(f"{letter} = {WORDS[letter]}" for letter in choices), "n [reason] Enter = no"])
        self._console.print(Text.assemble(("Allow?", "bold yellow"), f" {listed}: "), end="")
        try:
            given = await read_answer(keys, choices, lambda text: print(text, end="", file=sys.stderr, flush=True))
            self.keyboard.last_key_at = 0  # an answer is no typing for the next question to wait out
            return given
        except NoAnswer as other:
            if line:
                for key in other.keys:
                    line(key)
                raise StillTyping from None
            if any(key.name == "escape" for key in other.keys):
                return "n "
            return ""
        finally:
            self._console.print()

    def _describe(self, question: Question, folded: bool) -> None:
        console = self._console
        console.print()
        console.print(title(question), style="bold")
        if question.diff is not None:
            lines = diff_text(question).split("\n")
            self._quote("\n".join(lines[: _MOST_LINES - 10] if folded else lines), _DIFF_STYLES)
            if folded:
                console.print(f"… and {len(lines) - _MOST_LINES + 10:,} more lines, which v shows.", style="yellow")
        elif question.tool not in ("net", "plan"):
            self._quote(spelt_out(question.target), {})
        if question.reason:
            console.print(f"Asked because of {on_one_line(question.reason)}.", style="dim")
        if question.session:
            console.print(_SESSION[question.session], style="dim" if self._has_shown_the_way else "cyan")
            self._has_shown_the_way = True
        if question.always:
            console.print(f"Always would allow, in this repo: {on_one_line(', '.join(question.always))}", style="dim")

    def _quote(self, text: str, styles: dict[str, str]) -> None:
        """Prints text with a bar before every row, so that no part of it can pass for our own words."""
        width = max(self._console.width - 3, 10)
        rows = [
            Text.assemble(("┆ " if number else "│ ", "dim"), (row, styles.get(line[:1], "")))
            for line in text.split("\n")
            for number, row in enumerate(_rows(line.expandtabs(4), width))
        ]
        self._console.print(Text("\n").join(rows), soft_wrap=True)


def _pass_on(keys: asyncio.Queue[Key], line: Listener | None) -> None:
    while not keys.empty():
        key = keys.get_nowait()
        if line:
            line(key)


def _rows(line: str, width: int) -> list[str]:
    """Wraps a line, between words where it can, and keeps every space."""
    parts = textwrap.wrap(line, width, drop_whitespace=False, break_on_hyphens=False)
    return [row for part in parts for row in chop_cells(part, width)] or [""]
