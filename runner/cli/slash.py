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
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import name_list, plural, shorten

_MODES = {
    "read-only": "reads and runs commands, but can change nothing",
    "ask": "asks before edits and commands",
    "edit": "edits freely, and asks before commands",
    "auto": "edits and runs commands freely, inside the sandbox",
}
_KEYS = {
    "@path": "Name a file; Tab completes it",
    "Ctrl-J, Alt-Enter": "New line; so is \\ then Enter",
    "Up, Down, Ctrl-R": "Earlier messages, and search in them",
    "Ctrl-C": "Interrupt the agent, or clear the line",
    "Ctrl-D": "Leave",
}


@dataclass(frozen=True)
class Command:
    summary: str
    perform: Callable[[str], Awaitable[None]] | None  # None leaves the conversation
    argument: str = ""
    choices: tuple[str, ...] = ()


class Commands:
    def __init__(self, session: Session, view: View) -> None:
        self._session, self._view = session, view
        self.table = {
            "/help": Command("Show the commands and keys", self._help),
            "/diff": Command("Show all that the agent has changed", self._diff),
            "/apply": Command("Put kept changes in the working tree", self._apply),
            "/undo": Command("Take back the last turn, or go to a step's end", self._undo, "[STEP]"),
            "/mode": Command("Show or set what the agent may do unasked", self._mode, "[MODE]", MODES),
            "/model": Command("Show or change the model", self._model, "[PROVIDER/NAME]"),
            "/compact": Command("Replace the conversation by a summary", self._compact),
            "/cost": Command("Show tokens, cost and context used", self._cost),
            "/exit": Command("Leave; the session can be resumed", None),
        }

    def parse(self, message: str) -> tuple[Command, str] | None:
        """None for a message to the agent, as one that starts with a path such as /etc/hosts is."""
        if not (found := re.fullmatch(r"(/[\w?]*)(?:\s+(.*))?", message, re.DOTALL)):
            return None
        typed, argument = found[1].lower(), found[2] or ""
        name = {"/quit": "/exit", "/?": "/help", "/": "/help"}.get(typed, typed)
        if name not in self.table:
            near = difflib.get_close_matches(name, self.table, 1)
            fix = f"did you mean {near[0]}?" if near else "/help lists them. To send it, put a word before it."
            raise UsageError(f"There is no command {shorten(typed, 40)}; {fix}")
        if argument and not self.table[name].argument:
            raise UsageError(f"{name} takes no argument; type it alone.")
        return self.table[name], argument

    async def _help(self, _: str) -> None:
        self._list({f"{name} {command.argument}": command.summary for name, command in self.table.items()}, 24)
        self._list(_KEYS, 24)

    async def _diff(self, _: str) -> None:
        log, screen = self._session.log, self._view.screen
        if not (changes := self._session.changes()):
            self._say("The agent has changed nothing.")
        for change in changes:
            screen.gap()
            screen.add(*show_changes(log.store, [change], log.mask, brief=False))
        if pending := [change.path for change in log.trees.pending()]:
            self._say(f"Not in the working tree yet: {name_list(pending, 10)}. /apply puts them there.")

    async def _apply(self, _: str) -> None:
        self._view.applied.clear()
        self._session.apply()
        paths = sorted(self._view.applied)
        self._say(f"Applied {plural(len(paths), 'file')}: {name_list(paths, 10)}" if paths else "Nothing to apply.")

    async def _undo(self, step: str) -> None:
        if step and not re.fullmatch(r"[0-9]{1,9}", step):
            raise UsageError("/undo takes a step's number, or nothing to take back the last turn.")
        try:
            self._say(describe_undo(await self._session.undo(int(step) if step else None)))
        except UsageError as error:
            raise UsageError(str(error).replace("give --to", "give /undo")) from None

    async def _mode(self, name: str) -> None:
        if not name:
            now = self._session.run.resolved.policy.mode
            return self._list(
                {mode + " (now)" * (mode == now): f"The agent {does}" for mode, does in _MODES.items()}, 17
            )
        if not (mode := next((each for each in MODES if each == name.lower()), None)):
            raise UsageError(f"There is no mode {shorten(name, 40)!r}; choose from {name_list(MODES)}.")
        await self._session.switch(mode=mode)
        mode = self._session.run.resolved.policy.mode
        return self._say(f"The mode is now {mode}: the agent {_MODES[mode]}.")

    async def _model(self, name: str) -> None:
        if name:
            try:
                await self._session.switch(model=name)
            except UsageError as error:
                raise UsageError(str(error).replace("--model", "/model")) from None
        info = self._session.run.resolved.model.info
        self._say(
            f"The model is {'now ' * bool(name)}{info.provider}/{info.name}."
            + " /model PROVIDER/NAME changes it." * (not name)
        )

    async def _compact(self, _: str) -> None:
        before = self._session.log.history.tokens
        if error := (await self._session.compact()).error:
            raise UsageError(error)
        self._say(f"The context went from about {before:,} tokens to {self._session.log.history.tokens:,}.")

    async def _cost(self, _: str) -> None:
        session = self._session
        result, tokens, window = session.result(), session.log.history.tokens, session.run.steps.window
        unpriced = "; this model has no known price" if result.steps and result.cost_usd is None else ""
        rows = {
            "This run": spending(result) + unpriced,
            "Cached": f"{result.usage.cached_input_tokens:,} of the tokens in",
            "Context": f"about {tokens:,} of {window:,} tokens ({tokens / window:.0%})",
        }
        self._list(rows, 10)

    def _say(self, text: str) -> None:
        self._view.tell([(text, "")])

    def _list(self, rows: dict[str, str], width: int) -> None:
        self._view.screen.gap()
        self._view.screen.add(*(Hanging(Text(f"  {name:{width}}", "cyan"), Text(text)) for name, text in rows.items()))
