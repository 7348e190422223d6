"""A conversation at a terminal: prompt, turn, prompt."""

import asyncio
import contextlib
import signal
import termios
import time
from collections.abc import Awaitable, Iterator
from dataclasses import astuple, replace
from typing import Any, Literal, TypeVar

from rich.text import Text

from agent_box import __version__
from agent_box.policies.errors import PolicyError
from agent_box.runner.api.session import Session
from agent_box.runner.archive.removal import unapplied
from agent_box.runner.cli.driver import CliDriver, on_signals, status_parts
from agent_box.runner.cli.picking import pick_session
from agent_box.runner.cli.slash import TerminalCommands
from agent_box.runner.config.settings import Settings
from agent_box.runner.enforcement.approver import Question
from agent_box.runner.log import events as ev
from agent_box.runner.model.registry import ModelSettings
from agent_box.runner.model.types import AssistantMessage, UserMessage
from agent_box.runner.ui.completion import PromptCompleter
from agent_box.runner.ui.ending import spending, turn_ending
from agent_box.runner.ui.prompt import Prompt
from agent_box.runner.ui.recall import recall
from agent_box.runner.ui.typing_line import TypingLine
from agent_box.runner.ui.wording import kept_line
from agent_box.runner.util.errors import Conflict, OptionError, UsageError, explain_os_error
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import plural
from agent_box.runner.workflows.slash import CARRY_OUT_PLAN, plan_prompt, step_number, typed_command
from agent_box.sandbox.errors import SandboxError

T = TypeVar("T")
_PATIENCE = 2  # seconds in which more Ctrl-Cs count as the same one


Opening = Literal["new", "resumed", "forked"]


async def converse(session: Session, driver: CliDriver, settings: Settings, opening: Opening) -> int:
    """Holds a conversation, closes the session and returns the exit code. A new one left unused is removed.

    `settings` are for any session that the user goes on to.
    """
    line = TypingLine(session, lambda: None)
    while True:
        conversation = _Conversation(session, driver, settings, line)
        with on_signals(conversation.stop, outlives_sigint=True):
            try:
                conversation.greet(opening)
                await conversation.run()
            finally:
                unused = opening == "new" and session.is_unused
                await session.close(remove=unused)
        if conversation.following is None:
            conversation.name_unsent()
        if not unused:
            conversation.sum_up()
        if conversation.following is None:
            return 128 + conversation.ended_by if conversation.ended_by else 0
        session, opening = conversation.following


