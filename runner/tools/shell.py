"""The tools that run commands."""

import asyncio
import re
import time
from typing import Literal

from pydantic import Field

from agent_box.runner.tools.definition import Arguments, Context, Outcome, Tool
from agent_box.runner.tools.jobs import Job, Jobs, output_path
from agent_box.sandbox.answers import Finished, Output
from agent_box.sandbox.container import Capture

MAX_TIMEOUT = 24 * 3600
_JOB_TAIL = "tail -n 20 {path} 2>/dev/null | tail -c 4000"
_NOT_FOUND = re.compile(
    rb"(?:^|: )([\w.+-]{1,60}): (?:command )?not found$|^/usr/bin/env: \W*([\w.+-]{1,60})\W*: No such", re.M
)


class BashArguments(Arguments):
    command: str = Field(min_length=1)
    timeout: float = Field(120, gt=0, le=MAX_TIMEOUT, description="Seconds, after which it is killed.")
    background: bool = Field(False, description="For a server or watcher: return at once, with a job number.")


class Bash(Tool[BashArguments]):
    name = "bash"
    effect = "command"
    arguments = BashArguments
    description = (
        "Run a command in a fresh bash shell in /workspace. Files last between calls; the working directory and "
        "variables don't, so chain with `cd dir && ...`. There is no terminal and stdin is closed. You get stdout and "
        "stderr together, and the exit code if it isn't 0. Long output is saved whole under /outputs and you get its "
        "start and end, so there is no need to pipe through head or tail."
    )

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    async def target(self, arguments: BashArguments, context: Context) -> str:
        return arguments.command

    async def run(self, arguments: BashArguments, target: str, context: Context) -> Outcome:
        if arguments.background:
            number = await self._jobs.start(target, context)
            return Outcome(f"Started job {number}. Its output goes to {output_path(number)}")
        container, timeout = context.container, arguments.timeout
        done = await container.run(target, timeout, context.capture, env=context.secrets, on_output=context.on_output)
        advice, notice = _advise(missing_program(done))
        notes = [*what_stopped(done, context.capture, timeout), *advice]
        if done.exit_code:
            notes.append(f"exit code {done.exit_code}")
        return Outcome(done.output, tuple(notes), done.exit_code != 0, done.exit_code, notice=notice)


class JobArguments(Arguments):
    id: int
    action: Literal["status", "wait", "kill"] = "status"
    timeout: float = Field(120, gt=0, le=MAX_TIMEOUT, description="The most seconds to wait.")


class JobControl(Tool[JobArguments]):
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
        job, path = self._jobs.find(arguments.id), output_path(arguments.id)
        if job and arguments.action != "status":
            if arguments.action == "kill":
                job.task.cancel()
            await asyncio.wait([job.task], timeout=arguments.timeout)
        state, exit_code = _state(job, context.capture)
        tail = await context.container.run(_JOB_TAIL.format(path=path), 30, context.capture)
        advice, notice = _advise(_not_found(tail.output) if exit_code else None)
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
    reasons = [*what_stopped(done, capture, 0), *([] if done.exit_code is None else [f"exit code {done.exit_code}"])]
    return f"has ended ({'; '.join(reasons)})", done.exit_code


def missing_program(done: Finished) -> str | None:
    return _not_found(done.output) if done.exit_code else None


def _not_found(output: Output) -> str | None:
    found = _NOT_FOUND.search((output.tail or output.head)[-2000:])
    return (found[1] or found[2]).decode() if found else None


def _advise(missing: str | None) -> tuple[list[str], str | None]:
    """What the model is told of a missing program, and what the user is."""
    if not missing:
        return [], None
    note = (
        f"{missing} is not installed. If you can't install it without root, "
        "tell the user to add its package to sandbox.packages in .agent-box/policy.yaml"
    )
    return [note], f"The sandbox has no {missing}; sandbox.packages, setup or image in the policy can supply it."


def what_stopped(done: Finished, capture: Capture, timeout: float) -> list[str]:
    """Each limit that a command ran into, in plain words."""
    notes = []
    if done.timed_out:
        notes.append(f"timed out after {timeout:g} s: the command and all that it started were killed")
    if done.output.stopped == "cap":
        notes.append(f"stopped: the output passed the cap of {capture.cap:,} bytes, and only that much was kept")
    elif done.output.stopped:
        notes.append(f"stopped: the output could not be saved ({done.output.stopped})")
    if done.out_of_memory:
        notes.append("a process was killed because the sandbox ran out of memory (the cap is sandbox.memory)")
    if done.out_of_processes:
        notes.append("a process or thread could not start because the sandbox was at its cap (sandbox.pids)")
    if done.killed_strays:
        notes.append("the processes that earlier commands left running were killed, to get under the cap on processes")
    return notes
