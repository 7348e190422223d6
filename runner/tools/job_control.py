"""The tool that looks at a job, types into it, waits for it, or kills it."""

import asyncio
import contextlib
import re
import time
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from agent_box.policies.decision import Effect
from agent_box.runner.log.events import Details
from agent_box.runner.tools.definition import Arguments, Context, Outcome, Tool
from agent_box.runner.tools.diagnosis import advise, not_found_in, what_stopped
from agent_box.runner.tools.files import Word
from agent_box.runner.tools.jobs import Job, Jobs, output_path
from agent_box.runner.tools.timeouts import Timeout, notes_on_unit
from agent_box.runner.util.aio import in_background
from agent_box.sandbox.answers import Output
from agent_box.sandbox.container import Capture, Container
from agent_box.sandbox.errors import GuestError
from agent_box.sandbox.watchdog import awake_timeout

_ANSWER_SECONDS = 2  # for which input waits for any output, unless told what to wait for
_QUIET_SECONDS = 0.2  # without output, after which that counts as whole


class JobArguments(Arguments):
    """The arguments of `job`."""

    id: int
    action: Literal["status", "wait", "write", "kill"] = "status"
    input: str = Field("", max_length=100_000, description="For write: keys to type. \\n is Enter, \\u0003 Ctrl-C.")
    until: Word = Field("", max_length=2000, description="Wait until new output matches this regular expression.")
    port: int = Field(0, ge=0, le=65535, description="Wait until this port listens.")
    timeout: Timeout = Field(120, description="The most seconds to wait.")

    @field_validator("until")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"it is no regular expression ({error})") from None
        return pattern

    @model_validator(mode="after")
    def _input_goes_with_write(self) -> Self:
        if bool(self.input) != (self.action == "write"):
            raise ValueError("`input` and the action write go together")
        return self


class JobControl(Tool[JobArguments]):
    """Checks on a job, types into it, waits for it, or kills it."""

    name = "job"
    effect = "read"
    arguments = JobArguments
    needs = ("bash",)
    description = (
        "Check on a background job, wait for it, type into one that has a tty, or kill it with all that it started. "
        "Shows the output that is new since your last look. Jobs listen on 127.0.0.1, and end with the session."
    )

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    def effect_of(self, arguments: JobArguments) -> Effect:
        return "input" if arguments.input else self.effect

    def label(self, arguments: JobArguments, target: str) -> str:
        return f"write {arguments.id} {arguments.input}" if arguments.input else ""

    async def target(self, arguments: JobArguments, context: Context) -> str:
        return arguments.input or f"{arguments.action} {arguments.id}"

    async def run(self, arguments: JobArguments, target: str, context: Context) -> Outcome:
        number = arguments.id
        job = self._jobs.find(number)
        notes = notes_on_unit(arguments.timeout)
        if arguments.input:
            notes += _type(job, arguments)
        timed_out = False
        try:
            timed_out = job is not None and not await self._wait(job, arguments, context.container)
        except GuestError as error:
            notes.append(f"the wait failed, so what you waited for may not have happened: {error}")
        if timed_out:
            notes.append(f"what you waited for did not happen in {arguments.timeout:g} s")
        state, exit_code = self._state(number, job, context.capture)
        output = await self._take_output(number, context)
        advice, notice = advise(not_found_in(output) if exit_code else None, context.may_install)
        path = output_path(number)
        return Outcome(
            output if output.size else "(no new output)",
            (*advice, *notes, f"job {number} {state}; all its output is in {path}"),
            exit_code=exit_code,
            details=Details(waited=timed_out),
            notice=notice,
            printed=True,
            saved_in=path,
        )

    async def _wait(self, job: Job, arguments: JobArguments, container: Container) -> bool:
        """Waits for what the call asks, or until the job ends. Returns False if the time ran out first.

        Raises `GuestError` if the guest could not go on watching.
        """
        path = output_path(arguments.id)
        offset = self._jobs.seen_bytes[arguments.id]
        if arguments.action == "kill":
            job.task.cancel()
        signs = [container.await_text(path, offset, arguments.until)] if arguments.until else []
        signs += [container.await_port([arguments.port])] if arguments.port else []
        if arguments.input and not signs:
            signs = [_answered(container, path, offset)]
        if arguments.action == "status" and not signs:
            return True
        async with contextlib.AsyncExitStack() as stack:
            waits: list[asyncio.Future[Any]] = [await stack.enter_async_context(in_background(each)) for each in signs]
            try:
                async with awake_timeout(arguments.timeout):
                    await asyncio.wait([job.task, *waits], return_when=asyncio.FIRST_COMPLETED)
            except TimeoutError:
                return False
            for each in waits:
                if each.done() and not job.task.done():
                    each.result()
        return True

    async def _take_output(self, number: int, context: Context) -> Output:
        try:
            output = await context.container.read_since(
                output_path(number), self._jobs.seen_bytes[number], context.capture.keep
            )
        except GuestError:  # the file went with the volumes, or a command removed it
            return Output(b"", b"", 0, 0, saved=False, stopped="")
        self._jobs.seen_bytes[number] += output.size
        return output._replace(head=output.head.replace(b"\r\n", b"\n"), tail=output.tail.replace(b"\r\n", b"\n"))

    def _state(self, number: int, job: Job | None, capture: Capture) -> tuple[str, int | None]:
        if job and not job.task.done():
            return f"is running, for {time.monotonic() - job.started:.0f} s so far", None
        if job and not (job.task.cancelled() or job.task.exception()):
            done = job.task.result()
            codes = [] if done.exit_code is None else [f"exit code {done.exit_code}"]
            return f"has ended ({'; '.join([*what_stopped(done, capture, 0), *codes])})", done.exit_code
        ending = self._jobs.ending(number)
        if ending and ending.exit_code is not None:
            return f"has ended (exit code {ending.exit_code})", ending.exit_code
        return "was killed" if ending or (job and job.task.cancelled()) else "ended when its container stopped", None


def _type(job: Job | None, arguments: JobArguments) -> list[str]:
    """Sends the input, and returns notes on it."""
    if not job or job.task.done():
        return ["nothing was typed, since the job is not running"]
    if not job.keyboard:
        raise GuestError(f"Job {arguments.id} has no input; start it again with background=true and tty=true.")
    job.keyboard.put_nowait(arguments.input.encode(errors="replace"))
    return ["the input has no line end, for which most programs wait"] if arguments.input.isprintable() else []


async def _answered(container: Container, path: str, offset: int) -> None:
    """Returns once a job has printed something and then paused, or has stayed silent."""
    size = 0
    for _ in range(round(_ANSWER_SECONDS / _QUIET_SECONDS)):
        await asyncio.sleep(_QUIET_SECONDS)
        before = size
        size = (await container.read_since(path, offset, 1)).size
        if size and size == before:
            return
