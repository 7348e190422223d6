"""A conversation at a terminal: prompt, turn, prompt."""

import asyncio
import contextlib
import signal
import termios
import time
from collections.abc import Awaitable
from dataclasses import astuple, replace
from typing import Any, TypeVar

from rich.text import Text

from agent_box import __version__
from agent_box.policies.errors import PolicyError
from agent_box.runner.api.session import Session
from agent_box.runner.archive.removal import unapplied
from agent_box.runner.cli.driver import CliDriver, on_signals, status_parts
from agent_box.runner.cli.slash import Commands
from agent_box.runner.log import events as ev
from agent_box.runner.model.types import AssistantMessage, UserMessage
from agent_box.runner.ui.completion import PromptCompleter
from agent_box.runner.ui.ending import spending, turn_ending
from agent_box.runner.ui.prompt import Prompt
from agent_box.runner.ui.rows import said
from agent_box.runner.util.errors import Conflict, UsageError, explain_os_error
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import name_list, plural, shorten
from agent_box.sandbox.errors import SandboxError

T = TypeVar("T")
_PATIENCE = 2  # seconds in which more Ctrl-Cs count as the same one
_RECALLED_CHARACTERS = 1200


async def converse(session: Session, driver: CliDriver, *, fresh: bool) -> int:
    """Holds a conversation, closes the session and returns the exit code. A `fresh` one left unused is removed."""
    conversation = _Conversation(session, driver)
    with on_signals(conversation.stop, outlives_sigint=True):
        try:
            conversation.greet(fresh)
            await conversation.run()
        finally:
            unused = fresh and not (session.history.requests or session.status().step)
            await session.close(remove=unused)
    if not unused:
        conversation.part()
    return 128 + conversation.ended_by if conversation.ended_by else 0


class _Conversation:
    """Reads messages and slash commands, and has the session answer each."""

    def __init__(self, session: Session, driver: CliDriver) -> None:
        assert driver.view, "a conversation is only started at a terminal"
        self._session = session
        self._driver = driver
        self._view = driver.view
        self._commands = Commands(session, self._view)
        self._task: asyncio.Future[Any] | None = None
        self._stopped_at: float | None = None  # when that task was told to stop
        self.ended_by = 0  # a signal's number

    def greet(self, fresh: bool) -> None:
        folder = on_one_line(str(self._session.repo))
        self._view.screen.print(
            Text.assemble(("agent-box", "bold"), (f" {__version__} in ", "dim"), folder),
            Text("Say what to do. @ names a file, /help lists the commands, Ctrl-D leaves.", "dim"),
        )
        if not fresh:
            self._recall()

    async def run(self) -> None:
        prompt = Prompt(self._view.screen, Home.find().make() / "history", self._session.mask)
        offered = {name: (command.summary, command.choices) for name, command in self._commands.table.items()}
        self._session.accept_visits()
        while not self.ended_by:
            try:
                message = await self._stoppable(
                    prompt.read(PromptCompleter(offered, self._session.paths), status_parts(self._session))
                )
            except _Stopped:
                self._view.screen.print("")
                continue
            except (OSError, termios.error):  # the terminal has gone
                self.ended_by = signal.SIGHUP
                return
            if self.ended_by or message is None or (message and not await self._answer(message)):
                return

    def part(self) -> None:
        session = self._session
        lines = [(f"Session {session.id}: {spending(session.result())}", "dim")]
        if session.pending() and (kept := unapplied(Home.find(), session.id, side_work=False)):
            lines.append((f"It keeps {kept}", "yellow"))
            lines.append((f"To take them: agent-box diff {session.id}, then agent-box apply {session.id}", ""))
        self._view.tell([*lines, (f"To go on: agent-box resume {session.id}", "")])

    def stop(self, number: int) -> None:
        """Handles a signal. Ctrl-C stops what is going on, and any other ends the conversation too.

        If that hangs, a further signal exits at once.
        """
        if self._stopped_at is not None and time.monotonic() - self._stopped_at > _PATIENCE:
            self._driver.quit(number)
        if number != signal.SIGINT:
            self.ended_by = number
        if self._stopped_at is None:
            self._stopped_at = time.monotonic()
            if self._task:
                self._task.cancel()

    async def _stoppable(self, work: Awaitable[T]) -> T:
        self._task = asyncio.ensure_future(work)
        self._stopped_at = None
        await asyncio.wait([self._task])
        if self._task.cancelled():
            raise _Stopped
        result: T = self._task.result()
        return result

    async def _answer(self, message: str) -> bool:
        """Returns whether the conversation goes on."""
        try:
            if not (parsed := self._commands.parse(message)):
                await self._turn(message)
                return True
            command, argument = parsed
            if not command.perform:
                return False
            with self._driver.showing(self._session):
                await self._stoppable(command.perform(argument))
        except _Stopped:
            self._view.tell([("Interrupted.", "yellow")])
        except (UsageError, PolicyError, Conflict, SandboxError) as error:
            self._view.tell([(str(error), "red")])
        except OSError as error:
            self._view.tell([(explain_os_error(error), "red")])
        return True

    async def _turn(self, message: str) -> None:
        session = self._session
        view = self._view
        before = session.result()
        view.applied.clear()
        with contextlib.suppress(_Stopped), self._driver.showing(session):
            await self._stoppable(session.turn(message, attach=session.pictures_on_host(message)))
        kept = {change.path for change in session.pending()}
        turn = replace(_since(before, session.result()), changed_files=tuple(sorted(view.applied | kept)))
        view.tell(turn_ending(turn, view.applied - kept))

    def _recall(self) -> None:
        """Shows where a resumed conversation stood."""
        session = self._session
        view = self._view
        history = session.history
        view.tell(
            [(f"Resuming session {session.id}, after {plural(len(history.requests), 'message')} of yours.", "dim")]
        )
        if history.requests:
            view.screen.gap()
            view.screen.add(said(history.requests[-1], most=4))
            last = next(reversed(history.messages), None)
            if isinstance(last, AssistantMessage) and not last.calls:
                view.reply(shorten(last.text, _RECALLED_CHARACTERS))
            elif history.can_shrink or last == UserMessage(history.requests[-1]):
                view.tell([("That turn was cut short. Say what to do instead, or to go on.", "yellow")])
        if kept := [change.path for change in session.pending()]:
            view.tell([(f"Not in the working tree: {name_list(kept, 10)}. See /diff and /apply.", "yellow")])


class _Stopped(Exception):
    """The user stopped what was going on."""


def _since(before: ev.Result, now: ev.Result) -> ev.Result:
    """Returns one turn's figures, from two results that add up over the invocation."""
    return replace(
        now,
        steps=now.steps - before.steps,
        usage=ev.Tokens(*(new - old for new, old in zip(astuple(now.usage), astuple(before.usage), strict=True))),
        cost_usd=None if now.cost_usd is None else now.cost_usd - (before.cost_usd or 0),
        denials=now.denials[len(before.denials) :],
        branch=now.branch if now.commit != before.commit or now.status == "completed" else None,
    )
