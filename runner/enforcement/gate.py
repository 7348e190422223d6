"""One call: decide, approve, run, and check its effects."""

import contextlib
from collections.abc import Callable, Collection

from agent_box.runner.enforcement.approvals import Approvals
from agent_box.runner.enforcement.approver import Question
from agent_box.runner.enforcement.changes import ChangeGuard
from agent_box.runner.enforcement.network import NetworkJudge
from agent_box.runner.environment.environment import Environment
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.types import ToolCall
from agent_box.runner.tools import bounds
from agent_box.runner.tools.definition import Context, Outcome
from agent_box.runner.tools.files import relative
from agent_box.runner.tools.registry import BadCall, Registry
from agent_box.runner.tools.shell import what_stopped
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.masking import Masker
from agent_box.sandbox.answers import Output
from agent_box.sandbox.container import Capture
from agent_box.sandbox.engine import OUTPUTS
from agent_box.sandbox.errors import GuestError, SandboxDied

_RESTARTED = (
    "the sandbox's container stopped and was restarted: "
    "/workspace and the home folder are intact, but processes and /tmp are gone"
)
_REBUILT = (
    "the sandbox was lost and rebuilt from checkpoints: the repository's files are as after the last finished call, "
    "but ignored files, your commits, the home folder, /outputs, processes and /tmp are gone"
)
_UNKNOWN = "The container stopped during this call, so its outcome is unknown. Check what it did before you repeat it."


