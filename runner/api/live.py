"""Runs the model's calls under `--changes live`."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from agent_box.runner.agent.calls import PlannedCall, RunCall
from agent_box.runner.api.invocation import Invocation
from agent_box.runner.environment.environment import Environment
from agent_box.runner.log import events as ev
from agent_box.runner.sync import intake
from agent_box.runner.sync.live import LiveSync
from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace.source import Source

if TYPE_CHECKING:
    from agent_box.runner.enforcement.gate import Gate


@contextlib.contextmanager
def live_calls(
    invocation: Invocation, source: Source, environment: Environment, gate: "Gate", news: list[str]
) -> Iterator[RunCall]:
    """Yields a way to run calls that takes the user's edits in before each, and lands its changes after it.

    What the model should hear of either is added to `news`.
    """
    log = invocation.log
    sync = LiveSync(log, source, invocation.home)
    in_order = asyncio.Lock()  # so that no call overtakes one that is waiting for the edits

    async def take_in_edits() -> None:
        await environment.recover()
        await gate.checkpoint()  # or an edit could replace what a job has written since the last call
        try:
            changes, told = await intake.take_in_edits(log, source, invocation.approvals.policy)
        except UsageError as error:
            return log.notify_once(f"Your edits do not reach the sandbox. {error}")
        news.extend(told)
        return await environment.catch_up(changes, keep_changes=True)

    async def run_call(planned: PlannedCall) -> ev.CallFinished:
        async with in_order:
            if sync.user_has_edited():
                async with gate.paused():
                    await take_in_edits()
        result = await gate.call(planned)
        if not planned.agent and (told := sync.land(invocation.approvals.policy.forbids, planned.request.id)):
            news.append(told)
        return result

    with contextlib.closing(sync), log.subscribed(sync):
        yield run_call
