"""What a replay can do within one turn. `Session.play_back` hands it a `Playback`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from agent_box.policies.policy import Policy
from agent_box.runner.agent.calls import PlannedCall
from agent_box.runner.api.runtime import Runtime
from agent_box.runner.api.turn import Turn
from agent_box.runner.config.output_schema.parsing import parse
from agent_box.runner.log import events as ev
from agent_box.runner.log.history import History
from agent_box.runner.log.repair import answer_open_calls
from agent_box.runner.log.subagent_log import SubagentLog
from agent_box.runner.log.turns import Group, StepOutcome
from agent_box.runner.model.types import Chunk, ToolSpec
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.text import shorten
from agent_box.runner.workspace.tree import Change, Entry, differences

if TYPE_CHECKING:  # it brings in pydantic
    from agent_box.runner.tools.definition import Outcome

Report = Callable[[History], "Outcome"]  # makes the outcome of a call from its subagent's history


@dataclass(frozen=True)
class RepeatedCall:
    """A call that has been run again, and whose result is not logged yet."""

    seen: Group  # its events so far
    finish: Callable[[Report], Awaitable[ev.CallFinished]]


class _Blocked(Exception):
    """The live model asked for something that the policy does not allow."""


class Playback:
    """Logs what a recording was given, and runs its calls again. A method that runs anything returns its events."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._log = runtime.invocation.log

    @property
    def policy(self) -> Policy:
        """The policy that the replay runs under."""
        return self._runtime.resolved.policy

    @property
    def files(self) -> Mapping[str, Entry]:
        """The sandbox's files, as of the last checkpoint."""
        return self._log.trees.current

    @property
    def has_other_tools(self) -> bool:
        """Whether a tool of the recording is described otherwise today, as when another release made it."""
        header = self._log.history.header
        today = {tool.name: tool.description for tool in self._runtime.tools.specs()}
        return any(
            today.get(tool.name, tool.description) != tool.description for tool in (header.tools if header else ())
        )

    async def copy_inputs(self, events: Sequence[ev.Event]) -> None:
        """Logs what came from outside the loop, such as messages and the user's edits, and has the container follow."""
        trees = self._log.trees
        environment = self._runtime.environment
        moves_files = not all(isinstance(event, ev.MessageAdded | ev.HeaderSet) for event in events)
        before = dict(trees.current) if moves_files else None
        for event in events:
            self._log.emit(event)
        if environment.filled and before is not None:
            await environment.catch_up(differences(before, trees.current))
            environment.take_loss()  # the recording holds whatever the model was told of its own losses

    async def copy_step(self, started: ev.StepStarted, chunks: Sequence[Chunk], outcome: StepOutcome) -> None:
        """Logs a step without asking a model. `chunks` are shown as if they were arriving."""
        if not started.agent:
            await self._start()
            await self._runtime.start_servers()
        self._log.emit(started)
        for chunk in chunks:
            self._log.show(ev.Streaming(started.step, chunk, agent=started.agent))
        self._log.emit(outcome)

    async def copy_effects(self, changes: Sequence[Change], call_id: str | None) -> None:
        """Makes the recorded changes of a call that can't be repeated, since it was cut short."""
        if changes:
            await self._start()
            self._log.emit(ev.FilesChanged(self._log.position.step, "agent", tuple(changes), call_id=call_id))
            await self._runtime.environment.catch_up(changes)

    def log_result(self, result: ev.CallFinished) -> None:
        """Logs a call's result, be it the real one or the recorded."""
        self._log.emit(result)

    def copy_data(self, data: str | None) -> None:
        """Gives the turn the data that its recorded replies came to. A bundle's may be malformed, and is then none."""
        with contextlib.suppress(ValueError):
            parse(data or "")
            self._runtime.invocation.data = data

    def answer_open_calls(self, agent: str | None = None) -> None:
        """Logs a result for each of an agent's calls that has none, saying that it was interrupted."""
        answer_open_calls(SubagentLog(self._log, agent) if agent else self._log)

    @contextlib.asynccontextmanager
    async def repeating(self, planned: PlannedCall) -> AsyncIterator[RepeatedCall]:
        """Runs a call for real: to its end, or until it has started a subagent, whose steps the caller copies."""
        started: asyncio.Future[None] = asyncio.Future()
        ended: asyncio.Future[Report] = asyncio.Future()

        async def await_steps(agent: str, _prompt: str) -> "Outcome":
            started.set_result(None)
            report = await ended
            return report(self._log.history.subagents[agent])

        async def finish(report: Report) -> ev.CallFinished:
            ended.set_result(report)
            with self._watching(seen):
                return await call

        async with in_background(self._runtime.gate.call(replace(planned, run_subagent=await_steps))) as call:
            with self._watching(Group()) as seen:
                either: list[asyncio.Future[Any]] = [call, started]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            yield RepeatedCall(seen, finish)

    async def repeat_command(self, started: ev.CommandStarted, room: int) -> Group:
        """Runs a check or a task's command for real."""
        await self._start()
        with self._watching(Group()) as seen:
            await self._runtime.gate.command(started, room)
        return seen

    async def checkpoint(self) -> Group:
        """Scans for changes, as the end of a turn does."""
        with self._watching(Group()) as seen:
            await self._runtime.gate.checkpoint(scan=True)
        return seen

    async def go_live(self) -> ev.TurnFinished:
        """Has the model go on from exactly the recorded history, up to the first thing that the policy refuses."""
        runtime = self._runtime
        await self._start()
        await runtime.start_servers()
        self._set_live_header()
        runtime.invocation.budget.restart()
        turn = Turn(runtime)
        try:
            async with runtime.invocation.budget.clock(self.policy.limits):
                end = await runtime.loop(self._run_live_call, briefed=False)
        except _Blocked as blocked:
            return ev.TurnFinished("blocked", str(blocked))
        return await turn.verify(replace(turn.settings_goal(), attempts=1)) if end.status == "completed" else end

    async def _start(self) -> None:
        """Starts a container with the files that are logged so far, unless one is running."""
        environment = self._runtime.environment
        if not environment.filled:
            await environment.launch()
            await environment.catch_up([])
            environment.take_loss()
        await self._runtime.gate.start_up(recorded=True)

    def _set_live_header(self) -> None:
        """Keeps the recorded system prompt, unless the caller has given another or the tools have changed."""
        resolved = self._runtime.resolved
        header = self._log.history.header
        info = resolved.models.main.info
        tools = self._runtime.tools.specs()
        own_prompt = resolved.settings.instructions or resolved.settings.system_prompts
        if own_prompt or not header or _names(header.tools) != _names(tools):
            self._runtime.briefing.set_header(info, tools)
        else:
            self._log.emit(replace(header, provider=info.provider, model=info.name, settings=dict(info.settings)))

    async def _run_live_call(self, planned: PlannedCall) -> ev.CallFinished:
        before = len(self._log.totals.refusals)
        result = await self._runtime.gate.call(planned)
        for refused in self._log.totals.refusals[before:]:
            if refused.agent == planned.agent and refused.call_id in (None, result.call_id):  # and not a neighbour's
                self._log.emit(result)
                target = shorten(refused.target, 200)
                raise _Blocked(f"The live model asked for {refused.tool}({target}): {refused.reason}.")
        return result

    @contextlib.contextmanager
    def _watching(self, seen: Group) -> Iterator[Group]:
        def take(event: ev.Event | ev.Live) -> None:
            if not isinstance(event, ev.Live):
                seen.events.append(event)

        with self._log.subscribed(take):
            yield seen


def _names(tools: Sequence[ToolSpec]) -> list[str]:
    return [tool.name for tool in tools]
