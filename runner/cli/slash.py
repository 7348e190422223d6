"""The commands of a conversation."""

import difflib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from rich.text import Text

from agent_box.policies.decision import MODES
from agent_box.runner.api.session import Session
from agent_box.runner.ui.changes import show_changes
from agent_box.runner.ui.ending import spending
from agent_box.runner.ui.plain import describe_undo
from agent_box.runner.ui.rows import Hanging
from agent_box.runner.ui.view import View
from agent_box.runner.util.errors import OptionError, UsageError
from agent_box.runner.util.text import name_list, plural, shorten

_MODES = {
    "read-only": "reads and runs commands, but can change nothing",
    "ask": "asks before edits and commands",
    "edit": "edits freely, and asks before commands",
    "auto": "edits and runs commands freely, inside the sandbox",
}
_KEYS = {
    "@path": "Name a file, or attach a picture; Tab completes it",
    "Ctrl-J, Alt-Enter": "New line; so is \\ then Enter",
    "Up, Down, Ctrl-R": "Earlier messages, and search in them",
    "Ctrl-C": "Interrupt the agent, or clear the line",
    "Ctrl-D": "Leave",
}


@dataclass(frozen=True)
class Command:
    """One slash command."""

    summary: str
    perform: Callable[[str], Awaitable[None]] | None  # None leaves the conversation
    argument: str = ""
    choices: tuple[str, ...] = ()


class Commands:
    """The slash commands, at work on one session."""

    def __init__(self, session: Session, view: View) -> None:
        self._session = session
        self._view = view
        self.table = {
            "/help": Command("Show the commands and keys", self._help),
            "/diff": Command("Show all that the agent has changed", self._diff),
            "/apply": Command("Put kept changes in the working tree", self._apply),
            "/undo": Command("Take back the last turn, or go to a step's end", self._undo, "[STEP]"),
            "/mode": Command("Show or set what the agent may do unasked", self._mode, "[MODE]", MODES),
            "/model": Command("Show or change the model", self._model, "[PROVIDER/NAME]"),
            "/publish": Command("Open a port of the sandbox on this machine", self._publish, "[HOSTPORT:]PORT"),
            "/compact": Command("Replace the conversation by a summary", self._compact),
            "/cost": Command("Show tokens, cost and context used", self._cost),
            "/exit": Command("Leave; the session can be resumed", None),
        }

    def parse(self, message: str) -> tuple[Command, str] | None:
        """Returns the command and its argument; None for a message, such as one that starts with /etc/hosts."""
        if not (found := re.fullmatch(r"(/[\w?]*)(?:\s+(.*))?", message, re.DOTALL)):
            return None
        typed = found[1].lower()
        argument = found[2] or ""
        name = {"/quit": "/exit", "/?": "/help", "/": "/help"}.get(typed, typed)
        if name not in self.table:
            near = difflib.get_close_matches(name, self.table, 1)
            fix = f"did you mean {near[0]}?" if near else "/help lists them. To send it, put a word before it."
            raise UsageError(f"There is no command {shorten(typed, 40)}; {fix}")
        if argument and not self.table[name].argument:
            raise UsageError(f"{name} takes no argument; type it alone.")
        return self.table[name], argument

    async def _help(self, _: str) -> None:
        self._list({f"{name} {command.argument}": command.summary for name, command in self.table.items()}, 26)
        self._list(_KEYS, 26)

    async def _diff(self, _: str) -> None:
        changes = self._session.changes()
        if not changes:
            self._say("The agent has changed nothing.")
        for change in changes:
            self._view.screen.gap()
            self._view.screen.add(*show_changes([change], self._session.content, brief=False))
        if pending := [change.path for change in self._session.pending()]:
            self._say(f"Not in the working tree yet: {name_list(pending, 10)}. /apply puts them there.")

    async def _apply(self, _: str) -> None:
        await self._session.approve_pending()
        applied = self._session.apply()
        paths = sorted(change.path for change in applied.changes) if applied else []
        self._say(f"Applied {plural(len(paths), 'file')}: {name_list(paths, 10)}" if paths else "Nothing to apply.")

    async def _undo(self, step: str) -> None:
        if step and not re.fullmatch(r"[0-9]{1,9}", step):
            raise UsageError("/undo takes a step's number, or nothing to take back the last turn.")
        try:
            self._say(describe_undo(await self._session.undo(int(step) if step else None)))
        except OptionError as error:
            raise error.naming("/undo") from None

    async def _mode(self, name: str) -> None:
        if not name:
            now = self._session.status().mode
            rows = {f"{mode} (now)" if mode == now else mode: f"The agent {does}" for mode, does in _MODES.items()}
            return self._list(rows, 17)
        mode = next((each for each in MODES if each == name.lower()), None)
        if mode is None:
            raise UsageError(f"There is no mode {shorten(name, 40)!r}; choose from {name_list(MODES)}.")
        await self._session.switch(mode=mode)
        mode = self._session.status().mode
        return self._say(f"The mode is now {mode}: the agent {_MODES[mode]}.")

    async def _model(self, name: str) -> None:
        if not name:
            return self._say(f"The model is {self._session.status().model}. /model PROVIDER/NAME changes it.")
        try:
            await self._session.switch(model=name)
        except OptionError as error:
            raise error.naming("/model") from None
        return self._say(f"The model is now {self._session.status().model}.")

    async def _publish(self, port: str) -> None:
        if not port:
            raise UsageError("/publish takes a port, as in /publish 3000.")
        await self._session.publish(port)

    async def _compact(self, _: str) -> None:
        before = self._session.status().context_tokens
        if error := (await self._session.compact()).error:
            raise UsageError(error)
        self._say(f"The context went from about {before:,} tokens to {self._session.status().context_tokens:,}.")

    async def _cost(self, _: str) -> None:
        result = self._session.result()
        status = self._session.status()
        unpriced = "; this model has no known price" if result.steps and result.cost_usd is None else ""
        share = status.context_tokens / status.context_window
        rows = {
            "This run": spending(result) + unpriced,
            "Cached": f"{result.usage.cached_input_tokens:,} of the tokens in",
            "Context": f"about {status.context_tokens:,} of {status.context_window:,} tokens ({share:.0%})",
        }
        self._list(rows, 10)

    def _say(self, text: str) -> None:
        self._view.tell([(text, "")])

    def _list(self, rows: dict[str, str], width: int) -> None:
        self._view.screen.gap()
        self._view.screen.add(*(Hanging(Text(f"  {name:{width}}", "cyan"), Text(text)) for name, text in rows.items()))
