"""A session: its record, the run at work on it, and their lifecycle."""

import asyncio
import contextlib
import shutil
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from agent_box.policies.decision import Mode
from agent_box.runner.agent.budget import OutOfTime
from agent_box.runner.api.audit import audit_logs
from agent_box.runner.api.open_log import new_log, stored_log
from agent_box.runner.api.resolve import ResolvedSettings, resolve_settings
from agent_box.runner.api.runtime import Runtime
from agent_box.runner.archive.expiry import expire_volumes
from agent_box.runner.config.saved import save_rules
from agent_box.runner.config.settings import Settings
from agent_box.runner.enforcement.approver import Approver
from agent_box.runner.environment.engines import open_engine
from agent_box.runner.log import events as ev
from agent_box.runner.log.file import read_log
from agent_box.runner.log.repair import answer_open_calls
from agent_box.runner.log.session_log import SessionLog, Subscriber
from agent_box.runner.log.trees import agents_changes
from agent_box.runner.model.registry import ModelSettings
from agent_box.runner.model.types import Model
from agent_box.runner.sync import delivery
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.errors import Conflict, UsageError, explain_os_error
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.patch import patch
from agent_box.runner.workspace.tree import Change
from agent_box.sandbox.errors import SandboxError

if TYPE_CHECKING:
    from agent_box.runner.tools.definition import Tool


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """The caller's own parts."""

    model: Model | None = None
    approver: Approver | None = None
    subscribers: Sequence[Subscriber] = ()
    confirm: Callable[[str], bool] | None = None  # asked whether to trust a repo's policy
    tools: Sequence["Tool[Any]"] = ()


