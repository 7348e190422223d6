"""One session in an editor: prompt, turn, prompt."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from acp import RequestError, schema
from acp.interfaces import Client

from agent_box.policies.decision import MODES
from agent_box.runner.api.parts import Hooks
from agent_box.runner.api.session import Session
from agent_box.runner.api.status import SessionStatus
from agent_box.runner.enforcement.approver import Answer, Question
from agent_box.runner.integrations.acp.calls import Calls
from agent_box.runner.integrations.acp.errors import FAILED, as_protocol_errors
from agent_box.runner.integrations.acp.files import HostFiles
from agent_box.runner.integrations.acp.modes import CHOICES, config_options
from agent_box.runner.integrations.acp.outbox import Outbox
from agent_box.runner.integrations.acp.permissions import Permissions
from agent_box.runner.integrations.acp.prompts import Block, Message, read_message
from agent_box.runner.integrations.acp.slash import EditorCommands
from agent_box.runner.integrations.acp.updates import Updates
from agent_box.runner.log import events as ev
from agent_box.runner.log.stored import Stored
from agent_box.runner.ui.plain import describe_branch
from agent_box.runner.ui.wording import kept_line
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import on_one_line, stripped
from agent_box.runner.util.text import name_list, shorten
from agent_box.runner.workflows.slash import CARRY_OUT_PLAN, plan_prompt, typed_command

_TITLE_CHARACTERS = 80


class Conversation:
    """Answers an editor's requests on one session, one at a time and in order."""

    def __init__(self, client: Client, cwd: Path, open_session: Callable[[Hooks], Session], *, fresh: bool) -> None:
        """Opens the session. A `fresh` one is removed at the close if it was never used."""
        self._early: list[ev.Event | ev.Live] | None = []  # the events of the opening itself
        self.session = session = open_session(Hooks(approver=self, subscribers=[self._take]))
        self._fresh = fresh
        self.outbox = Outbox(client)
        self._files = HostFiles(_as_spelt_from(cwd, session.repo), session.content)
        calls = Calls(self.outbox, self._files, session.mask)
        self._updates = Updates(self.outbox, calls)
        self._permissions = Permissions(client, session.id, self.outbox, calls, self._files)
        self._commands = EditorCommands(session, self.outbox, calls)
        self._in_order = asyncio.Lock()
        self._prompts: set[asyncio.Task[schema.StopReason]] = set()  # the one under way, and those that wait
        self._wanted: dict[str, Any] = {}  # settings that wait for the turn's end
        self._menus: tuple[str, str] = (session.status().mode, session.status().approve)  # as the editor has them
        self._untitled = not session.history.requests
        self.outbox.start(session.id)

    def greet(self) -> None:
        """Takes the events of the opening, whose notices come with the first prompt."""
        early, self._early = self._early, None
        for event in early or ():
            self._take(event)

    async def replay(self) -> None:
        """Sends the conversation so far."""
        events = Stored.read(Home.find(), self.session.id).events
        if self._early is not None:  # the opening's own are for `greet`
            events = events[: max(place for place, each in enumerate(events) if isinstance(each, ev.RunStarted))]
        async with self._in_order:
            Updates(self.outbox, Calls(self.outbox, self._files, self.session.mask)).replay(events)
            await self.outbox.flush()

    def offer_commands(self) -> None:
        """Sends the slash commands, as they now stand."""
        self.outbox.put(schema.AvailableCommandsUpdate(available_commands=self._commands.available()))

    def status(self) -> SessionStatus:
        """Returns the session's status, with any settings that wait for the turn's end."""
        return replace(self.session.status(), **self._wanted)

    async def approve(self, question: Question) -> Answer:
        """Asks the editor."""
        return await self._permissions.approve(question)

    async def prompt(self, blocks: Sequence[Block]) -> schema.StopReason:
        """Answers a prompt, after any earlier ones. All its updates are sent before it returns."""
        task = asyncio.create_task(self._prompt(blocks))
        self._prompts.add(task)
        try:
            await asyncio.wait([task])
        finally:  # the request itself may be cancelled
            _cancel_once(task)
            await uninterrupted(asyncio.wait([task]))
            self._prompts.discard(task)
        await self.outbox.flush()
        return "cancelled" if task.cancelled() else task.result()

    def cancel(self) -> None:
        """Interrupts the turn, and drops the prompts that wait."""
        for task in self._prompts:
            _cancel_once(task)

    async def set(self, name: str, value: object) -> None:
        """Changes the mode or the way to approve. During a turn, a stricter one stops it, and any other waits."""
        if name not in CHOICES:
            raise UsageError(f"There is no option {shorten(name, 40)!r}; choose from {name_list(CHOICES)}.")
        if value not in CHOICES[name]:
            raise UsageError(
                f"{shorten(repr(value), 40)} is no value of {name}; choose from {name_list(CHOICES[name])}."
            )
        if self._prompts:
            order = list(MODES if name == "mode" else CHOICES[name])
            now = getattr(self.session.status(), name)
            if order.index(value) >= order.index(now):
                self._wanted[name] = value  # even if it holds now, since /plan is read-only only for a while
                if value != now:
                    self.outbox.notice(f"The change to {value} takes effect when this turn ends.")
                return
            self.outbox.notice(f"Stopped, so that the change to {value} holds at once. Say to go on.")
            self._wanted.pop(name, None)
            self.cancel()
        async with self._in_order:
            change: dict[str, Any] = {name: value}
            await self.session.switch(**change)
        self._show_menus()

    async def close(self) -> None:
        """Ends the turn and the container."""
        self.cancel()
        session = self.session
        async with self._in_order:
            unused = self._fresh and session.is_unused
            try:
                await session.close(remove=unused)
            finally:
                await self.outbox.aclose()

    def _take(self, event: ev.Event | ev.Live) -> None:
        if self._early is not None:
            self._early.append(event)
            return
        self._updates.take(event)
        match event:
            case ev.ModelReplied(agent=None) | ev.Compacted(agent=None) | ev.Undone():
                status = self.session.status()
                cost = None if status.cost_usd is None else schema.Cost(amount=status.cost_usd, currency="USD")
                self.outbox.put(schema.UsageUpdate(used=status.context_tokens, size=status.context_window, cost=cost))
            case ev.Decided() if event.granted:
                self._show_menus()
            case ev.TurnStarted() if self._untitled:
                self._untitled = False
                self.outbox.put(schema.SessionInfoUpdate(title=short_title(event.title)))

    async def _prompt(self, blocks: Sequence[Block]) -> schema.StopReason:
        async with self._in_order:
            self.outbox.release_notices()
            try:
                return await self._answer(read_message(blocks, self.session))
            finally:
                await uninterrupted(self._switch_as_wanted())
                self._show_menus()
                self.offer_commands()
                self.outbox.hold_notices()

    async def _answer(self, message: Message) -> schema.StopReason:
        session = self.session
        for notice in message.notices:
            self.outbox.notice(notice)
        command = typed_command(message.text)
        parsed = ("!", command) if command else self._commands.parse(message.text)
        attach = [*message.attachments, *session.pictures_on_host(message.typed)]
        match parsed:
            case str(text):
                return await self._turn(session.turn(text, attach=attach))
            case ("/plan", task):
                former = session.status().mode
                reason = await self._turn(session.read_only_turn(plan_prompt(task), attach=attach))
                if session.result().status != "completed" or former == "read-only":
                    return reason
                if (await self.approve(Question("plan", ""))).allowed:
                    await self._switch_as_wanted()
                    return await self._turn(session.turn(CARRY_OUT_PLAN))
                self.outbox.notice(f"Nothing was changed. The mode is {former} again.")
                return reason
        name, argument = parsed
        if message.attachments:
            self.outbox.notice(f"{name} takes no attachment, so none was sent.")
        if name == "!":
            return await self._turn(session.run_command(argument))
        perform = self._commands.table[name].perform
        assert perform, "/plan is taken above"
        await perform(argument)
        return "end_turn"

    async def _turn(self, work: Awaitable[ev.Result]) -> schema.StopReason:
        """Awaits a turn, and says how it ended. A failure of the model or the sandbox is the request's error."""
        commit = self.session.result().commit
        try:
            await work
        finally:
            result = self.session.result()
            if result.commit != commit:
                self.outbox.notice(describe_branch(result))
            elif kept := self.session.pending():
                self.outbox.notice(kept_line(kept))
        if result.status in ("model_error", "sandbox_error"):
            raise RequestError(FAILED, stripped(result.error or result.status), {"status": result.status})
        if result.error:
            self.outbox.notice(result.error)
        return "max_turn_requests" if result.status == "limit" else "end_turn"

    async def _switch_as_wanted(self) -> None:
        while self._wanted:
            wanted, self._wanted = self._wanted, {}
            try:
                with as_protocol_errors():
                    await self.session.switch(**wanted)
            except RequestError as error:
                self.outbox.notice(str(error))
            self._menus = ("", "")  # the editor shows what it asked for

    def _show_menus(self) -> None:
        status = self.status()
        if self._menus != (status.mode, status.approve):
            self._menus = (status.mode, status.approve)
            self.outbox.put(schema.CurrentModeUpdate(current_mode_id=status.mode))
            self.outbox.put(schema.ConfigOptionUpdate(config_options=config_options(status)))


def short_title(prompt: str) -> str:
    """Returns the start of a prompt, as a session's title."""
    return on_one_line(shorten(" ".join(prompt.split()), _TITLE_CHARACTERS))


def _cancel_once(task: asyncio.Task[Any]) -> None:
    """A second cancellation would cut short the checkpoint that follows the first."""
    if not task.cancelling():
        task.cancel()


def _as_spelt_from(cwd: Path, repo: Path) -> Path:
    """Returns the repo's path as the editor knows it, which may lead through a link."""
    real = os.path.realpath(cwd)
    return cwd / repo.relative_to(real) if repo.is_relative_to(real) else repo
