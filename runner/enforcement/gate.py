"""Runs everything that runs in a session's container, and has its changes checked.

A call of the model's has three phases: prepare, execute and finalise. A caller's command and the start commands need
no decision. What a user's shell has changed is logged before any of them takes it for its own.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from agent_box.policies.decision import Decision, Effect, Grant
from agent_box.runner.agent.calls import PlannedCall
from agent_box.runner.enforcement import left_behind, results
from agent_box.runner.enforcement.approvals import Approvals
from agent_box.runner.enforcement.approver import Question
from agent_box.runner.enforcement.call import Call, CallTracker
from agent_box.runner.enforcement.changes import ChangeGuard
from agent_box.runner.enforcement.hooks import run_hooks
from agent_box.runner.enforcement.network import NetworkJudge
from agent_box.runner.environment.environment import Environment, Loss
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.tools import bounds
from agent_box.runner.tools.definition import Context, Outcome, Tool
from agent_box.runner.tools.diagnosis import what_stopped
from agent_box.runner.tools.files import relative
from agent_box.runner.tools.reading import READING_TOOLS, READS_AT_ONCE
from agent_box.runner.tools.registry import BadCall, Registry
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.text import name_list
from agent_box.sandbox.container import Capture, Container
from agent_box.sandbox.engine import OUTPUTS
from agent_box.sandbox.errors import GuestError, SandboxDied

_LOSSES = {
    Loss.PROCESSES: (
        "the sandbox's container stopped and was restarted: "
        "/workspace and the home folder are intact, but processes and /tmp are gone"
    ),
    Loss.VOLUMES: (
        "the sandbox was lost and rebuilt from checkpoints: the repository's files are as after the last finished "
        "call, but ignored files, your commits, the home folder, /outputs, processes and /tmp are gone"
    ),
}
_CHANGES_NOTHING: tuple[Effect, ...] = ("read", "delegate")
_UNKNOWN = "The container stopped during this call, so its outcome is unknown. Check what it did before you repeat it."


@dataclass(frozen=True, kw_only=True)
class _Prepared:
    """A call that was understood, and the policy's decision on it."""

    tool: Tool[Any]
    arguments: BaseModel
    effect: Effect
    target: str  # as the tool needs it
    decision: Decision
    question: Question  # names the target as people write it


