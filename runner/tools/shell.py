"""The tools that run commands."""

import asyncio
import contextlib
import time
from typing import Literal

from pydantic import Field

from agent_box.runner.log.events import Details
from agent_box.runner.tools.definition import Arguments, Context, Outcome, Tool
from agent_box.runner.tools.diagnosis import advise, missing_program, not_found_in, undecodable, what_stopped
from agent_box.runner.tools.host_folder import HostFolder
from agent_box.runner.tools.jobs import Job, Jobs, output_path
from agent_box.sandbox.container import Capture
from agent_box.sandbox.watchdog import awake_timeout

MAX_TIMEOUT = 24 * 3600
_JOB_TAIL = "tail -n 20 {path} 2>/dev/null | tail -c 4000"


class BashArguments(Arguments):
    """The arguments of `bash`."""

    command: str = Field(min_length=1)
    timeout: float = Field(120, gt=0, le=MAX_TIMEOUT, description="Seconds, after which it is killed.")
    background: bool = Field(False, description="For a server or watcher: return at once, with a job number.")


class Bash(Tool[BashArguments]):
    """Runs a command, or starts it as a job."""

    name = "bash"
    effect = "command"
    arguments = BashArguments
    description = (
        "Run a command in a fresh bash shell in /workspace. Files last between calls; the working directory and "
        "variables don't, so chain with `cd dir && ...`. There is no terminal and stdin is closed. You get stdout and "
        "stderr together, and the exit code if it isn't 0. Long output is saved whole under /outputs and you get its "
        "start and end, so there is no need to pipe through head or tail."
    )

    def __init__(self, jobs: Jobs, repo: HostFolder | None = None) -> None:
        self._jobs = jobs
        self._repo = repo or HostFolder()

    async def target(self, arguments: BashArguments, context: Context) -> str:
        return arguments.command

    async def run(self, arguments: BashArguments, target: str, context: Context) -> Outcome:
        hints = self._repo.hints(target)
        if arguments.background:
            number = await self._jobs.start(target, context)
            return Outcome(f"Started job {number}. Its output goes to {output_path(number)}", tuple(hints))
        timeout = arguments.timeout
        done = await context.container.run(
            target, timeout, context.capture, env=context.secrets, on_output=context.on_output
        )
        advice, notice = advise(missing_program(done))
        limits_hit = tuple(what_stopped(done, context.capture, timeout))
        notes = [*limits_hit, *advice, *hints, *undecodable(done.output)]
        if done.exit_code:
            notes.append(f"exit code {done.exit_code}")
        return Outcome(
            done.output,
            tuple(notes),
            is_error=done.exit_code != 0,
            exit_code=done.exit_code,
            details=Details(output_bytes=done.output.size, limits_hit=limits_hit),
            notice=notice,
        )


class JobArguments(Arguments):
    """The arguments of `job`."""

    id: int
    action: Literal["status", "wait", "kill"] = "status"
    timeout: float = Field(120, gt=0, le=MAX_TIMEOUT, description="The most seconds to wait.")


class JobControl(Tool[JobArguments]):
    """Checks on a job, waits for it, or kills it."""

    name = "job"
    effect = "read"
    arguments = JobArguments
    needs = "bash"
    description = (
        "Check on a background job, wait for it to end, or kill it with all that it started. Shows the end of its "
        "output. Jobs listen on 127.0.0.1 like any program, and end with the session."
    )

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    async def target(self, arguments: JobArguments, context: Context) -> str:
        return f"{arguments.action} {arguments.id}"

    async def run(self, arguments: JobArguments, target: str, context: Context) -> Outcome:
        job = self._jobs.find(arguments.id)
        path = output_path(arguments.id)
        if job and arguments.action != "status":
            if arguments.action == "kill":
                job.task.cancel()
            with contextlib.suppress(TimeoutError):
                async with awake_timeout(arguments.timeout):
                    await asyncio.wait([job.task])
        state, exit_code = _state(job, context.capture)
        tail = await context.container.run(_JOB_TAIL.format(path=path), 30, context.capture)
        advice, notice = advise(not_found_in(tail.output) if exit_code else None)
        notes = (*advice, f"job {arguments.id} {state}; all its output is in {path}")
        return Outcome(tail.output, notes, exit_code=exit_code, notice=notice)


def _state(job: Job | None, capture: Capture) -> tuple[str, int | None]:
    if job and not job.task.done():
        return f"is running, for {time.monotonic() - job.started:.0f} s so far", None
    if job and job.task.cancelled():
        return "was killed", None
    if job is None or job.task.exception():
        return "ended when its container stopped", None
    done = job.task.result()
    reasons = what_stopped(done, capture, 0)
    if done.exit_code is not None:
        reasons.append(f"exit code {done.exit_code}")
    return f"has ended ({'; '.join(reasons)})", done.exit_code