class Gate:
    def __init__(
        self,
        log: SessionLog,
        environment: Environment,
        approvals: Approvals,
        tools: Registry,
        masker: Masker,
        network: NetworkJudge,
    ) -> None:
        self._log, self._environment, self._approvals, self._tools, self._masker = (
            log,
            environment,
            approvals,
            tools,
            masker,
        )
        self._notes = network.notes
        self._effects = ChangeGuard(log, environment, approvals, self._notes)
        self.network = network
        self._noticed: set[str] = set()
        self._edited: str | None = None  # the path that the current call was allowed to change

    async def handle(self, call: ToolCall, number: int, budget: int) -> str:
        """Logs and returns the result of the step's call `number`, in at most `budget` bytes."""
        await self._environment.ready()
        step, cap = self._log.history.step, self._approvals.policy.limits.output_file_bytes
        capture = Capture(f"{OUTPUTS}/step{step}-{number}.txt", bounds.capture_room(budget), cap)
        self.network.next_call()
        self._edited = None
        outcome = await self._outcome(call, capture)
        if outcome.notice and outcome.notice not in self._noticed:
            self._noticed.add(outcome.notice)
            self._log.emit(ev.Notice(outcome.notice))
        rolled_back = await self.checkpoint(approved=[self._edited] if self._edited else ())
        if self._edited and not (outcome.is_error or rolled_back):
            self._warn_if_untracked(self._edited)
        output = await self._keep(outcome, capture, budget)
        path = capture.path if output.saved else None
        text = self._render(output, outcome, budget, capture)
        self._log.emit(
            ev.CallFinished(
                step, call.id, text, outcome.is_error or rolled_back, outcome.exit_code, path, outcome.body is _UNKNOWN
            )
        )
        return text

    async def run_command(
        self, started: ev.CommandStarted, budget: int, follow: Callable[[bytes], None] | None = None
    ) -> ev.CommandFinished:
        """The caller vouches for it, so only path and network rules apply. A check leaves no changes."""
        capture = Capture(started.output, bounds.capture_room(budget), self._approvals.policy.limits.output_file_bytes)
        self.network.next_call()
        await self._environment.ready()
        if self._environment.container.death:
            await self._restart()
        self._log.emit(started)
        try:
            outcome = await self._run_command(started, capture, follow)
        finally:  # also when it is cut short, or the next checkpoint would take its changes for the agent's
            if started.who == "check" and self._environment.filled:
                with contextlib.suppress(SandboxDied):
                    await uninterrupted(self._effects.discard())
        if started.who == "task":
            await self.checkpoint(scan=True, who="task")
        output = await self._keep(outcome, capture, budget)
        text = self._render(output, outcome, budget, capture)
        self._log.emit(finished := ev.CommandFinished(started.who, outcome.exit_code, text))
        return finished

    async def checkpoint(
        self, *, scan: bool = False, approved: Collection[str] = (), may_ask: bool = True, who: ev.Who = "agent"
    ) -> bool:
        """Returns whether anything was rolled back."""
        await self._environment.ready()
        while True:
            try:
                return await self._effects.checkpoint(scan=scan, approved=approved, may_ask=may_ask, who=who)
            except SandboxDied:
                await self._restart()

    async def _outcome(self, call: ToolCall, capture: Capture) -> Outcome:
        while True:
            try:
                if self._environment.container.death:
                    await self._restart()
                return await self._attempt(
                    call, Context(self._environment.container, capture, self._environment.secrets, self.show_output)
                )
            except (BadCall, GuestError) as error:
                return Outcome(str(error), is_error=True)
            except SandboxDied:
                if self._log.history.running:
                    await self._restart()
                    return Outcome(_UNKNOWN, is_error=True)

    async def _attempt(self, call: ToolCall, context: Context) -> Outcome:
        policy = self._approvals.policy
        if effect := self._tools.withheld.get(call.name):
            decided = await self._approvals.settle(policy.decide_tool(call.name, effect), Question(call.name, ""))
            return _refusal(f"{decided.reason}. The tools are: {self._tools.names()}")
        tool, arguments = self._tools.parse(call)
        target = await tool.target(arguments, context)
        shown = relative(target) if tool.effect in ("read", "edit") else target
        decision = policy.decide(tool.name, tool.effect, shown)
        asking = decision.verdict == "ask" and self._approvals.approver
        diff = await tool.preview(arguments, target, context) if asking else None
        decided = await self._approvals.settle(decision, Question(tool.name, shown, diff=diff))
        if not decided.allowed:
            return _refusal(decided.reason)
        self._edited = shown if tool.effect == "edit" else None
        self._log.emit(ev.CallStarted(self._log.history.step, call.id, tool.name, shown))
        return await tool.run(arguments, target, context)

    async def _keep(self, outcome: Outcome, capture: Capture, budget: int) -> Output:
        """The outcome's body, masked, and saved to a managed file if it doesn't fit and has none yet."""
        output = bounds.as_output(outcome.body) if isinstance(outcome.body, str) else outcome.body
        head = self._masker.part(output.head, cut_after=bool(output.tail))
        masked = output._replace(head=head, tail=self._masker.part(output.tail, cut_before=True))
        if not (output.saved or output.tail or outcome.repeatable or bounds.fits(masked, budget)):
            with contextlib.suppress(GuestError, SandboxDied):
                await self._environment.container.write(capture.path, output.head)
                return masked._replace(saved=True)
        return masked

    async def _run_command(
        self, started: ev.CommandStarted, capture: Capture, follow: Callable[[bytes], None] | None
    ) -> Outcome:
        env, container = {**started.env, **self._environment.secrets}, self._environment.container
        try:
            done = await container.run(
                started.command,
                started.timeout,
                capture,
                env=env,
                on_output=follow or self.show_output,
                follow=bool(follow),
            )
        except GuestError as error:
            return Outcome(str(error), is_error=True)
        except SandboxDied:
            await self._restart()
            return Outcome("The container stopped during this command.", is_error=True)
        return Outcome(done.output, tuple(what_stopped(done, capture, started.timeout)), exit_code=done.exit_code)

    def _render(self, output: Output, outcome: Outcome, budget: int, capture: Capture) -> str:
        notes = [self._masker(note) for note in (*outcome.notes, *self._notes)]
        self._notes.clear()
        return bounds.render(output, notes, budget, capture.path if output.saved else None)

    def _warn_if_untracked(self, path: str) -> None:
        if not path.startswith("/") and path not in self._log.trees.current:
            self._notes.append(f"{path} is ignored by git or lies in a dependency folder, so the user won't get it")
            self._log.emit(ev.Notice(f"{path!r} is ignored, so it stays in the sandbox."))

    async def _restart(self) -> None:
        self._effects.forget()
        await self._environment.restart()
        self._notes.append(_REBUILT if self._environment.take_loss() else _RESTARTED)

    def show_output(self, tail: bytes) -> None:
        masked = self._masker.part(tail, cut_before=True, cut_after=True)
        self._log.show(ev.Running(masked.decode(errors="replace")))


def _refusal(reason: str) -> Outcome:
    return Outcome(f"This call was denied and did not run: {reason}.", is_error=True)
