"""Asks the person at the terminal."""

import asyncio
import os
import select
import sys
import termios

from rich.console import Console
from rich.text import Text

from agent_box.runner.approval import Answer, Question
from agent_box.runner.ui.safe import spelt_out

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class TerminalApprover:
    def __init__(self, keyboard: int) -> None:
        self._keyboard = keyboard
        self._console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)

    async def approve(self, question: Question) -> Answer:
        self._describe(question)
        while True:
            # What was typed before the question was on the screen is no answer to it.
            termios.tcflush(self._keyboard, termios.TCIFLUSH)
            self._console.print(Text.assemble(("Allow?", "bold yellow"), " y = yes, n [reason] = no: "), end="")
            line = await self._read_line()
            if line is None:
                self._console.print()
                return Answer(False)
            word, _, reason = line.strip().partition(" ")
            if word.lower() in ("y", "yes") and not reason:
                return Answer(True)
            if word.lower().rstrip(",.:") in ("n", "no"):
                return Answer(False, reason.strip())

    def _describe(self, question: Question) -> None:
        self._console.print()
        target = spelt_out(question.target)
        if question.diff is None:
            self._console.print(Text.assemble((question.tool, "bold"), (f"  {spelt_out(question.reason)}", "dim")))
            self._quote(target, {})
        else:
            self._console.print(Text(f"{question.tool} {target}".replace("\n", "\\n"), "bold"))
            self._quote(spelt_out(question.diff.replace("\r\n", "\n")) or "(no lines change)", _DIFF_STYLES)

    def _quote(self, text: str, styles: dict[str, str]) -> None:
        """Every row has a bar before it, so that no part of the text can pass for our own words."""
        width = max(self._console.width - 3, 10)
        rows = [
            Text.assemble(("│ ", "dim"), row)
            for line in text.split("\n")
            for row in Text(line.expandtabs(4), styles.get(line[:1], "")).wrap(self._console, width, overflow="fold")
        ]
        self._console.print(Text("\n").join(rows), soft_wrap=True)

    async def _read_line(self) -> str | None:
        """None at the end of input. It polls, because macOS can't wait on a terminal with kqueue."""
        while not select.select([self._keyboard], [], [], 0)[0]:
            await asyncio.sleep(0.02)
        return os.read(self._keyboard, 65536).decode(errors="replace") or None
