"""Holds a session to one thing at a time, and to nothing once it is closed."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.errors import UsageError


class BusyGuard:
    """Knows which task has the session, and refuses the others with `UsageError`."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._task: asyncio.Task[Any] | None = None
        self.closed = False

    def is_busy(self) -> bool:
        """Whether a turn, an undo or a switch is under way."""
        return self._task is not None

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Gives the session to the current task while the block runs."""
        self.require_idle()
        self._task = asyncio.current_task()
        try:
            yield
        finally:
            self._task = None

    async def interrupt(self) -> None:
        """Cancels whatever is under way, and waits for its end."""
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])

    def require_open(self) -> None:
        """Raises unless the session can be changed."""
        if self.closed or not self._log.writable:
            raise UsageError(f"Session {self._log.session} is closed, or open only for reading; resume it to go on.")

    def require_idle(self) -> None:
        """Raises unless the session can be changed now."""
        self.require_open()
        if self._task:
            raise UsageError(
                f"Session {self._log.session} is in the middle of a turn, an undo or a switch; "
                "wait for it, or cancel it."
            )
