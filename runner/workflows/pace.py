"""One back-off for sessions that run side by side: when the provider asks one to wait, they all do."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncGenerator

from agent_box.runner.agent.steps import MAX_RETRY_AFTER
from agent_box.runner.model.types import Chunk, Model, ModelError, ModelInfo, Request

_MOST_SECONDS = 60
_SPREAD = 0.25  # of a pause, over which the sessions come back


class Pace:
    """The pause that all requests to one provider observe."""

    def __init__(self) -> None:
        self._until = 0.0
        self._pause = 0.0

    @property
    def seconds_left(self) -> float:
        """The time until requests may go on."""
        return max(self._until - time.monotonic(), 0)

    async def wait(self) -> None:
        """Waits until the pause is over."""
        while left := self.seconds_left:
            await asyncio.sleep(left + random.uniform(0, _SPREAD * self._pause))

    def slow_down(self, asked: float | None) -> None:
        """Starts a pause of the `asked` length, or a longer one than last time. Refusals during it count as one."""
        if not self.seconds_left:
            self._pause = min(max(2 * self._pause, 1), _MOST_SECONDS)
        wait = asked if asked and asked <= MAX_RETRY_AFTER else self._pause
        self._until = max(self._until, time.monotonic() + wait)

    def succeeded(self) -> None:
        """Shortens the next pause."""
        if not self.seconds_left:
            self._pause /= 2


class Paced:
    """A model whose requests keep to a shared pace."""

    def __init__(self, model: Model, pace: Pace) -> None:
        self._model = model
        self._pace = pace

    @property
    def info(self) -> ModelInfo:
        return self._model.info

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        await self._pace.wait()
        try:
            async with contextlib.aclosing(self._model.stream(request)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except ModelError as error:
            if error.rate_limited:
                self._pace.slow_down(error.retry_after)
            raise
        self._pace.succeeded()

    async def aclose(self) -> None:
        await self._model.aclose()
