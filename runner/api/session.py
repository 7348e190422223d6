"""`Session`: the only door to a session, for front ends, workflows and users' programs."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from agent_box.policies.decision import Approve, Mode
from agent_box.policies.models import models_on_offer
from agent_box.policies.ports import host_ports
from agent_box.runner.agent.prompt.attachments import Attachable, mentioned_pictures, read_attachments
from agent_box.runner.agent.prompt.own_commands import OwnCommand, find_commands
from agent_box.runner.api.audit import AuditTrail
from agent_box.runner.api.busy import BusyGuard
from agent_box.runner.api.in_force import InForce
from agent_box.runner.api.invocation import Invocation
from agent_box.runner.api.open_log import new_log, stored_log
from agent_box.runner.api.outside import OutsideAgent
from agent_box.runner.api.parts import Hooks, Parts
from agent_box.runner.api.playback import Playback
from agent_box.runner.api.recovery import finish_interrupted
from agent_box.runner.api.resolve import RecordedSettings, ResolvedSettings, resolve_to_open
from agent_box.runner.api.resuming import for_a_fork, require_unfinished_turn
from agent_box.runner.api.runtime import Runtime
from agent_box.runner.api.status import SessionStatus
from agent_box.runner.api.summary import result_of, status_of
from agent_box.runner.api.turn import Turn
from agent_box.runner.api.turn_keeper import TurnKeeper, Work
from agent_box.runner.api.visitors import Visitors
from agent_box.runner.api.visits import Visits
from agent_box.runner.archive.collect import collect
from agent_box.runner.archive.expiry import expire_volumes
from agent_box.runner.config.audit_log import auditing_refusals
from agent_box.runner.config.settings import Settings, check_message
from agent_box.runner.enforcement import left_behind
from agent_box.runner.enforcement.unapproved import Unapproved
from agent_box.runner.log import events as ev
from agent_box.runner.log.history import History
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.stored import Stored, find
from agent_box.runner.log.trees import agents_changes
from agent_box.runner.sync import delivery, forking, intake
from agent_box.runner.util.aio import in_background, uninterrupted
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.patch import patch
from agent_box.runner.workspace.secrets import has_secret_name
from agent_box.runner.workspace.tree import Change, Entry


class Session:
    """One conversation, with its own container and log. Open it with `create`, `resume` or `fork`, and close it.

    Opening one starts nothing, and raises `UsageError` or `PolicyError` for settings that can't work.
    It does one thing at a time: during a turn, whatever else would change it raises `UsageError`.

    Public are the members that docs/reference/python.md lists. The others serve our own front ends and workflows.
    """

    def __init__(
        self,
        home: Home,
        record: SessionLog,  # `record` and `plan` keep the names that they were released under
        plan: ResolvedSettings | RecordedSettings,
        hooks: Hooks,
        files: contextlib.ExitStack,
        *,
        parts: Parts | None = None,
    ) -> None:
        """Takes over `files`, which holds the log open. With `RecordedSettings`, it has no model and no engine."""
        self._home = home
        self._log = record
        self._unapproved = Unapproved(record, hooks.approver)
        audit = files.enter_context(contextlib.closing(AuditTrail(record.session)))
        self._in_force = InForce(record, audit, plan)
        self._guard = BusyGuard(record)
        self._turns = TurnKeeper(record)
        self._expiry: asyncio.Task[None] | None = None
        self._left_pending: list[Change] | None = None  # at the close, since finding them needs the store
        self._visitors = Visitors(self._online, self._guard.is_busy, self._guard.exclusive)
        self._visits = Visits(home, record, self._visitors.admit)
        files.enter_context(record.subscribed(audit))
        for subscriber in hooks.subscribers:
            files.enter_context(record.subscribed(subscriber))
        if isinstance(plan, ResolvedSettings):
            parts = parts or Parts()
            if parts.shared_budget:
                files.enter_context(record.subscribed(partial(parts.shared_budget.count, record)))
            audit.open(plan.loaded.audit_logs, plan.repo)
            self._in_force.go_online(Invocation(home, record, plan, hooks, parts), plan)
        self._files = files.pop_all()

    @classmethod
    def create(
        cls, settings: Settings | None = None, hooks: Hooks | None = None, *, parts: Parts | None = None
    ) -> Self:
        """Opens a new session."""
        home = Home.find()
        hooks = hooks or Hooks()
        resolved = resolve_to_open(settings or Settings(), home, hooks, notices=finish_interrupted(home))
        with contextlib.ExitStack() as files:
            log = files.enter_context(new_log(home, resolved.source.folder))
            return cls(home, log, resolved, hooks, files, parts=parts)

    @classmethod
    def resume(
        cls, name: str, settings: Settings | None = None, hooks: Hooks | None = None, *, parts: Parts | None = None
    ) -> Self:
        """Opens a stored session to go on with. Its recorded settings hold wherever `settings` leaves a choice open."""
        home = Home.find()
        hooks = hooks or Hooks()
        settings = settings or Settings()
        notes = finish_interrupted(home)
        with contextlib.ExitStack() as files:
            log = files.enter_context(stored_log(home, name))
            settings = replace(settings, repo=settings.repo or RecordedSettings(home, log, None).repo)
            resolved = resolve_to_open(
                settings, home, hooks, notices=notes, session=log.session, recorded=log.position.run, past=log.events
            )
            return cls(home, log, resolved, hooks, files, parts=parts)

    @classmethod
    def fork(
        cls,
        name: str,
        settings: Settings | None = None,
        hooks: Hooks | None = None,
        *,
        at: int | None = None,
        parts: Parts | None = None,
    ) -> Self:
        """Opens a new session with the history and files that a stored one has, or had at the end of step `at`.

        The origin's latest settings hold as for `resume`, but by default a fork keeps its changes.
        """
        home = Home.find()
        hooks = hooks or Hooks()
        settings = settings or Settings()
        notes = finish_interrupted(home)
        origin = Stored.read(home, find(home, name))
        count, forked = forking.fork_point(origin, at)
        changes = settings.changes or ("branch" if settings.branch else "keep")
        settings = replace(settings, repo=settings.repo or origin.repo, changes=changes)
        resolved = resolve_to_open(
            settings, home, hooks, notices=notes, recorded=for_a_fork(origin.last_run), past=lambda: origin.events
        )
        with contextlib.ExitStack() as files:
            log = files.enter_context(new_log(home, resolved.repo, store=origin.started.store, forks=origin.id))
            notices = forking.inherit(log, origin, count, forked, resolved.repo)
            session = cls(home, log, resolved, hooks, files, parts=parts)
        log.show(forked)  # which was logged before anyone could hear of it
        for notice in notices:
            log.emit(ev.Notice(notice))
        return session

    @classmethod
    def offline(
        cls, name: str, hooks: Hooks | None = None, *, repo: Path | None = None, read_only: bool = False
    ) -> Self:
        """Opens a stored session for `diff`, `apply` and `undo`, which need no model, key or engine.

        With `read_only` it takes no lock, so it also opens one that is running.
        """
        home = Home.find()
        finish_interrupted(home)
        with contextlib.ExitStack() as files:
            log = files.enter_context(stored_log(home, name, writable=not read_only))
            return cls(home, log, RecordedSettings(home, log, repo), hooks or Hooks(), files)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    # Looking at it.

    @property
    def id(self) -> str:
        """The session's id."""
        return self._log.session

    @property
    def repo(self) -> Path:
        """The working tree's folder."""
        return self._in_force.settings.repo

    @property
    def history(self) -> History:
        """A read-only view of the conversation."""
        return self._log.history

    @property
    def base_url(self) -> str | None:
        """The model's address, if the settings name one. Unlike the log's, it has its credentials."""
        return self._in_force.resolved().settings.model.base_url

    @property
    def is_unused(self) -> bool:
        """Whether it holds no message, step or change, so that removing it would lose nothing."""
        return not (self._log.history.messages or self._log.position.step or self.pending())

    def status(self) -> SessionStatus:
        """Returns the mode, the model, the size of the context and what has been spent."""
        runtime = self._online()
        resolved = self._in_force.resolved()
        return status_of(runtime.invocation, resolved, window=runtime.steps.window, busy=self._guard.is_busy())

    def result(self) -> ev.Result:
        """Returns the result of all turns since the session was opened. The status is the last one's."""
        return result_of(self._log, self._turns.end, self.pending())

    def changes(self) -> list[Change]:
        """Returns all that the agent has changed in this session, applied or not."""
        return agents_changes(self._log.store, self._log.events())

    def pending(self) -> list[Change]:
        """Returns the agent's changes that have not reached the working tree."""
        return self._log.trees.pending() if self._left_pending is None else self._left_pending

    def diff(self, *, pending: bool = False, binary: bool = True) -> bytes:
        """Returns the agent's changes, or only the `pending` ones, as a patch that `git apply` takes.

        Without `binary`, it only names the binary files that differ.
        """
        return patch(self._log.store, self.pending() if pending else self.changes(), binary=binary)

    def content(self, entry: Entry) -> bytes:
        """Returns one side of a change, for showing: secrets in it are masked."""
        return self._log.mask.part(self._log.store.get(entry.digest))

    def paths(self) -> set[str]:
        """Returns the files that the agent has, or will have at the next turn."""
        settings = self._in_force.settings
        return intake.visible_paths(self._log, settings.source, settings.policy)

    def models_on_offer(self, known: Sequence[str]) -> list[str]:
        """Returns the models to suggest for a switch: the `known` ones, as far as the organisation's list allows."""
        return models_on_offer(self._in_force.resolved().loaded.layers, known)

    def own_commands(self) -> dict[str, OwnCommand]:
        """Returns the project's slash commands and skills, as they now stand in the working tree."""
        return find_commands(self._in_force.settings.source, self._in_force.settings.policy.hides)

    def pictures_on_host(self, message: str) -> list[Path]:
        """Returns the pictures that a message mentions, that are not the agent's files, and that no rule hides.

        Only one that the user typed may attach them: another could be a stranger's text.
        """
        paths = [self.repo / os.path.expanduser(written) for written in mentioned_pictures(message)]
        visible = self.paths() if paths else set()
        names = {path: os.path.relpath(path, self.repo) for path in paths if os.path.isfile(path)}
        hides = self._in_force.settings.policy.hides
        return [path for path, name in names.items() if name.startswith("../") or not (name in visible or hides(name))]

    def hides(self, path: str) -> bool:
        """Whether a rule, or a name that secrets have, keeps a file of the working tree from the agent."""
        if self._in_force.settings.policy.hides(path):
            return True
        return has_secret_name(os.path.basename(path)) and path not in self.paths()

    def mask(self, text: str) -> str:
        """Returns text with the session's secrets masked."""
        return self._log.mask(text)

    # Turns.

    async def turn(self, prompt: str | None, *, attach: Sequence[Attachable] = ()) -> ev.Result:
        """Answers one message, with any files attached. With none, goes on with a turn that was cut short."""
        await self._visitors.make_way()
        self._guard.require_idle()
        waiting = self._online().invocation.attachments
        if prompt is None and (attach or waiting):
            raise UsageError("An attachment goes with a message; give a prompt.")
        if prompt is None:
            require_unfinished_turn(self._log)
        attachments = read_attachments(attach)

        async def answer(turn: Turn) -> ev.TurnFinished:
            waiting.extend(attachments)  # only now, or those of a refused message would go with the next
            self._online().renew_default_steps()
            return await turn.answer(prompt)

        return await self.perform(prompt or "", answer)

    async def events(
        self, prompt: str | None, *, attach: Sequence[Attachable] = ()
    ) -> AsyncGenerator[ev.Event | ev.Live, None]:
        """Yields a turn's events as they happen; `result` then has its outcome. Closing this early interrupts it."""
        queue: asyncio.Queue[ev.Event | ev.Live | None] = asyncio.Queue()
        with self._log.subscribed(queue.put_nowait):
            async with in_background(self.turn(prompt, attach=attach)) as turn:
                turn.add_done_callback(lambda _: queue.put_nowait(None))
                while event := await queue.get():
                    yield event
                await turn

    async def compact(self) -> ev.Result:
        """Replaces the conversation so far by a summary."""
        if not self._log.history.can_shrink:
            raise UsageError("There is nothing to compact yet.")
        return await self._logged_as_turn(ev.TurnStarted("/compact"), Runtime.compact)

    async def perform(
        self, title: str, work: Callable[[Turn], Awaitable[ev.TurnFinished]], *, task: bool = False
    ) -> ev.Result:
        """Runs a workflow's `work` as one turn. With `task`, a resume needs a prompt if it is cut short."""
        await self._visitors.make_way()
        with self._guard.exclusive(), self._turns.leading_up():
            await self._in_force.follow_policy()
        self.accept_visits()
        return await self._logged_as_turn(ev.TurnStarted(title, task), lambda runtime: work(Turn(runtime)))

    async def read_only_turn(self, prompt: str, *, attach: Sequence[Attachable] = ()) -> ev.Result:
        """Answers one message in read-only mode. Afterwards the settings are the very ones of before."""
        self._guard.require_idle()
        former = replace(self._in_force.resolved(), notices=(), ends_grants=False)
        try:
            with self._turns.leading_up():
                await self.switch_to(replace(former.switched(mode="read-only", model=None), ends_grants=False))
                return await self.turn(prompt, attach=attach)
        finally:
            await uninterrupted(self.switch_to(former))

    async def run_command(self, command: str) -> ev.Result:
        """Runs a command of the user's in the sandbox. The model sees it with its next request."""
        return await self.perform(f"!{command}", lambda turn: turn.run_for_user(command))

    async def commit_to_branch(self, name: str | None = None, message: str | None = None) -> ev.Result:
        """Puts the agent's commits and other changes on a branch, as `--changes branch` would have."""
        check_message(message)
        return await self.perform("/branch", lambda turn: turn.commit_to(name, message))

    async def prepare(self) -> None:
        """Opens the ports now, and builds and sets the sandbox up if the policy asks for anything that takes time."""
        with self._guard.exclusive():
            runtime = self._online()
            await runtime.publish_ports()
            if runtime.resolved.environment.takes_time:
                await runtime.prepare()
                await runtime.environment.ready()

    async def play_back(self, title: str, work: Callable[[Playback], Awaitable[ev.TurnFinished]]) -> ev.Result:
        """Runs a replay's `work` as one turn."""
        return await self._logged_as_turn(ev.TurnStarted(title), lambda runtime: work(Playback(runtime)))

    def outside_agent(self) -> OutsideAgent:
        """Returns the way in for an agent whose loop runs elsewhere. The session's model must be an `OutsideModel`."""
        return OutsideAgent(self._online, self._guard.exclusive, self.perform, self.accept_visits)

    # At any time.

    def steer(self, message: str) -> None:
        """Queues a message, which joins the history before the next request: this turn's, if it makes another."""
        self._guard.require_open()
        if not message.strip():
            raise UsageError("The message is empty; give some text.")
        self._online().invocation.queued.append(message)

    @property
    def queued(self) -> tuple[str, ...]:
        """The messages from `steer` that the model has yet to get."""
        return tuple(self._online().invocation.queued)

    def take_back(self) -> str | None:
        """Removes the last of `queued`, and returns it."""
        queued = self._online().invocation.queued
        return queued.pop() if queued else None

    async def publish(self, port: int | str) -> str:
        """Opens a port of the sandbox, as PORT or HOSTPORT:PORT, until the session is closed. Returns its address."""
        self._guard.require_open()
        ports = self._online().invocation.ports
        try:
            ((inside, outside),) = host_ports([str(port)]).items()
        except ValueError as error:
            raise UsageError(str(error)) from None
        await ports.publish(inside, outside)
        return ports.url(inside)

    def accept_visits(self) -> None:
        """Serves `agent-box shell` and `cp` from now on. The first turn does so by itself."""
        self._guard.require_open()
        self._visits.open()

    @property
    def visits(self) -> int:
        """How many visits are going on."""
        return self._visits.count

    # Between turns.

    async def switch(
        self, *, mode: Mode | None = None, model: str | None = None, approve: Approve | None = None
    ) -> None:
        """Changes the mode, the model (PROVIDER/NAME) or what is approved. Budgets and answers carry over."""
        self._guard.require_idle()
        with auditing_refusals(self.repo, self.id):
            resolved = self._in_force.resolved().switched(mode=mode, model=model, approve=approve)
        await self.switch_to(resolved)

    async def switch_to(self, resolved: ResolvedSettings, *, as_resume: bool = False) -> None:
        """Replaces the settings whole. With `as_resume`, the container, the jobs and the user's answers go too."""
        with self._guard.exclusive():
            await self._in_force.switch_to(resolved, as_resume=as_resume)

    def apply(self, paths: Sequence[str] = ()) -> ev.Applied | None:
        """Merges kept changes, or those at `paths`, into the working tree, and returns the event if there were any.

        Raises `Conflict`, and changes nothing, if it can't. Changes that need a yes and have not had one stay kept.
        """
        self._guard.require_idle()
        if isinstance(paths, str):
            raise UsageError("`paths` takes a list; put the value in brackets.")
        policy = self._unapproved.withhold(self._in_force.policy_for_apply())
        left_behind.name_to_user(self._log, self._log.trees.withheld())
        return delivery.apply(self._log, self._in_force.settings.source, self._home, policy.forbids, paths)

    async def approve_pending(self) -> None:
        """Asks the approver about the changes that `apply` would leave out for lack of a yes."""
        with self._guard.exclusive():
            await self._unapproved.ask(self._in_force.policy_for_apply())

    async def undo(self, to: int | None = None) -> ev.Undone:
        """Goes back to the end of a step, or to before the last turn. Raises `Conflict` if edits are in the way."""
        with self._guard.exclusive():
            self._in_force.audit_offline_work()
            if runtime := self._in_force.runtime:
                await runtime.checkpoint_if_running()
            undone = delivery.undo(self._log, lambda: self._in_force.settings.source, self._home, to)
            if runtime:
                await runtime.catch_up_with(undone)
            return undone

    async def close(self, *, remove: bool = False, volumes: bool = True) -> None:
        """Ends the container, and releases the session.

        With `remove`, the session is deleted. Without `volumes`, only those are, and a resume rebuilds them.
        """
        if remove:
            self._online()  # offline, it has no engine to remove the volumes with
        await self._visits.aclose()
        await self._guard.interrupt()  # as when a loop over `events` was left early
        runtime = self._in_force.runtime
        if runtime and not self._guard.closed:
            if runtime.invocation.calls.has_visitor:
                await runtime.salvage()
            with contextlib.suppress(OSError):
                self._left_pending = self.pending()
                for message in self.queued:
                    self._log.emit(ev.Notice(f"Not sent, since the turn had ended: {message}"))
        self._guard.closed = True
        try:
            if self._expiry:
                self._expiry.cancel()
            if runtime:
                await runtime.aclose(keep_volumes=volumes and self._log.trees.opened and not remove)
            if remove and self._home.session(self.id).exists():
                shutil.rmtree(self._home.session(self.id))
        finally:
            with contextlib.suppress(OSError):  # the disk is full; what the store can't take, the log never named
                self._files.close()
        if remove:
            collect(self._home, [self._log.store.folder.name])

    async def _logged_as_turn(self, started: ev.TurnStarted, work: Work) -> ev.Result:
        with self._guard.exclusive():
            runtime = self._online()
            self._expiry = self._expiry or asyncio.create_task(expire_volumes(self._home, runtime.invocation.engine))
            await self._turns.run(runtime, started, work)
        return self.result()

    def _online(self) -> Runtime:
        return self._in_force.online()
