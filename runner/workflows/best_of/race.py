"""Runs the candidates side by side, and has the winner deliver."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from agent_box.policies.errors import PolicyError
from agent_box.policies.ports import host_ports
from agent_box.runner.api.parts import Hooks, Parts
from agent_box.runner.api.resolve import ResolvedSettings, resolve_to_open
from agent_box.runner.api.session import Session
from agent_box.runner.api.turn import Turn
from agent_box.runner.config.settings import Settings
from agent_box.runner.log import events as ev
from agent_box.runner.sync.shared_start import SharedStart
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.errors import UsageError, explain_os_error
from agent_box.runner.util.home import Home
from agent_box.runner.workflows.best_of.candidate import Candidate, joint_result, leader
from agent_box.runner.workflows.best_of.sharing import Borrowed, CandidatesApprover, Questions, race_budget
from agent_box.runner.workflows.capacity import allow_open_files, allow_threads
from agent_box.runner.workflows.pace import Pace, Paced


class Race:
    """Several sessions on one prompt, from the same files and within one budget.

    Each is an ordinary session under the caller's settings. The turn of the one that leads stays open until the others
    are done, so that it delivers as any turn does. The others end theirs without delivering.
    """

    def __init__(
        self,
        settings: Settings,
        hooks: Hooks,
        *,
        own_hooks: Callable[[int], Hooks] | None = None,
        report: Callable[[Candidate], None] = lambda _: None,
        parts: Parts | None = None,
    ) -> None:
        """Asks for trust, and raises `UsageError` or `PolicyError` for settings that can't work. It stores nothing.

        `own_hooks` gives a candidate, by its number, an approver and subscribers in place of those of `hooks`. `report`
        is told of each candidate once, when it has passed or can no longer.
        """
        self._count = settings.best_of or 1
        self._settings = replace(settings, best_of=None)
        self._hooks = hooks
        self._own_hooks = own_hooks or (lambda _: hooks)
        self._report = report
        self._home = Home.find()
        self.budget = race_budget(_resolve(self._settings, self._home, hooks).loaded)
        allow_open_files(self._count, "--best-of")
        pace = Pace()
        self._parts = replace(parts or Parts(), shared_budget=self.budget, wrap_model=lambda model: Paced(model, pace))
        self._start = SharedStart()
        self._questions = Questions()
        self._news = asyncio.Event()  # set when a candidate has passed or ended
        self._sessions: dict[int, Session] = {}  # those that are open, by number
        self._refusals: list[UsageError | PolicyError] = []  # of the candidates that could not take a first step
        self.candidates: list[Candidate] = []

    def result(self) -> ev.Result:
        """Returns the winner's result, with every candidate's. A cancelled race has one too."""
        return joint_result(self.candidates)

    async def run(self, prompt: str) -> ev.Result:
        """Runs the race to its end, and closes the sessions. If all of them are refused, it removes them and raises."""
        allow_threads(self._count)
        try:
            for number in range(1, self._count + 1):
                self._open(number)
            async with asyncio.TaskGroup() as group:
                for candidate in self.candidates:
                    group.create_task(self._enter(candidate, prompt))
        finally:
            await uninterrupted(self._wind_up())
        if len(self._refusals) == self._count:
            raise self._refusals[0]
        return self.result()

    def _open(self, number: int) -> None:
        own = self._own_hooks(number)
        hooks = Hooks(
            model=self._hooks.model and Borrowed(self._hooks.model),
            approver=own.approver and CandidatesApprover(number, own.approver, self._questions),
            subscribers=own.subscribers,
            tools=self._hooks.tools,
        )
        session = self._sessions[number] = Session.create(self._settings, hooks, parts=self._parts)
        self.candidates.append(Candidate(number, ev.Result(session.id, "interrupted")))

    async def _enter(self, candidate: Candidate, prompt: str) -> None:
        """Runs one candidate's turn. However that fails, the others go on."""
        session = self._sessions[candidate.number]
        failure = None
        refused = False
        try:
            await session.perform(prompt, partial(self._compete, candidate, prompt))
        except (UsageError, PolicyError) as error:
            failure = ev.TurnFinished("failed", str(error))
            if refused := not session.status().step:
                self._refusals.append(error)
        except OSError as error:
            failure = ev.TurnFinished("sandbox_error", explain_os_error(error))
        except Exception as error:
            failure = ev.TurnFinished("failed", f"agent-box failed on this candidate ({error!r}); please report it.")
        finally:
            candidate.result = session.result()
            if failure:
                error_text = session.mask(failure.error or "")
                candidate.result = replace(candidate.result, status=failure.status, error=error_text)
            candidate.ended = True
            self._news.set()
            if not refused:  # or it may yet be removed, and what refused it be said once for all
                if candidate.size is None:
                    self._report(candidate)
                await uninterrupted(self._close(candidate.number))

    async def _compete(self, candidate: Candidate, prompt: str, turn: Turn) -> ev.TurnFinished:
        end = await turn.attempt(prompt, self._start)
        if end.status != "completed":
            return end
        candidate.size = await turn.size()
        self._report(candidate)
        self._news.set()
        while leader(self.candidates) is candidate:
            if all(each.size is not None or each.ended for each in self.candidates):
                return await turn.deliver()
            self._news.clear()
            await self._news.wait()
        return end

    async def _close(self, number: int, *, remove: bool = False) -> None:
        with contextlib.suppress(OSError):  # a full disk, which its result has named if it mattered
            await self._sessions.pop(number).close(remove=remove)

    async def _wind_up(self) -> None:
        """Closes what is still open, and makes `last` stand for the result's session."""
        never_ran = len(self.candidates) < self._count or len(self._refusals) == self._count
        for number in list(self._sessions):
            await self._close(number, remove=never_ran)
        if self._hooks.model:
            await self._hooks.model.aclose()
        if not never_ran:
            now = time.time_ns()  # finer than the times that the kernel gives files, which may be equal
            with contextlib.suppress(OSError):
                os.utime(self._home.log(self.result().session), ns=(now, now))


def _resolve(settings: Settings, home: Home, hooks: Hooks) -> ResolvedSettings:
    """Resolves the settings of one candidate, and refuses those that leave a race without a point."""
    if settings.changes == "live":
        raise UsageError(
            "--changes live would land every candidate's changes; with --best-of, use --changes apply, branch or keep."
        )
    if not (settings.check or "").strip():
        raise UsageError("--best-of needs --check to judge the candidates; add one, such as --check 'pytest -q'.")
    resolved = resolve_to_open(settings, home, hooks)
    if resolved.policy.mode == "read-only":
        raise UsageError("In read-only mode no candidate could change anything; with --best-of, give another --mode.")
    for port, host_port in host_ports(map(str, settings.publish)).items():
        if host_port:
            raise UsageError(
                f"The candidates of --best-of can't share port {host_port}; --publish 0:{port} gives each a free one."
            )
    return resolved
