"""One invocation's machinery: a container, a policy and a model, at work on a session's record."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from agent_box.runner.agent.budget import Budget
from agent_box.runner.agent.loop import run_turn
from agent_box.runner.agent.prompt.briefing import Briefing
from agent_box.runner.agent.prompt.facts import tell
from agent_box.runner.agent.prompt.template import fenced
from agent_box.runner.agent.steps import Steps
from agent_box.runner.api.resolve import ResolvedSettings
from agent_box.runner.enforcement.approvals import Approvals
from agent_box.runner.enforcement.approver import Approver
from agent_box.runner.enforcement.network import NetworkJudge
from agent_box.runner.environment.environment import Environment
from agent_box.runner.log import events as ev
from agent_box.runner.log.repair import answer_open_calls
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.types import ModelError
from agent_box.runner.sync import delivery, intake
from agent_box.runner.tools.bounds import StepBudget
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.home import Home
from agent_box.runner.util.text import plural, shorten
from agent_box.sandbox.engine import OUTPUTS, Engine
from agent_box.sandbox.errors import SandboxError

if TYPE_CHECKING:
    from agent_box.runner.enforcement.gate import Gate
    from agent_box.runner.tools.definition import Tool
    from agent_box.runner.tools.mcp.options import Options
    from agent_box.runner.tools.mcp.tools import Servers
    from agent_box.runner.tools.registry import Registry

ATTEMPTS = 3
COMMAND_SECONDS = 3600
_CHECK_FAILED = (
    "The task is not done until this check passes, and it {how}. Fix the cause; don't weaken the check.\n"
    "The check:\n{command}\nIts output:\n{output}"
)


class Runtime:
    def __init__(
        self,
        log: SessionLog,
        resolved: ResolvedSettings,
        engine: Engine,
        home: Home,
        approver: Approver | None,
        save_rules: Callable[[Sequence[str]], object],
        own_tools: Sequence["Tool[Any]"] = (),
    ) -> None:
        self._own_tools = own_tools
        self.log, self.resolved, self._home = log, resolved, home
        self.environment = Environment(engine, log, resolved.source, resolved.environment)
        self.approvals = Approvals(log, resolved.policy, approver, save_rules)
        self.environment.judge = self._network = NetworkJudge(log, self.approvals)
        self.steps = Steps(log, resolved.model, resolved.summariser, resolved.settings.max_retries)
        self.budget = Budget(resolved.policy.limits, log.totals)
        self.check_env: Mapping[str, str] = {}  # a task's inputs
        self.briefing = Briefing(log, resolved.sections)
        self._to_start: Options | None = None
        self._servers: Servers | None = None
        if resolved.policy.mcp:
            from agent_box.runner.tools.mcp.options import options_for

            self._to_start = options_for(resolved.policy)

    # These two bring in pydantic, so they are made when first needed: by then the container is on its way.

    @cached_property
    def tools(self) -> "Registry":
        from agent_box.runner.tools.jobs import Jobs
        from agent_box.runner.tools.registry import Registry, built_in

        return Registry([*built_in(Jobs(self.log)), *self._own_tools], self.resolved.policy)

    @cached_property
    def gate(self) -> "Gate":
        from agent_box.runner.enforcement.gate import Gate

        return Gate(self.log, self.environment, self.approvals, self.tools, self.resolved.masker, self._network)

    async def turn(self, prompt: str | None) -> ev.TurnFinished:
        """With no prompt, the agent goes on from where it was stopped."""
        async with self.budget.clock():
            await self._prepare_for(prompt)
            check, attempts = self.resolved.settings.check, self.resolved.settings.attempts
            if prompt is not None or not self.log.history.answered:
                end = await self.work(prompt, check, attempts)
            else:  # it was stopped after its answer
                end = await self.verify(check, self.repairs(attempts)) if check else ev.TurnFinished("completed")
        return await self.conclude(end)

    async def prepare(self) -> None:
        """Leaves the sandbox running, with the user's latest edits in it and no call unanswered."""
        log, environment = self.log, self.environment
        if self.resolved.settings.changes == "branch":
            from agent_box.runner.sync.branch.deliver import check_branch

            check_branch(self.resolved.source, *self._branch())
        await environment.ready()
        if not log.trees.opened:
            return await environment.start(self._open_workspace())
        if environment.filled:
            await self.gate.checkpoint()  # of what background processes did meanwhile
            found = await self._look()
        else:
            async with in_background(environment.launch()) as launching:
                found = await self._look()
                await launching
            if log.history.running:  # the runner died during a call, whose work is in the volume
                await environment.fill(keep_changes=True)
                await self.gate.checkpoint(scan=True)
        answer_open_calls(log)
        environment.note_if_rebuilt()
        await environment.catch_up(intake.take_in(log, found, self.resolved.policy))

    async def start_servers(self) -> None:
        """Adds the tools of the policy's MCP servers, once in a run. Without any, it waits for nothing."""
        if not self._to_start:
            return
        from agent_box.runner.tools.mcp.tools import Servers

        servers = self._servers = self._servers or Servers(
            self._to_start, self.environment, self.log, self.resolved.masker
        )
        await servers.start(self.approvals.policy, [tool.name for tool in self._own_tools])
        self._to_start = None
        self.approvals.policy = self.approvals.policy.with_rules(servers.aliases)
        self.tools.add(servers.tools, self.approvals.policy)

    async def work(self, prompt: str | None, check: str | None, attempts: int | None) -> ev.TurnFinished:
        """Has the agent answer, and again while `check` fails: the check decides, not the model's word."""
        end = await self.converse(prompt)
        return await self.verify(check, self.repairs(attempts)) if check and end.status == "completed" else end

    @staticmethod
    def repairs(attempts: int | None) -> int:
        return (attempts or ATTEMPTS) - 1

    async def verify(self, check: str, repairs: int) -> ev.TurnFinished:
        for left in range(repairs, -1, -1):
            done = await self.command("check", check)
            if done.exit_code == 0:
                return ev.TurnFinished("completed")
            how = "was stopped" if done.exit_code is None else f"exited with {done.exit_code}"
            if left and not self.log.totals.blocked_on:
                tell(self.log, _CHECK_FAILED.format(how=how, command=fenced(check), output=fenced(done.text)))
                if (end := await self.converse(None)).status != "completed":
                    return end
            else:
                break
        return self.blocked() or ev.TurnFinished(
            "failed", f"The check `{shorten(check, 200)}` {how}, so no changes were delivered."
        )

    async def command(
        self,
        who: Literal["check", "task"],
        command: str,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        follow: Callable[[bytes], None] | None = None,
    ) -> ev.CommandFinished:
        path = f"{OUTPUTS}/{who}{self.log.history.commands + 1}.txt"
        started = ev.CommandStarted(who, command, dict(env or self.check_env), timeout or COMMAND_SECONDS, path)
        return await self.gate.run_command(started, StepBudget(self.steps.window, 1).next(), follow)

    async def compact(self) -> ev.TurnFinished:
        """Replaces the history by a summary now."""
        self.briefing.set_header(self.steps.model.info, self.tools.specs())
        self.steps.start_turn()
        self.steps.must_compact = True
        try:
            while self.steps.must_compact and self.steps.summarises():
                if spent := self.budget.spent():
                    return spent
                await self.steps.next()
        except ModelError as error:
            return ev.TurnFinished("model_error", str(error))
        return ev.TurnFinished("completed")

    async def undo(self, to: int | None) -> ev.Undone:
        await self.environment.ready()
        if self.environment.filled:
            await self.gate.checkpoint()
        undone = delivery.undo(self.log, lambda: self.resolved.source, self._home, to)
        if self.environment.filled:
            await self.environment.catch_up(undone.changes)
        return undone

    def adopt(self, resolved: ResolvedSettings) -> None:
        """Goes on under another mode or model, in the same container."""
        self.resolved, self.approvals.policy = (
            resolved,
            resolved.policy.with_rules(self._servers.aliases if self._servers else ()),
        )
        self.steps = Steps(self.log, resolved.model, resolved.summariser, resolved.settings.max_retries)

    def blocked(self) -> ev.TurnFinished | None:
        totals = self.log.totals
        failing = totals.denials[:1] if self.resolved.settings.fail_on_denial else []
        if first := totals.blocked_on or next(iter(failing), None):
            return ev.TurnFinished("blocked", f"{first.tool}({shorten(first.target, 200)}) was denied: {first.reason}.")
        return None

    async def converse(self, prompt: str | None) -> ev.TurnFinished:
        resolved = self.resolved
        await self.start_servers()
        self.briefing.start_turn(
            self.steps.model.info, self.tools.specs(), resolved.policy.mode, resolved.source.branch()
        )
        if prompt is not None:
            self.log.emit(ev.MessageAdded(prompt, "user"))
        try:
            end = await run_turn(self.log, self.steps, self.gate, self.budget, self.briefing.before_step)
        except ModelError as error:
            end = ev.TurnFinished("model_error", str(error))
        await self.gate.checkpoint(scan=True)  # a watch can miss a change
        return end

    async def conclude(self, end: ev.TurnFinished) -> ev.TurnFinished:
        """Delivers the changes of a turn that completed."""
        if end.status != "completed":
            return end
        if blocked := self.blocked():
            return blocked
        settings = self.resolved.settings
        if settings.changes == "branch":
            await self._commit_to_branch()
        elif settings.changes != "keep":
            delivery.apply(self.log, self.resolved.source, self._home, self.resolved.policy.forbids)
            await self._mention_commits()
        return end

    async def salvage(self) -> None:
        """Checkpoints what a turn did before it was cut short."""
        if self.environment.filled and not self.environment.container.death:
            with contextlib.suppress(SandboxError, OSError):
                await self.gate.checkpoint(scan=True, may_ask=False)

    async def close(self) -> None:
        try:
            with contextlib.suppress(SandboxError):  # an engine that can't be reached has lost the container too
                await self.environment.shut()
        finally:
            if self._servers:
                await self._servers.stop()
            await self.close_models()

    async def close_models(self) -> None:
        for model in filter(None, (self.resolved.model, self.resolved.summariser)):
            await model.aclose()

    def _branch(self) -> tuple[str, str | None]:
        """Its name, and the commit at which this session left it."""
        name = self.resolved.settings.branch or f"agent-box/{self.log.history.session}"
        return name, self.log.history.branches.get(name)

    async def _commit_to_branch(self) -> None:
        from agent_box.runner.sync.branch.deliver import to_branch

        delivery.require_resolved(self.log)
        name, previous = self._branch()
        delivering = to_branch(
            self.environment.container, self.log, self.resolved.source, self.resolved.policy, name, previous
        )
        if commit := await delivering:
            self.log.emit(ev.Branched(name, commit))

    async def _mention_commits(self) -> None:
        if self.log.history.head and self.log.history.head.who == "agent":
            from agent_box.runner.sync.branch.deliver import agents_commits

            if commits := await agents_commits(self.environment.container, self.log):
                made = f"The agent made {plural(commits, 'commit')}, which arrived only as changes to files"
                self.log.emit(ev.Notice(f"{made}; --changes branch keeps commits."))

    async def _prepare_for(self, prompt: str | None) -> None:
        try:
            await self.prepare()
            await self.start_servers()
        except (SandboxError, asyncio.CancelledError):
            if prompt and not self.log.history.unanswered:
                self.log.emit(ev.MessageAdded(prompt, "user"))  # so that a resume can still answer it
            raise

    async def _open_workspace(self) -> None:
        intake.take_in(self.log, await self._look(), self.resolved.policy)

    async def _look(self) -> intake.Found:
        return await intake.look(self.log, self.resolved.source, self.resolved.policy)