class _Conversation:
    """Reads messages and slash commands, and has the session answer each."""

    def __init__(self, session: Session, driver: CliDriver, settings: Settings, line: TypingLine) -> None:
        assert driver.view, "a conversation is only started at a terminal"
        self._session = session
        self._driver = driver
        self._settings = settings
        self._view = driver.view
        self._commands = TerminalCommands(session, self._view)
        self._line = line
        line.go_on_with(session, self._interrupt)
        self._prompt = Prompt(self._view, Home.find().make() / "history", session.mask, self._line.pastes)
        self._task: asyncio.Future[Any] | None = None
        self._stopped_at: float | None = None  # when that task was told to stop
        self._went_well = True  # if not, what was typed meanwhile may no longer fit, and is not sent unseen
        self._leaving = False
        self.ended_by = 0  # a signal's number
        self.following: tuple[Session, Opening] | None = None  # the session to go on to

    def greet(self, opening: Opening) -> None:
        """Shows the opening lines and, unless the session is new, where it stood."""
        folder = on_one_line(str(self._session.repo))
        self._view.screen.gap()
        self._view.screen.print(
            Text.assemble(("agent-box", "bold"), (f" {__version__} in ", "dim"), folder),
            Text("Say what to do. @ names a file, /help lists the commands, Ctrl-D leaves.", "dim"),
        )
        if opening != "new":
            self._recall(forked=opening == "forked")

    async def run(self) -> None:
        """Starts set-up, then answers messages until the user leaves or goes on to another session."""
        self._session.accept_visits()
        with self._reporting():
            await self._work(self._session.prepare())
        while not (self.ended_by or self._leaving):
            try:
                message = await self._next_message()
            except _Stopped:
                self._view.screen.print("")
                continue
            except (OSError, termios.error):  # the terminal has gone
                self.ended_by = signal.SIGHUP
                return
            if self.ended_by or message is None:
                return
            if message:
                with self._reporting():
                    await self._answer(message)

    def name_unsent(self) -> None:
        """Names the messages and commands that still wait, and what is half typed."""
        line = self._line
        if unsent := [*line.take_queued(), *line.commands, *filter(None, [line.take_draft()])]:
            self._view.tell([(f"Not sent: {each}", "yellow") for each in unsent])

    def sum_up(self) -> None:
        """Shows what the session has spent and kept, and how to resume it."""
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

    def _interrupt(self) -> None:
        if self._stopped_at is None:
            self.stop(signal.SIGINT)

    async def _next_message(self) -> str | None:
        """Returns what was queued while the session worked, or else reads a message."""
        self._view.hold_questions()
        await self._stoppable(self._view.answered())
        line = self._line
        waiting = line.take_queued()
        if self._went_well and (waiting or line.commands):
            message = "\n\n".join(waiting) or line.commands.pop(0)
            self._view.screen.gap()
            self._prompt.remember(message)
            return message
        if line.commands:
            self._view.tell([(f"Not run: {each}", "yellow") for each in line.commands])
            line.commands.clear()
        draft = "\n".join(filter(None, [*map(line.pastes.folded, waiting), line.take_draft()]))
        completer = PromptCompleter(self._commands.offered(), self._session.paths)
        typed = await self._stoppable(self._prompt.read(completer, status_parts(self._session), draft))
        for key in self._prompt.take_typed_ahead():
            line(key)
        return typed

    async def _work(self, work: Awaitable[T]) -> T:
        """Awaits something that the user can interrupt, and type during."""
        with self._driver.showing(self._session, self._line):
            return await self._stoppable(work)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """Shows whatever goes wrong in the block, so that the conversation can go on."""
        self._went_well = True
        try:
            yield
            return
        except _Stopped:
            self._view.tell([("Interrupted.", "yellow")])
        except (UsageError, PolicyError, Conflict, SandboxError) as error:
            self._view.tell([(str(error), "red")])
        except OSError as error:
            self._view.tell([(explain_os_error(error), "red")])
        self._went_well = False

    async def _answer(self, message: str) -> None:
        session = self._session
        if command := typed_command(message):
            await self._turn(session.run_command(command))
            return
        match self._commands.parse(message):
            case str(text):
                await self._turn(session.turn(text, attach=session.pictures_on_host(message)))
            case ("/plan", task):
                await self._plan(task)
            case ("/exit", _):
                self._leaving = True
            case ("/new", _):
                self._go_on_to(Session.create(replace(self._settings, repo=session.repo), self._driver.hooks), "new")
            case ("/fork", step):
                self._go_on_to(self._fork(step), "forked")
            case ("/resume", search):
                if chosen := await self._stoppable(pick_session(session.repo, search)):
                    self._go_on_to(
                        Session.resume(chosen, replace(self._settings, repo=None), self._driver.hooks), "resumed"
                    )
            case (name, argument):
                perform = self._commands.table[name].perform
                assert perform, "the others are taken above"
                await self._work(perform(argument))

    def _go_on_to(self, session: Session, opening: Opening) -> None:
        self.following = session, opening
        self._leaving = True

    def _fork(self, step: str) -> Session:
        """Forks under the settings now in force, which the log has but for the ports and credentials."""
        at = step_number(step, "/fork takes a step's number, or nothing to go on from here.")
        settings = Settings(model=ModelSettings(base_url=self._session.base_url), publish=self._settings.publish)
        try:
            return Session.fork(self._session.id, settings, self._driver.hooks, at=at)
        except OptionError as error:
            raise error.naming("/fork") from None

    async def _plan(self, task: str) -> None:
        session = self._session
        former = session.status().mode
        await self._turn(session.read_only_turn(plan_prompt(task), attach=session.pictures_on_host(task)))
        if not (self._went_well and self._driver.approver and former != "read-only"):
            return
        answer = await self._work(self._driver.approver.approve(Question("plan", "")))
        if answer and answer.allowed:
            await self._turn(session.turn(CARRY_OUT_PLAN))
        elif answer and answer.reason:
            await self._plan(answer.reason)
        else:
            self._view.tell([(f"Nothing was changed. The mode is {former} again.", "")])

    async def _turn(self, work: Awaitable[object]) -> None:
        session = self._session
        view = self._view
        before = session.result()
        view.applied.clear()
        with contextlib.suppress(_Stopped):
            await self._work(work)
        kept = {change.path for change in session.pending()}
        turn = replace(_since(before, session.result()), changed_files=tuple(sorted(view.applied | kept)))
        view.tell(turn_ending(turn, view.applied - kept))
        self._went_well = turn.status == "completed"

    def _recall(self, *, forked: bool) -> None:
        """Shows where a resumed or forked conversation stood."""
        session = self._session
        view = self._view
        history = session.history
        verb = "The fork is" if forked else "Resuming"
        view.tell([(f"{verb} session {session.id}, after {plural(len(history.requests), 'message')} of yours.", "dim")])
        recall(view, history)
        spoken = (
            each
            for each in reversed(history.messages)
            if not isinstance(each, UserMessage) or each.text in history.requests
        )
        last = next(spoken, None)
        if last and (not isinstance(last, AssistantMessage) or last.calls):
            state = "The fork starts in the middle of that turn." if forked else "That turn was cut short."
            view.tell([(f"{state} Say what to do instead, or to go on.", "yellow")])
        if kept := session.pending():
            view.tell([(kept_line(kept), "yellow")])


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
