"""The slash commands at a terminal."""

from collections.abc import Sequence
from dataclasses import replace

from rich.text import Text

from agent_box.runner.api.session import Session
from agent_box.runner.ui.changes import show_changes
from agent_box.runner.ui.rows import Hanging
from agent_box.runner.ui.view import View
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.workflows.slash import Command, Commands
from agent_box.runner.workspace.tree import Change

_KEYS = {
    "!COMMAND": "Run it in the sandbox; the agent sees it next time",
    "@path": "Name a file, or attach a picture; Tab completes it",
    "Ctrl-J, Alt-Enter": "New line; so is \\ then Enter",
    "Up, Down, Ctrl-R": "Earlier messages, and search in them",
    "Typing while it works": "Enter queues a message; Up takes it back",
    "Esc, Ctrl-C": "Interrupt the agent",
    "Ctrl-D": "Leave",
}


class TerminalCommands(Commands):
    """The shared commands on a terminal's screen, and those that leave the session."""

    def __init__(self, session: Session, view: View) -> None:
        super().__init__(session)
        self._view = view
        self.aliases["/quit"] = "/exit"
        self.table |= {
            "/help": replace(self.table["/help"], summary="Show the commands and keys"),
            "/fork": Command("Go on in a copy of this session, or of an earlier step", None, "[STEP]"),
            "/new": Command("Start a new session"),
            "/resume": Command("Go on with another of this repo's sessions", None, "[SEARCH]"),
            "/exit": Command("Leave; the session can be resumed"),
        }

    async def _help(self, argument: str) -> None:
        await super()._help(argument)
        self._list(_KEYS, 26)

    def _show_changes(self, changes: Sequence[Change]) -> None:
        for change in changes:
            self._view.screen.gap()
            self._view.screen.add(*show_changes([change], self._session.content, brief=False))

    def _say(self, text: str) -> None:
        self._view.tell([(text, "")])

    def _list(self, rows: dict[str, str], width: int) -> None:
        self._view.screen.gap()
        self._view.screen.add(
            *(Hanging(Text(f"  {name:{width - 1}} ", "cyan"), Text(on_one_line(text))) for name, text in rows.items())
        )
