"""What a workflow can do within one turn. `Session.perform` hands it a `Turn`."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from agent_box.policies.policy import Policy
from agent_box.runner.agent.prompt.template import fenced
from agent_box.runner.api.interrupts import interruptible
from agent_box.runner.api.runtime import Runtime
from agent_box.runner.config.output_schema.replies import judge
from agent_box.runner.config.output_schema.schema import Schema
from agent_box.runner.log import events as ev
from agent_box.runner.log.context import tell
from agent_box.runner.log.undelivered import undelivered
from agent_box.runner.model.types import AssistantMessage
from agent_box.runner.sync import delivery
from agent_box.runner.sync.shared_start import SharedStart
from agent_box.runner.sync.side_work import name_side_work
from agent_box.runner.sync.size import Size, size_of
from agent_box.runner.tools.bounds import MAX_STDOUT_BYTES, ResultRoom
from agent_box.runner.util.aio import in_thread
from agent_box.runner.util.errors import Conflict, UsageError
from agent_box.runner.util.text import name_list, shorten
from agent_box.runner.workspace.git import GitError
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.engine import OUTPUTS
from agent_box.sandbox.errors import GuestError, SandboxDied, SandboxError

ATTEMPTS = 3
COMMAND_SECONDS = 3600
_CHECK_FAILED = (
    "The task is not done until this check passes, and it {how}. Fix the cause; don't weaken the check.\n"
    "The check:\n{command}\nIts output:\n{output}"
)
_UNFIT = (
    "Your reply must be JSON that fits the JSON Schema, and it does not:\n{mistakes}\n"
    "Give the whole reply again, corrected: only the JSON, with no words around it."
)
_USER_RAN = "The user ran this in the sandbox, and it {how}:\n{command}\nIts output:\n{output}"
_NOT_UTF8 = (
    "This Python does not spell file names in UTF-8, so rules and deletions can miss names that are not ASCII; "
    "start it with PYTHONUTF8=1."
)


@dataclass(frozen=True, kw_only=True)
class Goal:
    """What decides whether the agent is done, whatever the model says."""

    check: str | None = None  # a command that must pass
    env: Mapping[str, str] | None = None  # for that command
    schema: Schema | None = None  # which the last reply must fit
    attempts: int | None = None  # the agent's turns in all, while either fails


@dataclass(frozen=True, kw_only=True)
class _Shortfall:
    """One way in which a goal is not met."""

    error: str  # a clause, for the user
    feedback: str  # for the model


@dataclass(frozen=True, kw_only=True)
class AgentOutcome:
    """What came of asking the agent."""

    end: ev.TurnFinished
    reply: str  # its last; empty if it gave none
    check: int | None  # the exit code of the last check; None if none ran
    data: str | None  # the reply's JSON, if it fitted a schema


@dataclass(frozen=True, kw_only=True)
class CommandOutcome:
    """What came of a command."""

    end: ev.TurnFinished
    exit_code: int | None  # None if it was stopped
    output: str  # both streams, bounded like a call's result
    stdout: str | None  # whole; None if it was not asked for, is too large, or was lost


class Turn:
    """Asks the agent, runs commands and checks, and delivers the changes. Each method returns how its part ended."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._log = runtime.invocation.log
        self._settings = runtime.resolved.settings
        self._read_only = runtime.resolved.policy.mode == "read-only"
        self._refusals_seen = len(self._log.totals.refusals)  # an earlier outcome has answered for so many

    async def answer(self, prompt: str | None) -> ev.TurnFinished:
        """Does a whole ordinary turn. With no prompt, the agent goes on from where it was stopped."""
        return await self._deliver_after(await self.attempt(prompt))

    async def conclude(self) -> ev.TurnFinished:
        """Checks and delivers work that the agent has called done. The model is asked only if that falls short."""
        async with self.working():
            end = await self.verify(self.settings_goal())
        return await self._deliver_after(end)

    async def attempt(self, prompt: str | None, start: SharedStart | None = None) -> ev.TurnFinished:
        """Does an ordinary turn up to its delivery."""
        async with self.working(prompt, start):
            if prompt is not None or not self._log.history.answered:
                return (await self.ask(prompt, self.settings_goal())).end
            return await self.verify(self.settings_goal())  # it was stopped after its answer

    @contextlib.asynccontextmanager
    async def working(self, prompt: str | None = None, start: SharedStart | None = None) -> AsyncIterator[None]:
        """Prepares the container, and holds the block to the time budget. `ask`, `run` and `verify` belong inside.

        If the start fails, `prompt` is logged all the same, so that a resume can answer it. With `start`, a new
        session has the same files as the others that are given it.
        """
        if sys.getfilesystemencoding() != "utf-8":  # only under the Python API, since the command sees to it
            self._log.notify_once(_NOT_UTF8)
        clock = self._runtime.invocation.budget.clock(self._runtime.resolved.policy.limits)
        async with interruptible(self._runtime.environment, self._log), clock:
            if self._settings.changes == "branch" and not self._read_only:
                from agent_box.runner.sync.branch.deliver import check_branch

                check_branch(self._log, self._runtime.resolved.source, self._branch())
            try:
                await self._runtime.publish_ports()
                await self._runtime.prepare(start)
                if prompt:
                    await self._runtime.start_servers()
            except (SandboxError, asyncio.CancelledError):
                if prompt and not self._log.history.unanswered:
                    self._runtime.add_prompt(prompt)
                raise
            try:
                yield
            except GitError as error:  # the repo broke between a task's steps
                raise Conflict(self._not_delivered(str(error))) from None
            if self._runtime.environment.filled:
                await name_side_work(self._runtime.environment.container, self._log)

    def settings_goal(self) -> Goal:
        """Returns the check and the output schema that the session's settings name, if any."""
        schema = self._runtime.resolved.output_schema
        return Goal(check=self._settings.check, schema=schema, attempts=self._settings.attempts)

    async def ask(self, prompt: str | None, goal: Goal) -> AgentOutcome:
        """Has the agent answer, and again while `goal` is not met."""
        before = self._log.totals
        end = await self._converse(prompt, goal)
        checked = bool(goal.check and end.status == "completed")
        if end.status == "completed":
            end = await self.verify(goal)
        totals = self._log.totals
        return AgentOutcome(
            end=self._report(end),
            reply=totals.text if totals.replies > before.replies else "",
            check=totals.check if checked else None,
            data=None if goal.schema is None else self._runtime.invocation.data,
        )

    async def run(
        self, command: str, env: Mapping[str, str], timeout: float | None = None, *, stdout: bool = False
    ) -> CommandOutcome:
        """Runs a command with no model, and keeps its changes.

        With `stdout`, that stream is also returned by itself. The two are then read apart, so they may interleave in
        another order than they were written in.
        """
        started = self._command("task", command, env, timeout)
        if stdout:
            started = replace(started, stdout=f"{OUTPUTS}/{started.call_id}.stdout")
        done = await self._runtime.gate.command(started, self._room())
        end = ev.COMPLETED if done.exit_code == 0 else ev.TurnFinished("failed", f"The command {_ending(done)}.")
        silent = done.details.output_bytes == 0 and done.exit_code is not None
        return CommandOutcome(
            end=self._report(self._blocked() or end),
            exit_code=done.exit_code,
            output="" if silent else done.text,
            stdout=await self._load(started.stdout) if started.stdout else None,
        )

    async def run_for_user(self, command: str) -> ev.TurnFinished:
        """Runs a command that the user typed, and tells the model of it. Its changes go where the agent's would."""
        async with self.working():
            had_kept_changes = bool(self._log.trees.pending())  # which this must not deliver by the way
            done = await self._runtime.gate.command(self._command("user", command, None), self._room())
            tell(self._log, _USER_RAN.format(command=fenced(command), how=_ending(done), output=fenced(done.text)))
        return ev.COMPLETED if had_kept_changes or not self._log.trees.pending() else await self.deliver()

    async def commit_to(self, branch: str | None, message: str | None) -> ev.TurnFinished:
        """Puts the agent's commits, and then its other changes, on a branch, whatever the settings say."""
        from agent_box.runner.sync.branch.deliver import check_branch, to_branch

        source = self._runtime.resolved.source
        name = branch or self._branch()
        check_branch(self._log, source, name)
        async with self.working():
            policy = await self._runtime.policy_for_delivery()
            await self._runtime.environment.recover()
            container = self._runtime.environment.container
            await to_branch(container, self._log, source, policy, name, message or self._settings.message)
        return ev.COMPLETED

    async def verify(self, goal: Goal) -> ev.TurnFinished:
        """Judges work that the agent calls done, and tells it what falls short while attempts are left."""
        attempts_left = goal.attempts or ATTEMPTS
        while shortfalls := [*await self._run_check(goal), *await self._judge_reply(goal)]:
            attempts_left -= 1
            if not attempts_left or self._unapproved():
                error = f"The {' and the '.join(each.error for each in shortfalls)}, so no changes were delivered."
                return self._blocked() or ev.TurnFinished("failed", error)
            tell(self._log, "\n\n".join(each.feedback for each in shortfalls))
            end = await self._converse(None, goal)
            if end.status != "completed":
                return end
        return ev.COMPLETED

    async def size(self) -> Size:
        """Measures the changes that wait to be delivered."""
        return await in_thread(size_of, self._log.store, self._log.trees.pending())

    @property
    def takes_message(self) -> bool:
        """Whether `deliver` would use a workflow's commit message. The settings' own comes first."""
        return self._settings.changes == "branch" and not (self._read_only or self._settings.message)

    def notify(self, text: str) -> None:
        """Tells the user something."""
        self._log.emit(ev.Notice(text))

    async def deliver(self, message: str | None = None) -> ev.TurnFinished:
        """Sends the changes where the settings say, unless a refusal has blocked the turn, or it was read-only."""
        if blocked := self._blocked():
            return blocked
        if self._read_only:
            self._mention_kept()
        if self._read_only or self._settings.changes == "keep":
            return ev.COMPLETED
        policy = await self._runtime.policy_for_delivery()
        if blocked := self._blocked():
            return blocked
        try:
            await self._send_changes(policy, self._settings.message or message)
        except UsageError as error:
            return ev.TurnFinished("conflict", self._not_delivered(str(error)))
        except OSError as error:
            if not self._is_the_repos(error):
                raise
            cause = f"{str(error.filename)!r} could not be used ({error.strerror}); check it and its permissions."
            return ev.TurnFinished("conflict", self._not_delivered(cause))
        return ev.COMPLETED

    async def _deliver_after(self, end: ev.TurnFinished) -> ev.TurnFinished:
        return await self.deliver() if end.status == "completed" else end

    async def _converse(self, prompt: str | None, goal: Goal) -> ev.TurnFinished:
        if goal.schema is not None:
            self._runtime.invocation.data = None  # an earlier reply's must not pass for that of the coming one
        return await self._runtime.converse(prompt, goal.check, goal.schema)

    async def _run_check(self, goal: Goal) -> list[_Shortfall]:
        if not goal.check:
            return []
        done = await self._runtime.gate.command(self._command("check", goal.check, goal.env), self._room())
        if done.exit_code == 0:
            return []
        how = "was stopped" if done.exit_code is None else f"exited with {done.exit_code}"
        feedback = _CHECK_FAILED.format(how=how, command=fenced(goal.check), output=fenced(done.text))
        return [_Shortfall(error=f"check `{shorten(goal.check, 200)}` {how}", feedback=feedback)]

    async def _judge_reply(self, goal: Goal) -> list[_Shortfall]:
        """Holds the last reply to the schema. If it fits, it is the turn's data."""
        if goal.schema is None:
            return []
        replies = (each.text for each in reversed(self._log.history.messages) if isinstance(each, AssistantMessage))
        judgement = await judge(next(replies, ""), goal.schema, self._log.mask)
        self._runtime.invocation.data = judgement.data
        if not judgement.mistakes:
            return []
        error = f"reply does not fit the schema ({'; '.join(judgement.mistakes[:3])})"
        self.notify(f"The {error}.")
        return [_Shortfall(error=error, feedback=_UNFIT.format(mistakes=fenced("\n".join(judgement.mistakes))))]

    async def _send_changes(self, policy: Policy, message: str | None) -> None:
        resolved = self._runtime.resolved
        container = self._runtime.environment.container
        pending = [change.path for change in self._log.trees.pending()]
        if pending or self._settings.changes == "branch":
            _require_in_place(resolved.source)
            _require_spellable(pending)
        if self._settings.changes == "branch":
            from agent_box.runner.sync.branch.deliver import to_branch

            await to_branch(container, self._log, resolved.source, policy, self._branch(), message)
        else:
            if (head := self._log.position.head) and head.who == "agent":
                from agent_box.runner.sync.branch.deliver import mention_commits

                await mention_commits(container, self._log)
            delivery.apply(self._log, resolved.source, self._runtime.invocation.home, policy.forbids)

    def _mention_kept(self) -> None:
        if self._log.trees.pending() and (paths := undelivered(self._log.store, self._log.events())):
            kept = f"A read-only turn delivers nothing, so the earlier changes to {name_list(paths)} are still kept"
            self._log.notify_once(f"{kept}; take them with: agent-box apply {self._log.session}")

    def _is_the_repos(self, error: OSError) -> bool:
        """Whether the file that failed is the user's. One in the state folder fails the run, and not just delivery."""
        home = self._runtime.invocation.home.folder
        return bool(error.filename) and not any(map(Path(str(error.filename)).is_relative_to, (home, home.resolve())))

    def _not_delivered(self, cause: str) -> str:
        session = self._log.session
        if self._settings.changes == "branch":
            way_on = f"commit them with `agent-box resume {session} PROMPT`"
        else:
            way_on = f"deliver them with `agent-box apply {session}`"
        return f"{cause} The changes are kept: see them with `agent-box diff {session}`, and {way_on}."

    def _report(self, end: ev.TurnFinished) -> ev.TurnFinished:
        """Turns a completed part into a blocked one if need be. Its refusals then block no later part."""
        if end.status == "completed":
            end = self._blocked() or end
        self._refusals_seen = len(self._log.totals.refusals)
        return end

    def _unapproved(self) -> ev.Decided | None:
        """Returns the first call that nobody was there to approve. Programs try many hosts that they can do without."""
        refusals = self._log.totals.refusals[self._refusals_seen :]
        return next((each for each in refusals if each.answer == "unavailable" and each.tool != "net"), None)

    def _blocked(self) -> ev.TurnFinished | None:
        first = self._unapproved()
        if not first and self._settings.fail_on_denial:
            first = next(iter(self._log.totals.refusals), None)
        if not first:
            return None
        return ev.TurnFinished("blocked", f"{first.tool}({shorten(first.target, 200)}) was denied: {first.reason}.")

    def _command(
        self, who: ev.Caller, command: str, env: Mapping[str, str] | None, timeout: float | None = None
    ) -> ev.CommandStarted:
        name = f"{who}{self._log.position.commands + 1}"
        output = f"{OUTPUTS}/{name}.txt"
        return ev.CommandStarted(who, command, dict(env or {}), timeout or COMMAND_SECONDS, output, call_id=name)

    def _room(self) -> int:
        return ResultRoom(self._runtime.steps.window, calls=1).next()

    async def _load(self, path: str) -> str | None:
        with contextlib.suppress(GuestError, SandboxDied):
            data = await self._runtime.environment.container.load(path, MAX_STDOUT_BYTES)
            return self._log.mask(data.decode(errors="replace"))
        return None

    def _branch(self) -> str:
        return self._settings.branch or f"agent-box/{self._log.session}"


def _require_in_place(source: Source) -> None:
    """Raises `UsageError` if the repo has gone. Its files would pass for deleted, and git would use a repo above it."""
    marker = source.git_top / ".git" if source.git_top else source.folder
    if os.access(source.folder, os.R_OK | os.X_OK) and os.path.exists(marker):
        return  # as nearly always, and without the cost of asking git
    if Source.locate(source.folder) != source:
        raise UsageError(f"{marker} is gone; put it back.")


def _require_spellable(paths: list[str]) -> None:
    """Raises `UsageError` for a name that this process can't give a file. Only the Python API can meet one."""
    for path in paths:
        try:
            os.fsencode(path)
        except UnicodeEncodeError:
            raise UsageError(
                f"This Python spells file names in {sys.getfilesystemencoding()}, which can't hold {path!a}; "
                "start it with PYTHONUTF8=1."
            ) from None


def _ending(done: ev.CommandFinished) -> str:
    if done.exit_code is not None:
        return f"exited with {done.exit_code}"
    return f"was stopped: {'; '.join(done.details.limits_hit) or 'it could not run to its end'}"
