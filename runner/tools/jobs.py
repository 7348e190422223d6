"""Commands that run in the background. They end with their container."""

import asyncio
import contextlib
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.sandbox.answers import Finished
from agent_box.sandbox.engine import OUTPUTS
from agent_box.sandbox.errors import GuestError

if TYPE_CHECKING:
    from agent_box.runner.tools.definition import Context

MAX_RUNNING = 16


@dataclass(frozen=True)
class Job:
    """A command that was started in the background."""

    task: asyncio.Task[Finished]
    keyboard: asyncio.Queue[bytes] | None  # if it has a terminal
    started: float = field(default_factory=time.monotonic)


def output_path(number: int) -> str:
    """Returns the path of the managed file that takes a job's output."""
    return f"{OUTPUTS}/job{number}.txt"


class Jobs:
    """The jobs that were started since the session was opened."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._jobs: dict[int, Job] = {}
        self.seen_bytes: Counter[int] = Counter()  # of each job's output, which the model has been shown

    @property
    def running(self) -> int:
        """How many are running."""
        return sum(not job.task.done() for job in self._jobs.values())

    async def start(self, command: str, context: "Context", *, tty: bool = False) -> int:
        """Starts a job, and returns its number once it runs. Numbers count through the session, as replays need."""
        if self.running >= MAX_RUNNING:
            raise GuestError(f"{MAX_RUNNING} jobs are running already; kill one first.")
        number = self._log.position.jobs + 1
        capture = replace(context.capture, path=output_path(number), eager=True)
        running: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        keyboard: asyncio.Queue[bytes] | None = asyncio.Queue() if tty else None
        run = context.container.run(
            command, None, capture, env=context.secrets, on_start=lambda: running.set_result(None), keyboard=keyboard
        )
        task = asyncio.create_task(run)
        task.add_done_callback(partial(self._ended, number))
        self._jobs[number] = Job(task, keyboard)
        self._log.emit(ev.JobStarted(number, call_id=context.call_id))
        either: list[asyncio.Future[Any]] = [running, task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not running.done():
            task.result()
        return number

    def find(self, number: int) -> Job | None:
        """Returns a job; None for one of an earlier invocation. Raises `GuestError` for one that never was."""
        last = self._log.position.jobs
        if not 1 <= number <= last:
            known = f"The jobs are 1 to {last}." if last else "Start one with bash and background=true."
            raise GuestError(f"There is no job {number}. {known}")
        return self._jobs.get(number)

    def ending(self, number: int) -> ev.JobFinished | None:
        """Returns how the log says that a job ended; None if it runs, or ended with its container."""
        return self._log.position.finished_jobs.get(number)

    def _ended(self, number: int, task: asyncio.Task[Finished]) -> None:
        if not task.cancelled() and task.exception():
            return
        if self._log.writable:
            with contextlib.suppress(OSError):  # the disk is full, which the turn's next event finds too
                self._log.emit(ev.JobFinished(number, None if task.cancelled() else task.result().exit_code))