class Gate:
    """The only way to run anything in a session's container: the model's calls, checks, and other commands."""

    def __init__(
        self,
        *,
        log: SessionLog,
        environment: Environment,
        tools: Registry,
        approvals: Approvals,
        calls: CallTracker,
        network: NetworkJudge,
    ) -> None:
        self._log = log
        self._environment = environment
        self._tools = tools
        self._approvals = approvals
        self._calls = calls
        self._network = network
        self._changes = ChangeGuard(log, environment, approvals)
        # Only the execution of calls overlaps. Questions, checkpoints and restarts come one at a time, and in order.
        self._exclusive = asyncio.Lock()
        self._places = asyncio.Semaphore(READS_AT_ONCE)

    async def call(self, planned: PlannedCall) -> ev.CallFinished:
        """Runs a call, and returns its result. The caller logs that, and lets only calls that read overlap."""
        capture = self._capture(self._output_path(planned), planned.room)
        with contextlib.ExitStack() as running:
            async with self._exclusive:
                call = await self._admit(planned, running)
                prepared = await self._prepare(call, planned, capture)
                await self._settle_shells()  # only now, since the user may have looked round while being asked
                if isinstance(prepared, Outcome):
                    return await self._finalise(call, planned, prepared, capture, "read")
                context = await self._start(planned, prepared, capture)
            outcome = await self._execute(prepared, context)
            call.changes_allowed = outcome.ran_alone and self._allowed_as_command(prepared)
            async with self._exclusive:
                result = await self._finalise(call, planned, outcome, capture, prepared.effect)
        if prepared.effect == "install":
            await self.start_up()  # so that the user finds the services back, even if this was the last call
        return result

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Lets the calls in the container end, and holds all others back, so that the block can change its files."""
        async with self._exclusive, contextlib.AsyncExitStack() as places:
            for _ in range(READS_AT_ONCE):
                await places.enter_async_context(self._places)
            yield

    async def command(self, started: ev.CommandStarted, room: int) -> ev.CommandFinished:
        """Runs and logs a caller's command, which only path and network rules bind. A check leaves no changes."""
        capture = self._capture(started.output, room)
        await self.start_up()
        await self._settle_shells()
        self._environment.start_commands.hand_over()
        with self._running(started.call_id) as call:
            await self._environment.recover()
            self._log.emit(started)
            try:
                outcome = await self._run_command(call, started, capture)
            finally:  # also when it is cut short, or the next checkpoint would take its changes for the agent's
                if started.who == "check" and self._environment.filled:
                    with contextlib.suppress(SandboxDied):
                        await uninterrupted(self._discard_check(call))
            if started.who != "check":
                await self._changes.checkpoint(call, who="task", scan=True)
            notes = self._take_notes(call)
            text, _ = await results.render(self._log, self._environment.container, outcome, notes, capture, room)
            finished = ev.CommandFinished(
                started.who, outcome.exit_code, text, details=outcome.details, call_id=call.id
            )
            self._log.emit(finished)
            return finished

    async def start_up(self, *, recorded: bool = False, insist: bool = True) -> None:
        """Starts the services and runs `sandbox.start`, unless this container has. Logs what they have changed so far.

        With `recorded`, the log already has those changes, as in a replay, so the new ones are taken back.
        Without `insist`, a service that does not come up is only reported.
        """
        start = self._environment.start_commands
        if not start.has_work:
            return
        await self._environment.recover()
        is_new = not start.have_run_in(self._environment.container)
        if is_new:
            await self._changes.checkpoint(Call(None))  # what an earlier container left is not theirs
        elif recorded or not start.alone:
            return
        with self._calls.running(None) as call:
            earlier_notes = len(call.notes)
            if is_new:
                await start.run(self._environment.container, insist=insist)
            if recorded:
                await self._environment.surviving(lambda _: self._changes.discard(call))
            else:
                await self._changes.checkpoint(call)
            for note in call.notes[earlier_notes:]:
                start.report(f"During the start commands, {note}.")
            del call.notes[earlier_notes:]

    async def checkpoint(self, *, scan: bool = False, may_ask: bool = True) -> None:
        """Logs what changed outside a call. If one was cut short, the changes count as its work."""
        unanswered = self._log.history.unanswered
        command = self._log.position.command
        cut_short = command.call_id if command else None
        if unanswered:
            cut_short = unanswered[0].id
        if not cut_short:
            await self._settle_shells()
        with self._calls.running(cut_short) as call:
            await self._changes.checkpoint(call, scan=scan, may_ask=may_ask)

    async def _settle_shells(self) -> None:
        """Logs what the user's shells have changed, so that it does not pass for the next call's work."""
        if not self._calls.has_visitor:
            return
        self._calls.shell_has_closed = False
        visit = Call(None)
        await self._changes.checkpoint(visit, who="shell", scan=not self._calls.open_shells)
        for note in visit.notes:
            self._log.emit(ev.Notice(f"In your shell, {note}."))
        if not self._calls.has_visitor:
            self._log.emit(ev.ShellsClosed())

    async def _discard_check(self, call: Call) -> None:
        paths = await self._changes.discard(call)
        if paths and self._calls.has_visitor:
            why = "All that changed during the check was taken back, even if you did it in your shell"
            self._log.emit(ev.Notice(f"{why}: {name_list(paths)}", call_id=call.id))

    async def _admit(self, planned: PlannedCall, running: contextlib.ExitStack) -> Call:
        """Returns a call's state, and makes it the running call until `running` closes.

        A subagent's call is part of its parent's, which is the one to hear of jobs, connections and restarts.
        """
        if planned.agent:
            return Call(planned.request.id)
        await self.start_up()
        call = running.enter_context(self._running(planned.request.id))
        if self._approvals.policy.asks_about_effects:  # or a job's writes could pass for an allowed command's
            await self._settle_shells()
            await self._changes.checkpoint(call)
        return call

    async def _prepare(self, call: Call, planned: PlannedCall, capture: Capture) -> _Prepared | Outcome:
        """Decides whether a call may run, asking the user if need be. An `Outcome` tells the model why not."""
        name = planned.request.name
        tools = self._tools.only(READING_TOOLS) if planned.agent else self._tools
        if effect := tools.withheld(name):
            decision = self._approvals.policy.decide_tool(name, effect)
            decided = await self._approvals.settle(decision, Question(name, "", call_id=call.id, agent=planned.agent))
            return _refusal(f"{decided.reason}. The tools are: {tools.names()}")
        try:
            prepared = await self._environment.surviving(partial(self._decide, tools, planned, capture))
        except (BadCall, GuestError) as error:
            return Outcome(str(error), is_error=True)
        decided = await self._approvals.settle(prepared.decision, prepared.question)
        if not decided.allowed:
            return _refusal(decided.reason)
        if prepared.effect == "edit":
            call.approved_paths.add(prepared.question.target)
        return prepared

    async def _decide(self, tools: Registry, planned: PlannedCall, capture: Capture, container: Container) -> _Prepared:
        request = planned.request
        tool, arguments = tools.parse(request)
        context = self._context(planned, container, capture)
        target = await tool.target(arguments, context)
        effect = tool.effect_of(arguments)
        shown = relative(target) if effect in ("read", "edit") else target
        decision = self._approvals.policy.decide(tool.name, effect, shown)
        diff = None
        if decision.verdict == "ask" and self._approvals.can_ask:
            diff = await tool.preview(arguments, target, context)
        session = self._grant_for(tool.name, effect, shown) if decision.verdict == "ask" else None
        question = Question(tool.name, shown, diff=diff, call_id=request.id, agent=planned.agent, session=session)
        return _Prepared(
            tool=tool, arguments=arguments, effect=effect, target=target, decision=decision, question=question
        )

    def _grant_for(self, tool: str, effect: Effect, target: str) -> Grant | None:
        """Returns what would spare this question and those like it, if the user may allow that for the session."""
        grant: Grant = "edit" if effect == "edit" else "effects"
        freer = self._approvals.policy.with_grant(grant)
        return grant if freer and freer.decide(tool, effect, target).verdict == "allow" else None

    def _allowed_as_command(self, prepared: _Prepared) -> bool:
        """Whether a command that ran had the user's yes, or needed none even if commands were approved."""
        policy = self._approvals.policy
        if policy.approve != "effects" or prepared.decision.verdict == "ask":
            return True
        return policy.by_commands.decide(prepared.tool.name, prepared.effect, prepared.target).verdict == "allow"

    async def _start(self, planned: PlannedCall, prepared: _Prepared, capture: Capture) -> Context:
        """Logs that an allowed call begins, and returns what it works with."""
        await self._environment.recover()
        if prepared.effect not in _CHANGES_NOTHING:
            self._environment.start_commands.hand_over()
        step = self._log.position.step
        call_id = planned.request.id
        target = prepared.question.target
        label = prepared.tool.label(prepared.arguments, target)
        subagent = f"{step}.{planned.number}" if prepared.effect == "delegate" else None
        self._log.emit(
            ev.CallStarted(
                step, call_id, prepared.tool.name, target, label=label, subagent=subagent, agent=planned.agent
            )
        )
        context = self._context(planned, self._environment.container, capture)
        if subagent and planned.run_subagent:
            return replace(context, run_subagent=partial(planned.run_subagent, subagent))
        return context

    async def _execute(self, prepared: _Prepared, context: Context) -> Outcome:
        """Runs an allowed call, once: after a death it may have done any part of its work."""
        try:
            # A subagent takes no place, or its own calls could find none.
            async with contextlib.nullcontext() if prepared.effect == "delegate" else self._places:
                return await prepared.tool.run(prepared.arguments, prepared.target, context)
        except GuestError as error:
            return Outcome(str(error), is_error=True)
        except SandboxDied:
            return Outcome(_UNKNOWN, is_error=True, interrupted=True)

    async def _finalise(
        self, call: Call, planned: PlannedCall, outcome: Outcome, capture: Capture, effect: Effect
    ) -> ev.CallFinished:
        """Checks a call's effects, and makes its result. What changed under a subagent is left to its parent's call."""
        if outcome.notice:
            self._log.notify_once(outcome.notice, call.id)
        rolled_back = not planned.agent and await self._check_changes(call, capture, effect)
        outcome, images = await results.store_pictures(self._log, outcome)
        failed = outcome.is_error or rolled_back
        if not failed:
            self._warn_of_untracked(call)
        if left := left_behind.summary(call.left_behind):
            call.notes.append(left_behind.note_for_model(left))
        notes = () if planned.agent else self._take_notes(call)
        container = self._environment.container
        text, saved = await results.render(self._log, container, outcome, notes, capture, planned.room)
        return ev.CallFinished(
            step=self._log.position.step,
            call_id=planned.request.id,
            text=text,
            is_error=failed,
            exit_code=outcome.exit_code,
            output=saved,
            interrupted=outcome.interrupted,
            images=images,
            details=replace(outcome.details, left_behind=left),
            room=planned.room,
            agent=planned.agent,
        )

    async def _check_changes(self, call: Call, capture: Capture, effect: Effect) -> bool:
        """Makes a call's checkpoint, and runs the hooks. Returns whether anything was rolled back."""
        if effect == "delegate":  # which may have taken minutes
            await self._settle_shells()
        rolled_back = await self._changes.checkpoint(call, after_command=effect == "command")
        if call.written and effect not in _CHANGES_NOTHING and self._approvals.policy.after_edit:
            await self._run_hooks(call, capture)
        return rolled_back

    async def _run_hooks(self, call: Call, capture: Capture) -> None:
        """Runs the hooks on what a call has written. Their own changes pass the path rules, and start no hook."""
        paths = sorted(call.written)
        call.written.clear()
        environment = self._environment
        hooks = self._approvals.policy.after_edit
        call.notes += await run_hooks(hooks, paths, environment.container, environment.secrets, capture, self._log.mask)
        await self._changes.checkpoint(call)
        if call.written:
            call.notes.append(f"a hook then changed {name_list(sorted(call.written))}")

    async def _run_command(self, call: Call, started: ev.CommandStarted, capture: Capture) -> Outcome:
        env = {**started.env, **self._environment.secrets}
        show = partial(self._show_output, call.id)
        stdout = (
            Capture(started.stdout, keep=1, cap=bounds.MAX_STDOUT_BYTES + 1, eager=True) if started.stdout else None
        )
        try:
            done = await self._environment.container.run(
                started.command, started.timeout, capture, env=env, on_output=show, stdout=stdout
            )
        except GuestError as error:
            return Outcome(str(error), is_error=True)
        except SandboxDied:
            await self._environment.recover()
            return Outcome("The container stopped during this command.", is_error=True)
        limits_hit = tuple(what_stopped(done, capture, started.timeout))
        details = ev.Details(output_bytes=done.output.size, output_lines=done.output.lines, limits_hit=limits_hit)
        return Outcome(done.output, limits_hit, exit_code=done.exit_code, details=details, printed=True)

    def _take_notes(self, call: Call) -> list[str]:
        """Returns the notes that go with a call's result, and forgets them."""
        if loss := self._environment.take_loss():
            call.notes.append(_LOSSES[loss])
        notes = call.notes.copy()
        call.notes.clear()
        return notes

    def _warn_of_untracked(self, call: Call) -> None:
        trees = self._log.trees
        for path in call.approved_paths:
            withheld = trees.withheld([path]) and not self._environment.mirror.is_guarded(path)
            if not path.startswith("/") and (path not in trees.current or withheld):
                call.notes.append(f"{path} is ignored by git or lies in a dependency folder, so the user won't get it")
                self._log.emit(ev.Notice(f"{path!r} is ignored, so it stays in the sandbox.", call_id=call.id))

    @contextlib.contextmanager
    def _running(self, call_id: str | None) -> Iterator[Call]:
        self._network.forget_refusals()
        with self._calls.running(call_id) as call:
            yield call

    def _output_path(self, planned: PlannedCall) -> str:
        """Names a call's managed file, by its step or else by its subagent and that one's own step."""
        place = str(self._log.position.step)
        if planned.agent:
            place = f"{planned.agent.replace('.', '-')}-{self._log.history.subagents[planned.agent].steps}"
        return f"{OUTPUTS}/step{place}-{planned.number}.txt"

    def _capture(self, path: str, room: int) -> Capture:
        return Capture(path, bounds.capture_room(room), self._approvals.policy.limits.output_file_bytes)

    def _context(self, planned: PlannedCall, container: Container, capture: Capture) -> Context:
        call_id = planned.request.id
        return Context(
            call_id,
            container,
            capture,
            secrets=self._environment.secrets,
            on_output=partial(self._show_output, call_id),
            policy=self._approvals.policy,
            may_install=self._tools.offers("install"),
            recorded=planned.recorded,
        )

    def _show_output(self, call_id: str | None, tail: bytes) -> None:
        masked = self._log.mask.part(tail, cut_before=True, cut_after=True)
        self._log.show(ev.Running(masked.decode(errors="replace"), call_id=call_id))


def _refusal(reason: str) -> Outcome:
    return Outcome(f"This call was denied and did not run: {reason}.", is_error=True, details=ev.Details(denied=True))
