"""Lets `shell` and `cp` into a session's sandbox, during a turn or between two."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from agent_box.runner.api.runtime import Runtime
from agent_box.runner.api.visits import Admitted
from agent_box.runner.log import events as ev

_LOOK_SECONDS = 0.05


class Visitors:
    """Admits visitors. A turn looks after the container and the checkpoints; between turns, this does."""

    def __init__(
        self,
        runtime: Callable[[], Runtime],
        is_busy: Callable[[], bool],
        exclusive: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        """The parts are the session's: its current runtime, whether it is at work, and the way to claim it."""
        self._runtime = runtime
        self._is_busy = is_busy
        self._exclusive = exclusive
        self._working = asyncio.Lock()

    async def make_way(self) -> None:
        """Waits until no visitor's start or checkpoint holds the session."""
        async with self._working:
            pass

    @contextlib.asynccontextmanager
    async def admit(self, visited: ev.Visited) -> AsyncIterator[Admitted]:
        """Implements `Admit`."""
        runtime = await self._running(with_services=visited.how == "shell")
        environment = runtime.environment
        calls = runtime.invocation.calls
        runtime.invocation.log.emit(visited)
        admitted = Admitted(environment.container, environment.secrets, runtime.invocation.ports)
        if visited.how == "cp":
            yield admitted
            return
        environment.start_commands.hand_over()
        calls.open_shells += 1
        try:
            yield admitted
        finally:
            calls.open_shells -= 1
            calls.shell_has_closed = True
        async with self._working:
            if not self._is_busy():
                with self._exclusive():
                    await self._runtime().checkpoint_if_running()

    async def _running(self, *, with_services: bool) -> Runtime:
        """Returns the runtime, once its container is ready."""
        while True:
            async with self._working:
                runtime = self._runtime()
                environment = runtime.environment
                if not self._is_busy():
                    with self._exclusive():
                        await runtime.prepare_for_visit(with_services=with_services)
                    return runtime
                if environment.filled and not environment.container.death:
                    return runtime
            await asyncio.sleep(_LOOK_SECONDS)