class Session:
    """Opening one raises `UsageError` or `PolicyError` for settings that can't work, and starts nothing."""

    def __init__(
        self, home: Home, record: SessionLog, plan: ResolvedSettings, hooks: Hooks, files: contextlib.ExitStack
    ) -> None:
        self.id, self.log = record.history.session, record
        self._home, self._hooks = home, hooks
        self._engine = open_engine(plan.settings.engine, home, plan.loaded.config)
        self._audit = files.enter_context(contextlib.ExitStack())
        for subscriber in hooks.subscribers:
            subscriber(record.history.started)
        self.run = self._start_run(plan)
        self._files = files.pop_all()
        self._busy: asyncio.Task[Any] | None = None  # the turn under way
        self._expiry: asyncio.Task[None] | None = None

    @classmethod
    def create(cls, settings: Settings | None = None, hooks: Hooks | None = None) -> Self:
        home, settings, hooks = Home.find(), settings or Settings(), hooks or Hooks()
        resolved = resolve_settings(settings, home, hooks.model, hooks.confirm)
        with contextlib.ExitStack() as files:
            return cls(home, files.enter_context(new_log(home, resolved.source.folder)), resolved, hooks, files)

    @classmethod
    def resume(cls, name: str, settings: Settings | None = None, hooks: Hooks | None = None) -> Self:
        """The recorded settings hold wherever `settings` leaves a choice open."""
        home, settings, hooks = Home.find(), settings or Settings(), hooks or Hooks()
        with contextlib.ExitStack() as files:
            log, stored = files.enter_context(stored_log(home, name))
            settings = replace(settings, repo=settings.repo or stored.repo)
            resolved = resolve_settings(settings, home, hooks.model, hooks.confirm, stored.last_run)
            return cls(home, log, resolved, hooks, files)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def turn(self, prompt: str | None) -> ev.Result:
        """Answers one message or, with none, goes on with a turn that was cut short."""
        history = self.log.history
        if prompt is None and history.in_task:
            raise UsageError(
                f"Session {self.id} stopped inside a task, whose checks and later steps a resume would skip; "
                "run the task again, or give a prompt."
            )
        if prompt is None and (not history.requests or (history.answered and history.turn_completed)):
            raise UsageError(f"Session {self.id} has nothing left to answer; give a prompt.")
        if not any("steps" in layer.limits for layer in self.run.resolved.loaded.layers):
            self.run.budget.renew_steps()  # the default guards against a runaway turn, not a long conversation
        return await self.perform(prompt or "", lambda: self.run.turn(prompt))

    async def events(self, prompt: str | None) -> AsyncGenerator[ev.Event | ev.Live, None]:
        """A turn, as its events happen; `result` then has its outcome. Closing the iterator early interrupts it."""
        queue: asyncio.Queue[ev.Event | ev.Live | None] = asyncio.Queue()
        subscribers = self.log.subscribers
        subscribers.append(queue.put_nowait)
        try:
            async with in_background(self.turn(prompt)) as turn:
                turn.add_done_callback(lambda _: queue.put_nowait(None))
                while event := await queue.get():
                    yield event
                await turn
        finally:
            subscribers.remove(queue.put_nowait)

    async def perform(
        self, title: str, work: Callable[[], Awaitable[ev.TurnFinished]], *, task: bool = False
    ) -> ev.Result:
        """Logs `work` as a turn. If cancelled, it leaves the log whole, and `result` says `interrupted`."""
        if self._busy:
            raise UsageError(f"Session {self.id} is in the middle of a turn; wait for it, or cancel it.")
        self._expiry = self._expiry or asyncio.create_task(expire_volumes(self._home, self._engine))
        try:
            self._busy = asyncio.current_task()
            self.log.emit(ev.TurnStarted(title, task))
            end = await work()
        except Conflict as error:
            end = ev.TurnFinished("conflict", str(error))
        except SandboxError as error:
            end = ev.TurnFinished("sandbox_error", str(error))
        except OSError as error:
            end = ev.TurnFinished("sandbox_error", f"{explain_os_error(error)} Then resume session {self.id}.")
            await self.run.close()  # what it reported last may not have been stored
        except OutOfTime as error:
            await self.run.salvage()
            end = ev.TurnFinished("limit", str(error))
        except asyncio.CancelledError:
            await self.run.salvage()
            self._finish(ev.TurnFinished("interrupted", "The run was interrupted."))
            raise
        finally:
            self._busy = None
        self._finish(end)
        return self.result()

    async def compact(self) -> ev.Result:
        """Replaces the conversation so far by a summary."""
        if not self.log.history.can_shrink:
            raise UsageError("There is nothing to compact yet.")
        return await self.perform("/compact", self.run.compact)

    async def undo(self, to: int | None = None) -> ev.Undone:
        """Goes back to the end of a step, or to before the last turn. Raises `Conflict` if edits are in the way."""
        return await self.run.undo(to)

    async def switch(self, *, mode: Mode | None = None, model: str | None = None) -> None:
        """Changes the mode, or the model (PROVIDER/NAME), for the turns to come."""
        old = self.run.resolved
        chosen = ModelSettings(model) if model else old.settings.model
        settings = Settings(repo=old.source.folder, mode=mode, model=chosen, policy_ref=old.settings.policy_ref)
        resolved = resolve_settings(
            settings, self._home, None if model else self._hooks.model, self._hooks.confirm, old.recorded()
        )
        if resolved.environment.options != old.environment.options:
            return await self.replace_run(resolved)
        if resolved.model is not old.model:
            await self.run.close_models()
        self.log.emit(resolved.recorded())
        self.run.adopt(resolved)

    def diff(self) -> bytes:
        """All that the agent has changed in this session, as a patch that `git apply` takes."""
        return patch(self.log.store, self.changes())

    def apply(self) -> None:
        """Merges kept changes into the working tree. Raises `Conflict`, and changes nothing, if it can't."""
        delivery.apply(self.log, self.run.resolved.source, self._home, self.run.resolved.policy.forbids)

    def changes(self) -> list[Change]:
        """All that the agent has changed in this session, applied or not."""
        return agents_changes(self.log.store, list(read_log(self.log.path)))

    async def replace_run(self, resolved: ResolvedSettings) -> None:
        """Goes on under other settings, in a new container."""
        await self.run.close()
        self.run = self._start_run(resolved)

    def result(self) -> ev.Result:
        """Of all turns since the session was opened; the status is the last one's."""
        totals = self.log.totals
        changed = totals.applied.union(change.path for change in self.log.trees.pending())
        branch, commit = (totals.branched.branch, totals.branched.commit) if totals.branched else (None, None)
        return ev.Result(
            self.id, totals.end.status, totals.text, totals.steps, totals.end.error,
            totals.tokens, totals.cost_usd, tuple(sorted(changed)), tuple(totals.denials), branch, commit, totals.check,
        )  # fmt: skip

    async def close(self, *, remove: bool = False, volumes: bool = True) -> None:
        """With `remove`, the session is deleted; without `volumes`, only those are, and a resume rebuilds them."""
        if turn := self._busy:  # as when a loop over `events` was left early
            turn.cancel()
            await asyncio.wait([turn])
        with contextlib.ExitStack() as ending:
            ending.callback(self._close_files)
            try:
                if self._expiry:
                    self._expiry.cancel()
                await self.run.close()
                if remove or not (volumes and self.log.trees.opened):
                    with contextlib.suppress(SandboxError):
                        await self._engine.remove(self.id)
            finally:
                await self._engine.aclose()
            if remove:
                shutil.rmtree(self._home.session(self.id))
        if remove:
            from agent_box.runner.archive.collect import collect

            collect(self._home, [self.log.store.folder.name])

    def _close_files(self) -> None:
        with contextlib.suppress(OSError):  # the disk is full; what the store can't take, the log never named
            self._files.close()

    def _start_run(self, resolved: ResolvedSettings) -> Runtime:
        log = self.log
        self._audit.close()
        log.subscribers = [*self._audit.enter_context(audit_logs(resolved, self.id)), *self._hooks.subscribers]
        log.mask = resolved.masker
        log.emit(resolved.recorded())
        for notice in resolved.notices:
            log.emit(ev.Notice(notice))
        save = partial(save_rules, self._home, resolved.source)
        return Runtime(log, resolved, self._engine, self._home, self._hooks.approver, save, self._hooks.tools)

    def _finish(self, end: ev.TurnFinished) -> None:
        try:
            if (
                self.run.environment.filled or not self.log.history.running
            ):  # or a resume can still find out what it did
                answer_open_calls(self.log)
            self.log.emit(end)
        except OSError:  # the disk is full; the log reads as one whose runner was killed, which resume repairs
            self.log.totals.end = end
