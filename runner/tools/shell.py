"""The bash tool."""

from pydantic import Field

from agent_box.runner.tools.definition import Arguments, Context, Outcome, Tool
from agent_box.sandbox.answers import Finished
from agent_box.sandbox.container import Capture

MAX_TIMEOUT = 24 * 3600


class BashArguments(Arguments):
    command: str = Field(min_length=1)
    timeout: float = Field(120, gt=0, le=MAX_TIMEOUT, description="Seconds, after which it is killed.")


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

    async def target(self, arguments: BashArguments, context: Context) -> str:
        return arguments.command

    async def run(self, arguments: BashArguments, target: str, context: Context) -> Outcome:
        done = await context.container.run(
            target, arguments.timeout, context.capture, env=context.secrets, on_output=context.on_output
        )
        notes = what_stopped(done, context.capture, arguments.timeout)
        if done.exit_code:
            notes.append(f"exit code {done.exit_code}")
        return Outcome(done.output, tuple(notes), done.exit_code != 0, done.exit_code)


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
