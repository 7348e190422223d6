"""Keeps a frozen container from holding up a turn that was told to stop, or from taking its work with it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from agent_box.runner.agent.budget import OutOfTime
from agent_box.runner.environment.environment import Environment
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.aio import in_background
from agent_box.sandbox.errors import SandboxError

_LOOK_SECONDS = 0.5


@contextlib.asynccontextmanager
async def interruptible(environment: Environment, log: SessionLog) -> AsyncIterator[None]:
    """Replaces a container that does not answer once the block is cut short, so that its files can be checkpointed.

    Until then a silent container is waited for, since it may only be busy, or paused for a moment.
    """
    try:
        async with in_background(_probe_once_cancelled(environment, asyncio.current_task())):
            yield
    except (asyncio.CancelledError, OutOfTime):
        if environment.filled:
            await environment.container.probe()
            command = log.position.command
            if not (command and command.who == "check"):  # whose changes must not pass for the agent's
                with contextlib.suppress(SandboxError):
                    await environment.recover()
        raise


async def _probe_once_cancelled(environment: Environment, task: asyncio.Task[object] | None) -> None:
    """Probes the container while `task` puts a cancellation off, as it does during a checkpoint."""
    while task:
        await asyncio.sleep(_LOOK_SECONDS)
        if task.cancelling() and environment.filled:
            await environment.container.probe()
