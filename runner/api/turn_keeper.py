"""Logs work as a turn, and gives each way in which it can end a status."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from agent_box.runner.agent.budget import OutOfTime
from agent_box.runner.api.runtime import Runtime
from agent_box.runner.log import events as ev
from agent_box.runner.log.repair import answer_open_calls
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.errors import Conflict, explain_os_error
from agent_box.sandbox.errors import SandboxError

Work = Callable[[Runtime], Awaitable[ev.TurnFinished]]

_INTERRUPTED = ev.TurnFinished("interrupted", "The run was interrupted.")


class TurnKeeper:
    """Logs the start and the end of a session's turns, and remembers how the last one ended."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self.end = ev.COMPLETED

    async def run(self, runtime: Runtime, started: ev.TurnStarted, work: Work) -> None:
        """Logs `work` as a turn, however it ends. A cancellation is logged as `interrupted`, and passed on."""
        runtime.invocation.data = None
        try:
            self._log.emit(started)
            end = await work(runtime)
        except Conflict as error:
            end = ev.TurnFinished("conflict", str(error))
        except SandboxError as error:
            end = ev.TurnFinished("sandbox_error", str(error))
        except OSError as error:
            advice = f"Then resume session {self._log.session}."
            end = ev.TurnFinished("sandbox_error", f"{explain_os_error(error)} {advice}")
            await runtime.close_container()  # what it reported last may not have been stored
        except OutOfTime as error:
            await runtime.salvage()
            end = ev.TurnFinished("limit", str(error))
        except asyncio.CancelledError:
            await runtime.salvage()
            self._finish(runtime, _INTERRUPTED)
            raise
        self._finish(runtime, end)

    @contextlib.contextmanager
    def leading_up(self) -> Iterator[None]:
        """Counts a cancellation of the block, which comes before a turn is logged, as that turn's end."""
        try:
            yield
        except asyncio.CancelledError:
            self.end = _INTERRUPTED
            raise

    def _finish(self, runtime: Runtime, end: ev.TurnFinished) -> None:
        self.end = end = replace(end, data=runtime.invocation.data)
        with contextlib.suppress(OSError):  # the disk is full; the log reads as a killed runner's, which resume repairs
            if runtime.environment.filled or not self._log.history.running:  # or a resume can find out what it did
                answer_open_calls(self._log)
            self._log.emit(end)
