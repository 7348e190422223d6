"""A session: the wiring of its parts, and their lifecycle."""

import asyncio
import contextlib
import secrets
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from agent_box import __version__
from agent_box.runner import delivery
from agent_box.runner.approval import Approver
from agent_box.runner.box.box import Box
from agent_box.runner.config.saved import save_rules
from agent_box.runner.errors import UsageError, explain_os_error
from agent_box.runner.gate import Gate
from agent_box.runner.guard.audit import AuditLog
from agent_box.runner.guard.budget import Budget, OutOfTime
from agent_box.runner.guard.rulings import Rulings
from agent_box.runner.home import Home
from agent_box.runner.loop import run_turn
from agent_box.runner.model.types import Model, ModelError
from agent_box.runner.phrases import shorten, some
from agent_box.runner.plan import make_plan
from agent_box.runner.prompt.briefing import Briefing
from agent_box.runner.session import events as ev
from agent_box.runner.session.record import Record, Subscriber
from agent_box.runner.session.repair import answer_open_calls
from agent_box.runner.settings import Settings
from agent_box.runner.steps import MAX_RETRIES, Steps
from agent_box.runner.tasking import whole
from agent_box.runner.tools.registry import Registry, built_in
from agent_box.runner.workspace.store import Store, store_folder
from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.errors import SandboxError


