"""The slash commands that the terminal and editors share."""

import asyncio
import difflib
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from agent_box.policies.decision import MODES
from agent_box.runner.agent.prompt.own_commands import OwnCommand
from agent_box.runner.api.session import Session
from agent_box.runner.model.names import doubt_about, known_models
from agent_box.runner.ui.ending import spending
from agent_box.runner.ui.plain import describe_apply, describe_branch, describe_undo
from agent_box.runner.ui.typing_line import COMMAND
from agent_box.runner.util.errors import OptionError, UsageError
from agent_box.runner.util.text import name_list, shorten
from agent_box.runner.workspace.tree import Change

MODE_MEANS = {
    "read-only": "reads and runs commands, but can change nothing",
    "ask": "asks before edits and commands",
    "edit": "edits freely, and asks before commands",
    "auto": "edits and runs commands freely, inside the sandbox",
}
APPROVE_MEANS = {
    "commands": "a command is shown before it runs",
    "effects": "commands run unasked; in ask mode, you approve their changes",
}
CARRY_OUT_PLAN = "Carry out that plan."
_PLAN = (
    "Investigate, and then write a plan for this task: the steps, the files, and what is risky or unclear. "
    "Do not carry it out yet.\n\n{task}"
)


@dataclass(frozen=True)
class Command:
    """One slash command. Without `perform`, it is the front end's own business, such as leaving."""

    summary: str
    perform: Callable[[str], Awaitable[None]] | None = None
    argument: str = ""
    choices: Callable[[], Sequence[str]] = tuple


def step_number(argument: str, usage: str) -> int | None:
    """Reads a command's optional step. Raises `UsageError`, with `usage`, for anything else."""
    if argument and not re.fullmatch(r"[0-9]{1,9}", argument):
        raise UsageError(usage)
    return int(argument) if argument else None


def plan_prompt(task: str) -> str:
    """Returns the message that `/plan` sends. Raises `UsageError` without a task."""
    if not task:
        raise UsageError("/plan takes the task, as in /plan add a cache.")
    return _PLAN.format(task=task)


def typed_command(message: str) -> str | None:
    """Returns the command of a message that starts with `!`. Raises `UsageError` if none follows."""
    if not message.startswith("!"):
        return None
    if not message[1:].strip():
        raise UsageError("Type a command after the !, as in !ls.")
    return message[1:].strip()


