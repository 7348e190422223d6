"""A session: the wiring of its parts, and their lifecycle."""

import asyncio
import contextlib
import os
import secrets
import shutil
from collections.abc import Sequence
from typing import Self

from agent_box import __version__
from agent_box.policies.policy import Policy
from agent_box.runner import delivery
from agent_box.runner.approval import Approver
from agent_box.runner.box.box import Box, BoxSpec
from agent_box.runner.errors import UsageError
from agent_box.runner.gate import Gate
from agent_box.runner.home import Home
from agent_box.runner.loop import run_turn
from agent_box.runner.model.registry import open_model
from agent_box.runner.model.types import Model, ModelError
from agent_box.runner.phrases import shorten, some
from agent_box.runner.prompt.system import SYSTEM
from agent_box.runner.session import events as ev
from agent_box.runner.session.record import Record, Subscriber
from agent_box.runner.session.repair import answer_open_calls
from agent_box.runner.settings import Settings
from agent_box.runner.tasking import whole
from agent_box.runner.tools.registry import Registry, built_in
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store, store_folder
from agent_box.sandbox.container import Options
from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.engine import ImageSpec
from agent_box.sandbox.errors import SandboxError


class Session:
    def __init__(
        self,
        settings: Settings,
        *,
        model: Model | None = None,
        approver: Approver | None = None,
        subscribers: Sequence[Subscriber] = (),
    ) -> None:
        """Raises `UsageError` for settings that can't work. Nothing is started until the first turn."""
        self.id = secrets.token_hex(6)
        self._settings, self._home = settings, Home.find()
        self._source = Source.locate(settings.repo)
        self._model = model or open_model(settings.model, os.environ)
        self._home.make("sessions", self.id)
        self._store = Store(store_folder(self._home.folder, self._source.folder))
        self._record = Record(self._home.log(self.id), self._store, subscribers)
        self._record.emit(ev.SessionStarted(ev.FORMAT, __version__, self.id, str(self._source.folder)))
        self._record.emit(ev.RunStarted({"mode": settings.mode, "changes": settings.changes}))
        policy = Policy(settings.mode)
        image = ImageSpec(settings.image or os.environ.get("AGENT_BOX_IMAGE") or None)
        self._engine = DockerEngine(self._home.folder)
        spec = BoxSpec(image, Options(read_only=policy.mode == "read-only"))
        self._box = Box(self._engine, self._record, self._source, spec)
        self._tools = Registry(built_in(), policy)
        self._gate = Gate(self._record, self._box, policy, self._tools, approver)
        self._ready = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def turn(self, prompt: str) -> ev.Result:
        """Answers one message. If cancelled, it leaves the log whole; `result` then says `interrupted`."""
        self._record.emit(ev.TurnStarted())
        self._record.emit(ev.MessageAdded(prompt, "user"))
        try:
            end = await self._work()
        except SandboxError as error:
            end = ev.TurnFinished("sandbox_error", str(error))
        except asyncio.CancelledError:
            if self._ready and not self._box.container.death:
                with contextlib.suppress(SandboxError):
                    await self._gate.checkpoint(scan=True)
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
        try:
            await self._box.close()
            if remove or not self._record.trees.opened:
                with contextlib.suppress(SandboxError):
                    await self._engine.remove(self.id)
        finally:
            await self._engine.aclose()
            await self._model.aclose()
            self._record.close()
            self._store.close()
            if remove:
                shutil.rmtree(self._home.session(self.id))

    async def _work(self) -> ev.TurnFinished:
        if not self._ready:
            await self._prepare()
        try:
            end = await run_turn(self._record, self._model, self._gate, self._settings.max_steps)
        except ModelError as error:
            end = ev.TurnFinished("model_error", str(error))
        await self._gate.checkpoint(scan=True)  # a watch can miss a change
        if end.status != "completed":
            return end
        if blocked := self._record.tally.blocked_on:
            return ev.TurnFinished(
                "blocked",
                f"{blocked.tool}({shorten(blocked.target, 200)}) needed approval and there was no terminal; "
                "run at a terminal, or with a freer --mode.",
            )
        return self._deliver() if self._settings.changes == "apply" else end

    async def _prepare(self) -> None:
        launching = asyncio.create_task(self._box.launch())
        try:
            for event in await whole(asyncio.to_thread(delivery.read_source, self._source, self._store)):
                self._record.emit(event)
            await launching
        finally:
            launching.cancel()
            await asyncio.gather(launching, return_exceptions=True)
        await self._box.fill()
        info = self._model.info
        self._record.emit(ev.HeaderSet(info.provider, info.name, SYSTEM, self._tools.specs(), dict(info.settings)))
        self._ready = True

    def _deliver(self) -> ev.TurnFinished:
        try:
            conflicts = delivery.apply(self._record, self._source, self._home)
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
