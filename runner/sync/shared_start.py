"""One reading of the working tree for several new sessions, so that they start from the same files."""

import asyncio
from collections.abc import Sequence

from agent_box.policies.layers import Layer
from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.sync import intake
from agent_box.runner.workspace.source import OnRead, Source


class SharedStart:
    """The first session to ask reads the working tree, and the others get what it found. All are of one repo."""

    def __init__(self) -> None:
        self._found: intake.Found | None = None
        self._layers: Sequence[Layer] = ()  # of the policy under which it was read
        self._looking = asyncio.Lock()

    async def open_workspace(
        self, log: SessionLog, source: Source, loaded: LoadedPolicy, bases: Sequence[str], on_read: OnRead
    ) -> None:
        """Logs the files that a session starts with."""
        async with self._looking:
            if self._found is None or self._layers != loaded.layers:  # another policy may hide more
                found = await intake.look(log, source, loaded, bases, on_read)
                log.store.flush()  # the others read the store through connections of their own
                self._found = found
                self._layers = loaded.layers
            intake.take_in(log, self._found, loaded.policy)
