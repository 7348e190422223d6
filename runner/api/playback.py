"""What a replay can do within one turn. `Session.play_back` hands it a `Playback`."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from agent_box.policies.policy import Policy
from agent_box.runner.api.runtime import Runtime
from agent_box.runner.api.turn import Turn
from agent_box.runner.log import events as ev
from agent_box.runner.log.repair import answer_open_calls
from agent_box.runner.log.turns import Group, StepOutcome
from agent_box.runner.model.types import Chunk, ToolCall, ToolSpec
from agent_box.runner.util.text import shorten
from agent_box.runner.workspace.tree import Change, Entry, differences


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
        await self._start()
        await self._runtime.start_servers()
        self._log.emit(started)
        for chunk in chunks:
            self._log.show(ev.Streaming(started.step, chunk))
        self._log.emit(outcome)

    async def copy_effects(self, changes: Sequence[Change], call_id: str | None) -> None:
        """Makes the recorded changes of a call that can't be repeated, since it was cut short."""
        if changes:
            await self._start()
            self._log.emit(ev.FilesChanged(self._log.position.step, "agent", tuple(changes), call_id=call_id))
            await self._runtime.environment.catch_up(changes)

    def copy_result(self, result: ev.CallFinished) -> None:
        """Logs a call's recorded result."""
        self._log.emit(result)

    def answer_open_calls(self) -> None:
        """Logs a result for each call that has none, saying that it was interrupted."""
        answer_open_calls(self._log)

    async def repeat_call(self, call: ToolCall, number: int, room: int, told: ev.CallFinished | None) -> Group:
        """Runs a call for real. With `told`, the history gets that result in place of the real one."""
        with self._watching() as seen:
            result = await self._runtime.gate.call(call, number, room)
        self._log.emit(told if told and not result.interrupted else result)
        return Group([*seen.events, result])

    async def repeat_command(self, started: ev.CommandStarted, room: int) -> Group:
        """Runs a check or a task's command for real."""
        await self._start()
        with self._watching() as seen:
            await self._runtime.gate.command(started, room)
        return seen

    async def checkpoint(self) -> Group:
        """Scans for changes, as the end of a turn does."""
        with self._watching() as seen:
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
        check = turn.settings_check()
        return await turn.verify(replace(check, attempts=1)) if check and end.status == "completed" else end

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

    async def _run_live_call(self, call: ToolCall, number: int, room: int) -> ev.CallFinished:
        before = len(self._log.totals.refusals)
        result = await self._runtime.gate.call(call, number, room)
        if refused := next(iter(self._log.totals.refusals[before:]), None):
            self._log.emit(result)
            target = shorten(refused.target, 200)
            raise _Blocked(f"The live model asked for {refused.tool}({target}): {refused.reason}.")
        return result

    @contextlib.contextmanager
    def _watching(self) -> Iterator[Group]:
        seen = Group()

        def take(event: ev.Event | ev.Live) -> None:
            if not isinstance(event, ev.Live):
                seen.events.append(event)

        with self._log.subscribed(take):
            yield seen


def _names(tools: Sequence[ToolSpec]) -> list[str]:
    return [tool.name for tool in tools]