class Session:
    def __init__(
        self,
        settings: Settings,
        *,
        model: Model | None = None,
        approver: Approver | None = None,
        subscribers: Sequence[Subscriber] = (),
        confirm: Callable[[str], bool] | None = None,
    ) -> None:
        """Raises `UsageError` or `PolicyError` for settings that can't work. Nothing starts until the first turn."""
        self.id = secrets.token_hex(6)
        self._home = Home.find()
        self._plan = plan = make_plan(settings, self._home, model, confirm)
        with contextlib.ExitStack() as files:
            self._record = self._open_record(files, subscribers)
            self._files = files.pop_all()
        self._engine = DockerEngine(self._home.folder)
        self._box = Box(self._engine, self._record, plan.source, plan.box)
        self._tools = Registry(built_in(), plan.policy)
        rulings = Rulings(self._record, plan.policy, approver, partial(save_rules, self._home, plan.source))
        self._gate = Gate(self._record, self._box, rulings, self._tools, plan.masker)
        self._box.judge = self._gate.network
        retries = MAX_RETRIES if settings.max_retries is None else settings.max_retries
        self._steps = Steps(self._record, plan.model, plan.summariser, retries)
        self._budget = Budget(plan.policy.limits, self._record.tally)
        self._briefing = Briefing(self._record, plan.sections)
        self._ready = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def turn(self, prompt: str) -> ev.Result:
        """Answers one message. If cancelled, it leaves the log whole; `result` then says `interrupted`."""
        self._record.emit(ev.TurnStarted())
        try:
            end = await self._work(prompt)
        except SandboxError as error:
            end = ev.TurnFinished("sandbox_error", str(error))
        except OutOfTime as error:
            await self._last_checkpoint()
            end = ev.TurnFinished("limit", str(error))
        except OSError as error:
            end = ev.TurnFinished("sandbox_error", explain_os_error(error))
        except asyncio.CancelledError:
            await self._last_checkpoint()
            self._finish(ev.TurnFinished("interrupted", "The run was interrupted."))
            raise
        self._finish(end)
        return self.result()

    def result(self) -> ev.Result:
        tally = self._record.tally
        changed = tally.applied.union(change.path for change in self._record.trees.pending())
        return ev.Result(
            self.id, tally.end.status, tally.text, tally.steps, tally.end.error,
            tally.tokens, tally.cost_usd, tuple(sorted(changed)), tuple(tally.denials),
        )  # fmt: skip

    async def close(self, *, remove: bool = False) -> None:
        """With `remove`, or if its workspace was never opened, nothing of the session is left in the engine."""
        with self._files:
            try:
                with contextlib.suppress(SandboxError):  # an engine that can't be reached has lost the container too
                    await self._box.close()
                    if remove or not self._record.trees.opened:
                        await self._engine.remove(self.id)
            finally:
                await self._engine.aclose()
                for model in filter(None, (self._plan.model, self._plan.summariser)):
                    await model.aclose()
        if remove:
            shutil.rmtree(self._home.session(self.id))

    def _open_record(self, files: contextlib.ExitStack, subscribers: Sequence[Subscriber]) -> Record:
        plan, repo = self._plan, self._plan.source.folder
        for path in plan.loaded.audit_logs:
            audit = files.enter_context(contextlib.closing(AuditLog(path, self.id, repo)))
            policies = [layer.name for layer in plan.loaded.layers]
            model = f"{plan.model.info.provider}/{plan.model.info.name}"
            audit.started(
                commit=plan.source.head(),
                policy=plan.policy_digest(),
                policies=policies,
                mode=plan.policy.mode,
                model=model,
            )
            subscribers = [audit, *subscribers]
        self._home.make("stores")
        store = files.enter_context(Store(store_folder(self._home.folder, repo)))
        self._home.make("sessions", self.id)
        record = files.enter_context(
            contextlib.closing(Record(self._home.log(self.id), store, subscribers, plan.masker))
        )
        record.emit(ev.SessionStarted(ev.FORMAT, __version__, self.id, str(repo)))
        record.emit(ev.RunStarted(plan.recorded()))
        for notice in plan.notices:
            record.emit(ev.Notice(notice))
        return record

    async def _last_checkpoint(self) -> None:
        if self._ready and not self._box.container.death:
            with contextlib.suppress(SandboxError):
                await self._gate.checkpoint(scan=True, may_ask=False)

    async def _work(self, prompt: str) -> ev.TurnFinished:
        plan = self._plan
        try:
            async with self._budget.clock():
                if not self._ready:
                    await self._prepare()
                self._briefing.start_turn(plan.model.info, self._tools.specs(), plan.policy.mode, plan.source.branch())
                self._record.emit(ev.MessageAdded(prompt, "user"))
                end = await run_turn(self._record, self._steps, self._gate, self._budget, self._briefing.before_step)
        except ModelError as error:
            end = ev.TurnFinished("model_error", str(error))
        await self._gate.checkpoint(scan=True)  # a watch can miss a change
        if end.status != "completed":
            return end
        return self._blocked() or (self._deliver() if self._plan.settings.changes == "apply" else end)

    def _blocked(self) -> ev.TurnFinished | None:
        tally = self._record.tally
        failing = tally.denials[:1] if self._plan.settings.fail_on_denial else []
        if first := tally.blocked_on or next(iter(failing), None):
            return ev.TurnFinished("blocked", f"{first.tool}({shorten(first.target, 200)}) was denied: {first.reason}.")
        return None

    async def _prepare(self) -> None:
        plan = self._plan
        launching = asyncio.create_task(self._box.launch())
        try:
            reading = asyncio.to_thread(delivery.read_source, plan.source, self._record.store, plan.policy)
            for event in await whole(reading):
                self._record.emit(event)
            await launching
        finally:
            launching.cancel()
            await asyncio.gather(launching, return_exceptions=True)
        await self._box.fill()
        self._ready = True

    def _deliver(self) -> ev.TurnFinished:
        try:
            conflicts = delivery.apply(self._record, self._plan.source, self._home, self._plan.policy)
        except UsageError as error:
            return ev.TurnFinished("conflict", str(error))
        if conflicts:
            return ev.TurnFinished(
                "conflict", f"You and the agent changed the same lines of {some(conflicts)}, so nothing was applied."
            )
        return ev.TurnFinished("completed")

    def _finish(self, end: ev.TurnFinished) -> None:
        answer_open_calls(self._record)
        self._record.emit(end)
