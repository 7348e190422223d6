"""One call: decide, approve, run, and check its effects."""

import contextlib
from dataclasses import replace

from agent_box.policies.policy import Decision, Policy
from agent_box.runner.approval import Approver, Question
from agent_box.runner.box.box import Box
from agent_box.runner.model.types import ToolCall
from agent_box.runner.phrases import some
from agent_box.runner.session import events as ev
from agent_box.runner.session.record import Record
from agent_box.runner.tasking import whole
from agent_box.runner.tools import bounds
from agent_box.runner.tools.definition import Context, Outcome
from agent_box.runner.tools.files import relative
from agent_box.runner.tools.registry import BadCall, Registry
from agent_box.sandbox.container import Capture
from agent_box.sandbox.engine import OUTPUTS
from agent_box.sandbox.errors import GuestError, SandboxDied

_RESTARTED = (
    "the sandbox's container stopped and was restarted: "
    "/workspace and the home folder are intact, but processes and /tmp are gone"
)
_UNKNOWN = "The container stopped during this call, so its outcome is unknown. Check what it did before you repeat it."


class Gate:
    def __init__(self, record: Record, box: Box, policy: Policy, tools: Registry, approver: Approver | None) -> None:
        self._record, self._box, self._policy, self._tools, self._approver = record, box, policy, tools, approver
        self._notes: list[str] = []  # for the model, with the next result

    async def handle(self, call: ToolCall, number: int, budget: int) -> str:
        """Logs and returns the result of the step's call `number`, in at most `budget` bytes."""
        step = self._record.history.step
        capture = Capture(f"{OUTPUTS}/step{step}-{number}.txt", bounds.body_room(budget))
        outcome = await self._outcome(call, capture)
        await self.checkpoint()
        output = bounds.as_output(outcome.body) if isinstance(outcome.body, str) else outcome.body
        if not output.saved and not output.tail and not bounds.fits(output, budget):
            with contextlib.suppress(GuestError, SandboxDied):
                await self._box.container.write(capture.path, output.head)
                output = output.model_copy(update={"saved": True})
        path = capture.path if output.saved else None
        text = bounds.render(output, [*outcome.notes, *self._notes], budget, path)
        self._notes.clear()
        self._record.emit(ev.CallFinished(step, call.id, text, outcome.is_error, outcome.exit_code, path))
        return text

    async def checkpoint(self, *, scan: bool = False) -> None:
        while True:
            try:
                return await whole(self._checkpoint(scan))
            except SandboxDied:
                await self._restart()

    async def _checkpoint(self, scan: bool) -> None:
        report = await self._box.changes(scan=scan)
        if report.changes:
            self._record.emit(ev.FilesChanged(self._record.history.step, "agent", tuple(report.changes)))
        if report.oversize:
            note = f"past the size limits of a checkpoint, so these stay in the sandbox: {some(report.oversize)}"
            self._notes.append(note)
            self._record.emit(ev.Notice(note[0].upper() + note[1:]))

    async def _outcome(self, call: ToolCall, capture: Capture) -> Outcome:
        while True:
            try:
                if self._box.container.death:
                    await self._restart()
                return await self._attempt(call, Context(self._box.container, capture, self._show_output))
            except (BadCall, GuestError) as error:
                return Outcome(str(error), is_error=True)
            except SandboxDied:
                if self._record.history.call_running:
                    await self._restart()
                    return Outcome(_UNKNOWN, is_error=True)

    async def _attempt(self, call: ToolCall, context: Context) -> Outcome:
        step = self._record.history.step
        if call.name in self._tools.withheld:
            reason = f"{call.name} is not available under this policy; the tools are: {self._tools.names()}"
            return self._refusal(self._log(ev.Decided(step, call.name, "", "deny", reason)))
        tool, arguments = self._tools.parse(call)
        target = await tool.target(arguments, context)
        shown = target if tool.effect == "command" else relative(target)
        decision = self._policy.decide(tool.name, tool.effect, shown)
        asked = decision.verdict == "ask" and self._approver
        diff = await tool.preview(arguments, target, context) if asked else None
        decided = await self._settle(decision, Question(tool.name, shown, decision.reason, diff))
        if not decided.allowed:
            return self._refusal(decided)
        self._record.emit(ev.CallStarted(step, call.id, tool.name, shown))
        return await tool.run(arguments, target, context)

    async def _settle(self, decision: Decision, question: Question) -> ev.Decided:
        step = self._record.history.step
        decided = ev.Decided(step, question.tool, question.target, decision.verdict, decision.reason)
        if decision.verdict != "ask":
            return self._log(decided)
        if self._approver is None:
            reason = f"it needs approval ({decision.reason}), and nobody is there to give it"
            return self._log(replace(decided, answer="unavailable", reason=reason))
        answer = await self._approver.approve(question)
        if answer.allowed:
            return self._log(replace(decided, answer="yes"))
        reason = f"the user said no: {answer.reason}" if answer.reason else "the user said no"
        return self._log(replace(decided, answer="no", reason=reason))

    def _log(self, decided: ev.Decided) -> ev.Decided:
        self._record.emit(decided)
        return decided

    def _refusal(self, decided: ev.Decided) -> Outcome:
        return Outcome(f"This call was denied and did not run: {decided.reason}.", is_error=True)

    async def _restart(self) -> None:
        self._notes.append(_RESTARTED)
        with contextlib.suppress(SandboxDied):  # the next use finds it dead, and that counts as another death
            await self._box.restart()

    def _show_output(self, tail: bytes) -> None:
        self._record.show(ev.Running(tail.decode(errors="replace")))
