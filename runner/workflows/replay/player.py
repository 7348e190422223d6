"""Drives the real loop, policy, container and tools through a recording, and stops where they part from it."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from agent_box.runner.agent.budget import Budget
from agent_box.runner.agent.loop import run_turn
from agent_box.runner.agent.steps import Steps
from agent_box.runner.api.resolve import ResolvedSettings
from agent_box.runner.api.session import Session
from agent_box.runner.enforcement.approver import Answer, Question
from agent_box.runner.log import events as ev
from agent_box.runner.log.repair import answer_open_calls
from agent_box.runner.model.types import AssistantMessage, ModelError, ToolCall, ToolSpec
from agent_box.runner.tools.bounds import StepBudget
from agent_box.runner.util.text import shorten
from agent_box.runner.workflows.replay import compare
from agent_box.runner.workflows.replay.inputs import fitted, visible
from agent_box.runner.workflows.replay.model import ReplayModel
from agent_box.runner.workflows.replay.recording import Call, Command, Input, Step, Turn
from agent_box.runner.workspace.tree import Change, Entry, differences


class _Stop(Exception):
    def __init__(self, end: ev.TurnFinished) -> None:
        self.end = end


class Player:
    """It stands in for the loop's steps, gate and budget, and for the approver."""

    def __init__(
        self,
        session: Session,
        turns: Sequence[Turn],
        plan_for: Callable[[Turn], ResolvedSettings],
        strict: bool,
        live_from: int | None,
    ) -> None:
        self._session, self._log, self._turns, self._plan_for = session, session.log, turns, plan_for
        self._strict, self._live_from = strict, live_from
        self._model = ReplayModel()
        self._steps = _RecordedSteps(self._log, self._model)
        self._items: deque[Input | Step | Command] = deque()
        self._recorded, self._real = Call(), Call()
        self._answers: dict[tuple[str, str], ev.Decided] = {}
        self._expected: dict[str, Entry | None] = {}  # each path that either side has changed, as recorded
        self._budget: Budget | None = None  # once the model is live
        self._divergence: ev.Divergence | None = None
        self._log.rewrite = self._observe

    async def play(self) -> None:
        recorded_run = self._turns[0].run
        for turn in self._turns:
            if turn.run is not recorded_run:
                await self._session.replace_run(self._plan_for(turn))
                recorded_run = turn.run
            result = await self._session.perform(turn.title, partial(self._play_turn, turn))
            if result.status != "completed" or self._budget:
                return

    def result(self) -> ev.Result:
        return replace(self._session.result(), replayed=True, divergence=self._divergence)

    async def _play_turn(self, turn: Turn) -> ev.TurnFinished:
        run, end = self._session.run, ev.TurnFinished("completed")
        run.approvals.approver, run.approvals.save = self, lambda _: None
        self._items = deque(turn.items)
        try:
            while await self._copy_to_next_step():
                await run.start_servers()
                if self._goes_live():
                    return await self._go_live()
                with contextlib.suppress(ModelError):  # as in the recording
                    await run_turn(self._log, self, self, self, lambda: None)
                await self._settle_step()
        except _Stop as stop:
            end = stop.end
        return end

    async def _copy_to_next_step(self) -> bool:
        """Logs what the recording was given before its next step. Returns whether there is one."""
        await self._copy_given()
        while self._items and isinstance(command := self._items[0], Command):
            self._items.popleft()
            await self._run_command(command)
            await self._copy_given()
        return bool(self._items)

    async def _run_command(self, command: Command) -> None:
        run, self._real = self._session.run, Call()
        if command.finished is None:
            return await self._copy_changes(command.effects.changes)
        self._note_answers(command.effects)
        done = await run.gate.run_command(command.started, StepBudget(self.window, 1).next())
        what = compare.compare_decisions(command.effects, self._real)
        if what := what or compare.compare_commands(command.started, command.finished, done, strict=self._strict):
            raise self._diverged(what)
        self._expect(command.effects.changes)
        self._compare_files()

    async def _copy_given(self) -> None:
        log, run = self._log, self._session.run
        before = None
        while self._items and not isinstance(event := self._items[0], Step | Command):
            self._items.popleft()
            if before is None and not isinstance(event, ev.MessageAdded | ev.HeaderSet):
                before = dict(log.trees.current)
            log.append(fitted(event, run.resolved.policy, log.store))
            if isinstance(event, ev.HeaderSet):
                self._model.act_as(event)
        if log.trees.git and not run.environment.filled:
            await run.environment.launch()
            await run.environment.fill()
        elif log.trees.git and before is not None:
            await run.environment.catch_up(differences(before, log.trees.current))

    async def _settle_step(self) -> None:
        """At the end of a turn, where the recording's last scan may have found more."""
        if step := self._model.step:
            self._model.step, self._recorded = None, step.rest
            self._note_answers(step.rest)
            await self._session.run.gate.checkpoint(scan=True)
            self._expect(step.rest.changes)
            self._compare_files()

    def _goes_live(self) -> bool:
        step = next((item for item in self._items if isinstance(item, Step)), None)
        return bool(step and self._live_from and step.started.step >= self._live_from)

    async def _go_live(self) -> ev.TurnFinished:
        run, log = self._session.run, self._log
        self._budget, run.approvals.approver = Budget(run.resolved.policy.limits, log.totals), None
        header, info, tools = log.history.header, run.resolved.model.info, run.tools.specs()
        settings = run.resolved.settings
        if settings.instructions or settings.system_prompts or not header or _names(header.tools) != _names(tools):
            run.briefing.set_header(info, tools)
        else:
            log.emit(replace(header, provider=info.provider, model=info.name, settings=dict(info.settings)))
        try:
            async with self._budget.clock():
                end = await run_turn(log, run.steps, self, self._budget, lambda: None)
        except ModelError as error:
            end = ev.TurnFinished("model_error", str(error))
        await run.gate.checkpoint(scan=True)
        return await run.verify(settings.check, 0) if settings.check and end.status == "completed" else end

    # The loop's budget and steps.

    def spent(self) -> ev.TurnFinished | None:
        """The loop goes on while only messages lie between it and the next recorded step."""
        following = next((item for item in self._items if not isinstance(item, ev.MessageAdded)), None)
        return None if isinstance(following, Step) and not self._goes_live() else ev.TurnFinished("completed")

    def start_turn(self) -> None:
        self._steps.start_turn()

    @property
    def window(self) -> int:
        return self._steps.window

    async def next(self) -> AssistantMessage | None:
        await self._copy_to_next_step()
        step = self._items.popleft()
        assert isinstance(step, Step), "`spent` has looked"
        self._model.step, self._steps.summary_next = step, step.started.purpose == "summary"
        self._steps.recorded_window = step.started.window
        self._log.history.step = step.started.step - 1
        return await self._steps.next()

    # The loop's gate.

    async def handle(self, call: ToolCall, number: int, budget: int) -> str:
        gate, step = self._session.run.gate, self._model.step
        self._real = Call()
        if self._budget or not step:
            text = await gate.handle(call, number, budget)
            if refused := next((each for each in self._real.decisions if not each.allowed), None):
                error = f"The live model asked for {refused.tool}({shorten(refused.target, 200)}): {refused.reason}."
                raise _Stop(ev.TurnFinished("blocked", error))
            return text
        recorded = self._recorded = step.calls[number - 1] if number <= len(step.calls) else Call()
        if not recorded.finished or recorded.finished.interrupted:
            return await self._copy_call(recorded)
        self._note_answers(recorded)
        await gate.handle(call, number, budget)
        what = compare.compare_decisions(recorded, self._real)
        if what := what or compare.compare_results(recorded, self._real, strict=self._strict):
            raise self._diverged(what)
        self._expect(recorded.changes)
        if not self._log.history.unanswered:
            self._compare_files()
        return recorded.finished.text

    async def _copy_call(self, recorded: Call) -> str:
        """A call that was cut short can't be repeated to the same point, so its effects are taken as they were."""
        log = self._log
        if not recorded.finished:
            answer_open_calls(log)
            raise _Stop(ev.TurnFinished("completed"))
        await self._copy_changes(recorded.changes)
        log.append(recorded.finished)
        return recorded.finished.text

    async def _copy_changes(self, recorded: list[Change]) -> None:
        run = self._session.run
        if changes := visible(recorded, run.resolved.policy):
            self._log.append(ev.FilesChanged(self._log.history.step, "agent", changes))
            await run.environment.place(changes)
            self._expect(changes)

    # The approver.

    async def approve(self, question: Question) -> Answer | None:
        decided = self._answers.get((question.tool, question.target))
        if decided is None or decided.answer not in ("yes", "no"):
            return None
        return Answer(decided.allowed, decided.reason.partition("the user said no: ")[2], bool(decided.saved))

    def _note_answers(self, recorded: Call) -> None:
        hosts = {key: decided for key, decided in self._answers.items() if decided.tool == "net"}
        self._answers = hosts | {(each.tool, each.target): each for each in recorded.decisions}

    # Holding the two sides together.

    def _observe(self, event: ev.Event) -> ev.Event | None:
        self._real.take(event)
        if self._budget:
            return event
        outcome = self._model.step and self._model.step.outcome
        match event:
            case ev.FilesChanged(who="agent" | "task"):
                for change in event.changes:
                    self._expected.setdefault(change.path, change.before)
            case ev.MessageAdded():
                return None  # the recording's own follows
            case ev.Compacted() if isinstance(outcome, ev.Compacted):
                return replace(event, text=outcome.text)
            case ev.CallFinished() if self._live_from and (then := self._recorded.finished) and not event.interrupted:
                return then
        return event

    def _expect(self, changes: Sequence[Change]) -> None:
        self._expected |= {c.path: c.after for c in changes if not self._session.run.resolved.policy.hides(c.path)}

    def _compare_files(self) -> None:
        current, expected, self._expected = self._log.trees.current, self._expected, {}
        changes = [Change(path, entry, current.get(path)) for path, entry in sorted(expected.items())]
        if changes := [change for change in changes if change.before != change.after]:
            raise self._diverged(self._log.mask(compare.describe_files(self._log.store, changes)))

    def _diverged(self, what: str) -> _Stop:
        self._divergence = ev.Divergence(self._log.history.step, what)
        return _Stop(ev.TurnFinished("diverged", f"Step {self._divergence.step} differs. " + what.partition("\n")[0]))


class _RecordedSteps(Steps):
    """Compacts where the recording did, sizes results as it did, and never waits."""

    summary_next = False
    recorded_window = 0

    @property
    def window(self) -> int:
        return self.recorded_window if self.recorded_window > 0 else super().window

    def summarises(self) -> bool:
        return self.summary_next

    async def _count_down(self) -> None:
        await asyncio.sleep(0)


def _names(tools: Sequence[ToolSpec]) -> list[str]:
    return [tool.name for tool in tools]
