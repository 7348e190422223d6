"""Runs a batch's entries, each in a session of its own, within one budget."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.runner.agent.budget import SharedBudget
from agent_box.runner.api.parts import Hooks, Parts
from agent_box.runner.api.session import Session
from agent_box.runner.config.settings import Settings
from agent_box.runner.log import events as ev
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.errors import UsageError, explain_os_error
from agent_box.runner.workflows.batch.file import Entry
from agent_box.runner.workflows.batch.ledger import Ledger
from agent_box.runner.workflows.capacity import allow_threads
from agent_box.runner.workflows.pace import Pace, Paced

# After these the session is gone on with. After any other failure the agent has had its chance, so it starts afresh.
_CUT_SHORT = (None, "interrupted", "limit", "model_error", "sandbox_error")


@dataclass
class Active:
    """What a running entry is doing."""

    started: float
    doing: str = "starting"
    step: int = 0


class Batch:
    """Runs entries side by side. They share a budget, and one back-off for each provider."""

    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        report: Callable[[dict[str, Any]], None],
        notify: Callable[[str, str], None],
    ) -> None:
        """`notify` gets an entry's id and a notice. One that several sessions start with comes only for the first."""
        # A session's own limits stay in its log, and would outlast the batch's. The cost has its price checked there.
        self._settings = replace(settings, token_budget=None, time_budget=None, changes=settings.changes or "keep")
        self._ledger = ledger
        self._report = report
        self._notify = notify
        self._noticed: set[str] = set()
        self._paces: defaultdict[str, Pace] = defaultdict(Pace)
        self.active: dict[str, Active] = {}
        self.budget = SharedBudget(
            tokens=settings.token_budget, cost_usd=settings.cost_budget, seconds=settings.time_budget
        )

    @property
    def seconds_paused(self) -> float:
        """How much longer a rate limit holds the sessions back."""
        return max((pace.seconds_left for pace in list(self._paces.values())), default=0)

    async def run(self, entries: Sequence[Entry], jobs: int) -> None:
        """Runs the entries, `jobs` at a time, and reports each result as it comes, also that of one interrupted."""
        allow_threads(jobs)
        waiting = iter(entries)

        async def work() -> None:
            for entry in waiting:
                await self._take(entry)

        async with asyncio.TaskGroup() as workers:
            for _ in range(min(jobs, len(entries))):
                workers.create_task(work())

    async def _take(self, entry: Entry) -> None:
        earlier = self._ledger.result(entry)
        if earlier.get("status") == "completed":
            return self._report({"id": entry.id, **earlier, "skipped": True})
        if spent := self.budget.spent():
            return self._fail(entry, "limit", f"Not started. {spent.error}")
        self.active[entry.id] = Active(time.monotonic())
        try:
            await self._perform(entry, self._open(entry, earlier.get("status")))
        except (UsageError, PolicyError) as error:
            self._fail(entry, "failed", str(error))
        except OSError as error:
            self._fail(entry, "sandbox_error", explain_os_error(error))
        except Exception as error:  # a fault of ours in one session is no reason to lose the others
            self._fail(entry, "failed", f"agent-box failed on this entry ({error!r}); please report it.")
        finally:
            self.active.pop(entry.id, None)
        await asyncio.sleep(0)  # an entry that fails at once awaits nothing, and a signal must get its turn

    def _open(self, entry: Entry, earlier_status: str | None) -> Session:
        base = self._settings
        if entry.repo and not entry.repo.is_dir():
            raise UsageError(f"{entry.repo} is not a folder; correct this entry's repo.")
        settings = replace(
            base,
            repo=entry.repo,
            image=entry.image or base.image,
            check=entry.check or base.check,
            policy_files=(*base.policy_files, *filter(None, [entry.policy])),
        )
        hooks = Hooks(subscribers=[lambda event: self._watch(entry, event)])
        parts = Parts(
            shared_budget=self.budget, wrap_model=lambda model: Paced(model, self._paces[model.info.provider])
        )
        earlier = self._ledger.session(entry)
        if earlier and earlier_status in _CUT_SHORT:
            try:
                return Session.resume(earlier, settings, hooks, parts=parts)
            except UsageError as error:  # it was removed, is damaged, or is open elsewhere
                self._notify(entry.id, f"It starts afresh, since session {earlier} can't be resumed: {error}")
        return Session.create(settings, hooks, parts=parts)

    async def _perform(self, entry: Entry, session: Session) -> None:
        result = None
        try:
            self._ledger.note(entry, session.id)
            prompt = None if session.history.requests else entry.prompt
            try:
                await session.perform(entry.prompt, lambda turn: turn.answer(prompt))
            except asyncio.CancelledError:
                result = self._finish(entry, session)
                raise
            result = self._finish(entry, session)
        finally:
            # Checkpoints hold its changes, and hundreds of workspaces would fill the engine's disk.
            await uninterrupted(session.close(volumes=not (result and result.status == "completed")))

    def _finish(self, entry: Entry, session: Session) -> ev.Result:
        result = session.result()
        del self.active[entry.id]  # or it would count as running and as ended while its container goes
        self._ledger.note(entry, session.id, result.as_json())
        self._report({"id": entry.id, **result.as_json()})
        return result

    def _fail(self, entry: Entry, status: ev.Status, error: str) -> None:
        result = ev.Result("", status, error=error)
        self._report({"id": entry.id, **result.as_json(), "session": self._ledger.session(entry)})

    def _watch(self, entry: Entry, event: ev.Event | ev.Live) -> None:
        active = self.active.get(entry.id)
        if not active:
            return
        match event:
            case ev.Notice() if not active.step and event.text not in self._noticed:
                self._noticed.add(event.text)
                self._notify(entry.id, event.text)
            case ev.StepStarted():
                active.step = event.step
                active.doing = "thinking"
            case ev.CallStarted():
                active.doing = f"{event.tool} {event.target[:200]}"
            case ev.CommandStarted():
                active.doing = f"{event.who} {event.command[:200]}"
            case ev.Preparing():
                active.doing = event.line
            case ev.Waiting():
                active.doing = f"retrying in {event.seconds} s"
