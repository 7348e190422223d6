"""The tool that runs commands."""

import re
from typing import Self

from pydantic import Field, model_validator

from agent_box.runner.log.events import Details
from agent_box.runner.tools.definition import Arguments, Context, Outcome, Tool
from agent_box.runner.tools.diagnosis import advise, missing_program, undecodable, what_stopped
from agent_box.runner.tools.host_folder import HostFolder
from agent_box.runner.tools.jobs import Jobs, output_path
from agent_box.runner.tools.timeouts import Timeout, notes_on_unit

_SLEEPS = re.compile(r"(?<![\w-])sleep[ (]+[0-9.$]")
_MORE_TIME = "if it needs longer, give a larger `timeout`; for a server or a watcher, set `background`"


class BashArguments(Arguments):
    """The arguments of `bash`."""

    command: str = Field(min_length=1)
    timeout: Timeout = Field(120, description="Seconds, after which it is killed.")
    background: bool = Field(False, description="For a server or watcher: return at once, with a job number.")
    tty: bool = Field(False, description="With background: a terminal to type into, as for a debugger.")

    @model_validator(mode="after")
    def _only_a_job_has_a_terminal(self) -> Self:
        if self.tty and not self.background:
            raise ValueError("`tty` needs background=true; then type with the job tool")
        return self


class Bash(Tool[BashArguments]):
    """Runs a command, or starts it as a job."""

    name = "bash"
    effect = "command"
    arguments = BashArguments
    description = (
        "Run a command in a fresh bash shell in /workspace. Files last between calls; the working directory and "
        "variables don't, so chain with `cd dir && ...`. There is no terminal and stdin is closed. You get stdout and "
        "stderr together, and the exit code if it isn't 0. Long output is saved whole under /outputs, and you get its "
        "start and end."
    )

    def __init__(self, jobs: Jobs, repo: HostFolder | None = None) -> None:
        self._jobs = jobs
        self._repo = repo or HostFolder()

    async def target(self, arguments: BashArguments, context: Context) -> str:
        return arguments.command

    async def run(self, arguments: BashArguments, target: str, context: Context) -> Outcome:
        hints = self._repo.hints(target)
        if arguments.background:
            number = await self._jobs.start(target, context, tty=arguments.tty)
            return Outcome(f"Started job {number}. Its output goes to {output_path(number)}", tuple(hints))
        timeout = arguments.timeout
        waits = bool(self._jobs.running and _SLEEPS.search(target))
        done = await context.container.run(
            target, timeout, context.capture, env=context.secrets, on_output=context.on_output
        )
        advice, notice = advise(missing_program(done), context.may_install)
        limits_hit = tuple(what_stopped(done, context.capture, timeout))
        notes = [*limits_hit, *advice, *hints, *undecodable(done.output), *notes_on_unit(timeout)]
        if done.timed_out:
            notes.append(_MORE_TIME)
        if done.exit_code:
            notes.append(f"exit code {done.exit_code}")
        return Outcome(
            done.output,
            tuple(notes),
            is_error=done.exit_code != 0,
            exit_code=done.exit_code,
            details=Details(
                output_bytes=done.output.size, output_lines=done.output.lines, limits_hit=limits_hit, waited=waits
            ),
            notice=notice,
            printed=True,
            ran_alone=not done.had_company,
        )
