"""The input line that stays live while the agent works, and the messages that were queued on it."""

import re
from collections.abc import Callable, Sequence
from typing import Protocol

from rich.console import RenderableType
from rich.text import Text

from agent_box.runner.ui.keyboard import Key
from agent_box.runner.ui.pastes import Pastes
from agent_box.runner.ui.rows import Hanging, one_row
from agent_box.runner.util.safe_text import stripped

COMMAND = re.compile(r"(/(?:\w[\w.:-]*|\?)?)(?:\s+(.*))?", re.DOTALL)  # so not /etc/hosts
_SHOWN_QUEUED = 4


class Steerable(Protocol):
    """The part of a session that takes messages while it works."""

    @property
    def queued(self) -> Sequence[str]:
        """The messages that the model has yet to get."""

    def steer(self, message: str) -> None:
        """Queues a message."""

    def take_back(self) -> str | None:
        """Removes the last queued message, and returns it."""


class TypingLine:
    """Edits one line. Enter gives it to the session or, if it is a command, keeps it for the turn's end."""

    def __init__(self, session: Steerable, interrupt: Callable[[], None]) -> None:
        self.pastes = Pastes()
        self.commands: list[str] = []  # the `/` and `!` lines that wait
        self._session = session
        self._interrupt = interrupt
        self._before = ""  # the cursor
        self._after = ""

    def __call__(self, key: Key) -> None:
        before, after = self._before, self._after
        match key.name:
            case "escape":
                self._interrupt()
            case "enter" if before.endswith("\\"):
                self._before = before[:-1] + "\n"
            case "enter":
                self._send()
            case "up":
                self._take_back()
            case "text":
                self._before += key.text
            case "paste":
                self._before += self.pastes.folded(key.text)
            case "c-j" | "alt-enter":
                self._before += "\n"
            case "backspace":
                self._before = before[:-1]
            case "delete" | "c-d":
                self._after = after[1:]
            case "c-w" | "alt-backspace":
                self._before = before.rstrip().removesuffix("".join(before.split()[-1:]))
            case "c-u":
                self._before = ""
            case "c-k":
                self._after = ""
            case "left":
                self._move(-1)
            case "right":
                self._move(1)
            case "home" | "c-a":
                self._move(-len(before))
            case "end" | "c-e":
                self._move(len(after))

    @property
    def has_draft(self) -> bool:
        """Whether anything is typed and not entered."""
        return bool(self._before or self._after)

    def go_on_with(self, session: Steerable, interrupt: Callable[[], None]) -> None:
        """Serves another session from now on, with all that is typed and waits."""
        for message in self.take_queued():
            session.steer(message)
        self._session = session
        self._interrupt = interrupt

    def take_draft(self) -> str:
        """Returns what is typed and not entered, and clears it."""
        draft = self._before + self._after
        self._before = self._after = ""
        return draft

    def take_queued(self) -> list[str]:
        """Returns the messages that no request has taken, and empties the queue."""
        return [*iter(self._session.take_back, None)][::-1]

    def rows(self) -> list[RenderableType]:
        """Renders the queue and the line. Nothing, while there is neither."""
        waiting = [*self._session.queued, *self.commands]
        rows: list[RenderableType] = [
            one_row(("  queued: ", "dim"), " ".join(stripped(each[:500]).split())) for each in waiting[-_SHOWN_QUEUED:]
        ]
        if waiting:
            more = f"{len(waiting) - _SHOWN_QUEUED} more are queued. " if len(waiting) > _SHOWN_QUEUED else ""
            rows.append(one_row((f"  {more}Up takes the last one back.", "dim")))
        if self.has_draft:
            after = stripped(self._after)
            cursor = (after[0], "reverse") if after[:1].strip() else ("▏", "bold")
            text = Text.assemble(stripped(self._before), cursor, after[1:] if after[:1].strip() else after)
            text.expand_tabs(4)
            rows.append(Hanging(Text("> ", "bold cyan"), text))
        return rows

    def _move(self, steps: int) -> None:
        text = self._before + self._after
        place = max(len(self._before) + steps, 0)
        self._before, self._after = text[:place], text[place:]

    def _send(self) -> None:
        message = self.pastes.unfolded(self.take_draft()).strip()
        if message.startswith("!") or COMMAND.fullmatch(message):
            self.commands.append(message)
        elif message:
            self._session.steer(message)

    def _take_back(self) -> None:
        if message := self.commands.pop() if self.commands else self._session.take_back():
            self._before = "\n".join(filter(None, [self.pastes.folded(message), self.take_draft()]))
