"""Asks the person at the terminal for approval."""

import asyncio
import os
import select
import sys
import termios
import textwrap

from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from agent_box.runner.enforcement.approver import Answer, Question
from agent_box.runner.util.safe_text import on_one_line, spelt_out, wrapped

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_TITLES = {
    "bash": "The agent wants to run:",
    "job": "The agent wants to send this to a job:",
    "install": "The agent wants to install these system packages, which restarts the sandbox:",
    "setup": "This set-up needs new volumes, so the sandbox's home folder, ignored files and /outputs would go:",
}


class TerminalApprover:
    """An approver that prints each question on stderr and reads the answer from the keyboard."""

    def __init__(self, keyboard: int) -> None:
        self._keyboard = keyboard
        self._console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)

    async def approve(self, question: Question) -> Answer:
        """Shows a question, and asks until the answer is valid. The end of input counts as a no."""
        self._describe(question)
        choices = "y = yes, a = always, n [reason] = no" if question.always else "y = yes, n [reason] = no"
        while True:
            # What was typed before the question was on the screen is no answer to it.
            termios.tcflush(self._keyboard, termios.TCIFLUSH)
            self._console.print(Text.assemble(("Allow?", "bold yellow"), f" {choices}: "), end="")
            line = None
            try:
                line = await read_line(self._keyboard)
            finally:
                if line is None:
                    self._console.print()
            word, _, reason = ("n" if line is None else line).strip().partition(" ")
            word = word.lower()
            if word.rstrip(",.:") in ("n", "no"):
                return Answer(False, reason.strip())
            if word in ("y", "yes") and not reason:
                return Answer(True)
            if word in ("a", "always") and not reason and question.always:
                return Answer(True, always=True)
            self._console.print("Type one of the letters, then Enter.", style="dim")

    def _describe(self, question: Question) -> None:
        self._console.print()
        self._console.print(_title(question), style="bold")
        if question.diff is not None:
            self._quote(spelt_out(question.diff.replace("\r\n", "\n")) or "(no lines change)", _DIFF_STYLES)
        elif question.tool != "net":
            self._quote(spelt_out(question.target), {})
        self._console.print(f"Asked because of {on_one_line(question.reason)}.", style="dim")
        if question.always:
            self._console.print(
                f"Always would allow, in this repo: {on_one_line(', '.join(question.always))}", style="dim"
            )

    def _quote(self, text: str, styles: dict[str, str]) -> None:
        """Prints text with a bar before every row, so that no part of it can pass for our own words."""
        width = max(self._console.width - 3, 10)
        rows = [
            Text.assemble(("┆ " if number else "│ ", "dim"), (row, styles.get(line[:1], "")))
            for line in text.split("\n")
            for number, row in enumerate(_rows(line.expandtabs(4), width))
        ]
        self._console.print(Text("\n").join(rows), soft_wrap=True)


async def read_line(keyboard: int) -> str | None:
    """Reads a line from the terminal; None at the end of input.

    It polls, because macOS can't wait on a terminal with kqueue.
    """
    while not select.select([keyboard], [], [], 0)[0]:
        await asyncio.sleep(0.02)
    return os.read(keyboard, 65536).decode(errors="replace") or None


def confirm(text: str) -> bool:
    """Asks for a yes or no, before the session starts."""
    print(wrapped(text, sys.stderr), file=sys.stderr)
    termios.tcflush(0, termios.TCIFLUSH)
    print("Allow? y = yes, n = no: ", end="", file=sys.stderr, flush=True)
    return os.read(0, 65536).strip().lower() in (b"y", b"yes")


def _rows(line: str, width: int) -> list[str]:
    """Wraps a line, between words where it can, and keeps every space."""
    parts = textwrap.wrap(line, width, drop_whitespace=False, break_on_hyphens=False)
    return [row for part in parts for row in chop_cells(part, width)] or [""]


def _title(question: Question) -> str:
    target = on_one_line(question.target)
    if question.done:
        return f"A command changed {target}. Unless you allow it, that is rolled back."
    if question.tool == "net":
        return f"The sandbox wants to connect to {target}."
    if question.tool in _TITLES and question.diff is None:
        return _TITLES[question.tool]
    if question.diff is not None:
        return f"The agent wants to {question.tool} {target}:"
    return f"The agent wants to call {question.tool}:"