class Commands(ABC):
    """The slash commands, at work on one session. A front end says how to show their output, and may add its own."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._doubted = ""  # the model that the user was last warned of
        self.aliases = {"/?": "/help", "/": "/help"}
        self.table = {
            "/help": Command("Show the commands", self._help),
            "/status": Command("Show the session, its settings and what it has used", self._status),
            "/plan": Command("Plan read-only, then ask whether to go ahead", None, "TASK"),
            "/diff": Command("Show all that the agent has changed", self._diff),
            "/apply": Command("Put kept changes in the working tree", self._apply, "[PATH…]", self._kept),
            "/branch": Command("Put the agent's commits on a branch", self._branch, "[NAME] [-m MESSAGE]"),
            "/undo": Command("Take back the last turn, or go to a step's end", self._undo, "[STEP]"),
            "/mode": Command("Show or set what the agent may do unasked", self._mode, "[MODE]", self._modes),
            "/approve": Command("Approve commands, or their effects", self._approve, "[WHAT]", self._ways_to_approve),
            "/model": Command("Show or change the model", self._model, "[PROVIDER/NAME]", self._models),
            "/publish": Command("Open a port of the sandbox on this machine", self._publish, "[HOSTPORT:]PORT"),
            "/compact": Command("Replace the conversation by a summary", self._compact),
            "/cost": Command("Show tokens, cost and context used", self._cost),
        }

    def offered(self) -> dict[str, tuple[str, Callable[[], Sequence[str]]]]:
        """Returns each command's summary and what gives its arguments, the project's own included."""
        ours = {name: (command.summary, command.choices) for name, command in self.table.items()}
        return ours | {name: (command.summary, tuple) for name, command in self._projects().items()}

    def parse(self, message: str) -> tuple[str, str] | str:
        """Returns one of our commands with its argument, or else the message to send.

        That is the text of a project's command, or the message itself, as for one that starts with /etc/hosts.
        """
        if not (found := COMMAND.fullmatch(message)):
            return message
        typed = found[1].lower()
        argument = found[2] or ""
        name = self.aliases.get(typed, typed)
        if name not in self.table:
            projects = self._projects()
            if name in projects:
                return projects[name].message(argument)
            near = difflib.get_close_matches(name, [*self.table, *projects], 1)
            fix = f"did you mean {near[0]}?" if near else "/help lists them. To send it, put a word before it."
            raise UsageError(f"There is no command {shorten(typed, 40)}; {fix}")
        if argument and not self.table[name].argument:
            raise UsageError(f"{name} takes no argument; type it alone.")
        return name, argument

    def _projects(self) -> dict[str, OwnCommand]:
        named = {f"/{name}": command for name, command in self._session.own_commands().items()}
        return {name: command for name, command in named.items() if name not in self.table}

    def _kept(self) -> list[str]:
        return [change.path for change in self._session.pending() if change.path.isprintable()]

    def _modes(self) -> Sequence[str]:
        return self._session.status().modes

    def _ways_to_approve(self) -> Sequence[str]:
        return self._session.status().ways_to_approve

    def _models(self) -> Sequence[str]:
        return self._session.models_on_offer(known_models())

    async def _status(self, _: str) -> None:
        status = self._session.status()
        rows = {
            "Session": f"{status.session}, at step {status.step}",
            "Repo": str(status.repo),
            "Mode": status.mode + f": the agent {MODE_MEANS[status.mode]}" * (status.approve == "commands"),
            "Approve": f"{status.approve}: {APPROVE_MEANS[status.approve]}" if status.mode in ("ask", "edit") else "",
            "Model": status.model or "",
            "Changes": status.changes,
            "Kept": name_list(self._kept(), 10),
            "Services": ", ".join(status.services),
            "Ports": ", ".join(f"{port} at {url}" for port, url in status.ports.items()),
        }
        self._list({name: text for name, text in (rows | self._spending()).items() if text}, 10)

    async def _help(self, _: str) -> None:
        self._list({f"{name} {command.argument}": command.summary for name, command in self.table.items()}, 26)
        if projects := self._projects():
            self._list({name: command.summary for name, command in projects.items()}, 26)

    async def _diff(self, _: str) -> None:
        changes = self._session.changes()
        if changes:
            self._show_changes(changes)
        else:
            self._say("The agent has changed nothing.")
        if pending := [change.path for change in self._session.pending()]:
            self._say(f"Not in the working tree yet: {name_list(pending, 10)}. /apply puts them there.")

    async def _apply(self, written: str) -> None:
        try:
            paths = [written] if written in self._kept() else [path.removeprefix("@") for path in shlex.split(written)]
        except ValueError:
            raise UsageError("A quote is never closed; close it.") from None
        await self._session.approve_pending()
        self._say(describe_apply(self._session.apply(paths)))

    async def _branch(self, words: str) -> None:
        name, *rest = re.split(r"(?:^|\s)(?:-m|--message)(?:\s+|=|$)", words, maxsplit=1)
        message = re.sub(r"""(?s)^(["'])(.*)\1$""", r"\2", rest[0]) if rest else None  # quotes, out of a shell's habit
        result = await self._session.commit_to_branch(name.strip() or None, message)
        if result.error:
            raise UsageError(result.error)
        self._say(describe_branch(result))

    async def _approve(self, what: str) -> None:
        if what:
            if what.lower() not in APPROVE_MEANS:
                raise UsageError("/approve takes commands or effects.")
            await self._session.switch(approve="effects" if what.lower() == "effects" else "commands")
        now = self._session.status().approve
        self._say(f"You approve {now}: {APPROVE_MEANS[now]}.")

    async def _undo(self, step: str) -> None:
        to = step_number(step, "/undo takes a step's number, or nothing to take back the last turn.")
        try:
            self._say(describe_undo(await self._session.undo(to)))
        except OptionError as error:
            raise error.naming("/undo") from None

    async def _mode(self, name: str) -> None:
        if not name:
            now = self._session.status()
            rows = {
                f"{mode} (now)" if mode == now.mode else mode: f"The agent {MODE_MEANS[mode]}" for mode in now.modes
            }
            return self._list(rows, 17)
        mode = next((each for each in MODES if each == name.lower()), None)
        if mode is None:
            raise UsageError(f"There is no mode {shorten(name, 40)!r}; choose from {name_list(self._modes())}.")
        await self._session.switch(mode=mode)
        mode = self._session.status().mode
        return self._say(f"The mode is now {mode}: the agent {MODE_MEANS[mode]}.")

    async def _model(self, name: str) -> None:
        if not name:
            return self._say(f"The model is {self._session.status().model}. /model PROVIDER/NAME changes it.")
        if name != self._doubted and (doubt := await asyncio.to_thread(doubt_about, name)):
            self._doubted = name
            raise UsageError(f"{doubt} To use it all the same, give the command again.")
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
        self._list(self._spending(), 10)

    def _spending(self) -> dict[str, str]:
        result = self._session.result()
        status = self._session.status()
        unpriced = "; this model has no known price" if result.steps and result.cost_usd is None else ""
        share = status.context_tokens / status.context_window
        return {
            "This run": spending(result) + unpriced,
            "Cached": f"{result.usage.cached_input_tokens:,} of the tokens in",
            "Context": f"about {status.context_tokens:,} of {status.context_window:,} tokens ({share:.0%})",
        }

    @abstractmethod
    def _say(self, text: str) -> None:
        """Shows a few sentences."""

    @abstractmethod
    def _list(self, rows: dict[str, str], width: int) -> None:
        """Shows names, each with its text. `width` is that of the names' column."""

    @abstractmethod
    def _show_changes(self, changes: Sequence[Change]) -> None:
        """Shows changes to files."""
