"""Time limits on another party's answer, which count only the time in which this process could have heard it.

A process that was suspended, or held up in a write, finds its timers overdue and the answer still unread.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

_TICK_SECONDS = 1.0
_LATE_SECONDS = 1.0  # a tick that is later than this was held up, and does not count


class Watchdog:
    """Calls `expire` after `seconds` in which the event loop ran, unless it is cancelled first."""

    def __init__(self, seconds: float, expire: Callable[[], object]) -> None:
        self.left = seconds
        self._expire = expire
        self._loop = asyncio.get_running_loop()
        self._wind()

    def cancel(self) -> None:
        """Stops it. `left` then holds the time that it did not use."""
        self._timer.cancel()
        self._count()

    def _wind(self) -> None:
        self._wound = self._loop.time()
        self._timer = self._loop.call_later(min(self.left, _TICK_SECONDS), self._tick)

    def _count(self) -> None:
        now = self._loop.time()
        if now < self._timer.when() + _LATE_SECONDS:
            self.left -= now - self._wound

    def _tick(self) -> None:
        self._count()
        if self.left > 0:
            self._wind()
        else:
            self._expire()


@contextlib.asynccontextmanager
async def awake_timeout(seconds: float) -> AsyncIterator[Watchdog]:
    """Limits a block as `asyncio.timeout` does, by a watchdog's count."""
    if seconds <= 0:  # or a block that hardly waits would end before the timer, each time
        raise TimeoutError
    async with asyncio.timeout(None) as timeout:
        watchdog = Watchdog(seconds, lambda: timeout.reschedule(0))
        try:
            yield watchdog
        finally:
            watchdog.cancel()
