"""Runs the calls of an outside agent: one whose loop and model are another program's.

Each call is logged as a step, with a reply that holds only that call. So whatever reads a log needs no special case.
Such an agent does not say when its turn ends, so a turn is a run of calls with no long pause between them.
"""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from agent_box.policies.errors import PolicyError
from agent_box.runner.agent.calls import RunCall, run_calls
from agent_box.runner.api.outside_briefing import OutsideBriefing
from agent_box.runner.api.runtime import Runtime
from agent_box.runner.api.turn import Turn
from agent_box.runner.log import events as ev
from agent_box.runner.model.supplied import OutsideModel
from agent_box.runner.model.types import AssistantMessage, ToolCall, ToolSpec, Usage
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.errors import Conflict, UsageError
from agent_box.sandbox.errors import SandboxError

PAUSE_SECONDS = 30  # without a call, after which a turn ends
_FAILURES = (UsageError, PolicyError, Conflict, SandboxError, OSError)  # each says its cause in a sentence

Perform = Callable[[str, Callable[[Turn], Awaitable[ev.TurnFinished]]], Awaitable[ev.Result]]


@dataclass(frozen=True, kw_only=True)
class Reply:
    """A call's result, and what else the agent has yet to hear."""

    text: str
    is_error: bool
    images: tuple[tuple[str, bytes], ...] = ()  # each with its media type first
    news: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Request:
    """A call that waits for its reply."""

    caller: str
    tool: str
    arguments: str
    reply: asyncio.Future[Reply] = field(default_factory=asyncio.Future)


class OutsideAgent:
    """An outside agent's way into a session. Entering it starts the sandbox; leaving it ends the last turn."""

    def __init__(
        self,
        runtime: Callable[[], Runtime],
        exclusive: Callable[[], contextlib.AbstractContextManager[None]],
        perform: Perform,
        accept_visits: Callable[[], None],
    ) -> None:
        """The parts are the session's: its current runtime, the way to claim it, and two of its methods."""
        self._runtime = runtime
        self._exclusive = exclusive
        self._perform = perform
        self._accept_visits = accept_visits
        self._log = runtime().invocation.log
        self._briefing = OutsideBriefing(runtime)
        self._subscriptions = contextlib.ExitStack()
        self._in_order = asyncio.Lock()
        self._has_files = asyncio.Event()
        self._turn: asyncio.Task[str | None] | None = None
        self._takes_calls = False  # whether that turn would take another
        self._next: _Request | None = None
        self._woken = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._subscriptions.enter_context(self._log.subscribed(self._hear))
        limits = self._runtime().resolved.policy.limits
        if limits.tokens or limits.cost_usd:
            self._log.emit(ev.Notice("The limits on tokens and cost can't bind another agent; set them in that agent."))
        self._starting = asyncio.create_task(self._start())
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._subscriptions:
            self._starting.cancel()
            await asyncio.wait([self._starting])
            was_between_turns = self._turn is not None and not self._takes_calls
            self._woken.set()
            await self._wait_for_turn()
            if was_between_turns:  # a job may have written since, and no call will come to notice it
                await self._runtime().salvage()

    async def started(self) -> str | None:
        """Waits for the sandbox's first start, and returns why it failed, if it did. The first call tries again."""
        return await asyncio.shield(self._starting)

    async def instructions(self, *, patience: float | None = None, cut_at: int | None = None) -> str:
        """Returns what the agent must know before its first call: the sandbox's facts, and the repo's instructions.

        The latter also come with the first result if the working tree takes over `patience` seconds to read, or if
        the text is longer than `cut_at`.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._has_files.wait()
        return self._briefing.opening(cut_at)

    async def tools(self) -> tuple[ToolSpec, ...]:
        """Describes the tools. It waits for the sandbox only if the policy's MCP servers must be asked for theirs."""
        await self._wait_for_servers()
        return self._runtime().tools.specs()

    def tool_names(self) -> str:
        """Lists the tools that are on offer now."""
        return self._runtime().tools.names()

    async def knows(self, tool: str) -> bool:
        """Says whether there is such a tool, be it offered or denied."""
        await self._wait_for_servers()
        tools = self._runtime().tools
        return tools.offers(tool) or bool(tools.withheld(tool))

    async def call(self, caller: str, tool: str, arguments: Mapping[str, Any]) -> Reply:
        """Runs a call after those that came before it. Cancelling this stops the call, and interrupts its turn.

        `caller` names the agent in the log.
        """
        async with self._in_order:
            await self.started()
            if not self._takes_calls:
                await self._wait_for_turn()
            request = self._next = _Request(caller, tool, json.dumps(arguments, ensure_ascii=False))
            self._woken.set()
            if self._turn is None:
                self._takes_calls = True
                self._turn = asyncio.create_task(self._run_turn(f"Calls from {caller}"))
            turn = self._turn
            either: list[asyncio.Future[Any]] = [request.reply, turn]
            try:
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:
                if not request.reply.done():
                    self._takes_calls = False
                    turn.cancel()
                    await uninterrupted(asyncio.wait([turn]))
                raise
            finally:
                self._next = None
            if request.reply.done():
                return request.reply.result()
            self._turn = None
            return Reply(text=f"This call could not be run to its end. {turn.result()}", is_error=True)

    async def _wait_for_servers(self) -> None:
        if self._runtime().resolved.mcp:
            await self.started()

    def _hear(self, event: ev.Event | ev.Live) -> None:
        self._briefing.hear(event)
        if isinstance(event, ev.WorkspaceOpened):
            self._has_files.set()

    async def _start(self) -> str | None:
        runtime = self._runtime()
        if self._log.trees.opened:
            self._has_files.set()
        try:
            with self._exclusive():
                self._accept_visits()
                await runtime.publish_ports()
                await runtime.prepare()
                await runtime.environment.ready()
                await runtime.start_servers()
        except _FAILURES as error:
            return self._log.mask(str(error))
        finally:
            self._has_files.set()
        return None

    async def _wait_for_turn(self) -> None:
        """Waits for the end of a turn that takes no more calls. The agent hears of a failure with its next result."""
        if turn := self._turn:
            await asyncio.wait([turn])
            self._turn = None
            if not turn.cancelled() and (error := turn.result()):
                self._briefing.add(f"Your earlier calls ended with an error, which the user should hear of: {error}")

    async def _run_turn(self, title: str) -> str | None:
        """Runs a turn, and returns its error, if any."""
        try:
            return (await self._perform(title, self._work)).error
        except _FAILURES as error:  # such as a broken policy, which stops a turn before it is logged
            self._log.notify_once(str(error))
            return self._log.mask(str(error))
        finally:
            self._takes_calls = False

    async def _work(self, turn: Turn) -> ev.TurnFinished:
        runtime = self._runtime()
        async with turn.working():
            await self._briefing.start_turn()
            with runtime.calls() as run_call:
                while (request := await self._next_request()) and not (limit := self._limit_reached()):
                    request.reply.set_result(await self._step(request, run_call))
            await runtime.gate.checkpoint(scan=True)  # a watch can miss a change
        return limit if request and limit else await turn.deliver()

    async def _next_request(self) -> _Request | None:
        """Returns the next call; None after a pause, or once the agent has left."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PAUSE_SECONDS):
                await self._woken.wait()
        self._woken.clear()
        request, self._next = self._next, None
        self._takes_calls = request is not None
        return request

    def _limit_reached(self) -> ev.TurnFinished | None:
        runtime = self._runtime()
        runtime.renew_default_steps()  # the default guards against a runaway loop of ours
        return runtime.invocation.budget.spent(replace(runtime.resolved.policy.limits, tokens=None, cost_usd=None))

    async def _step(self, request: _Request, run_call: RunCall) -> Reply:
        log = self._log
        runtime = self._runtime()
        step = log.position.step + 1
        window = runtime.steps.window
        provider = OutsideModel.info.provider
        call = ToolCall(f"outside_{step}", request.tool, request.arguments)
        message = AssistantMessage(calls=(call,), provider=provider, model=request.caller)
        log.emit(ev.StepStarted(step, model=f"{provider}/{request.caller}", window=window))
        log.emit(ev.ModelReplied(step, message, "tool_calls", Usage(), []))
        (result,) = await run_calls(log, [call], window, run_call, None)
        runtime.brief_for_step()
        return Reply(
            text=result.text,
            is_error=result.is_error,
            images=tuple((image.media_type, log.store.get(image.digest)) for image in result.images),
            news=self._briefing.take_news(),
        )
