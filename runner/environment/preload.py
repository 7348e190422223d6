"""Hands a new container the working tree's files as they are read, so that it writes while the host reads on."""

import asyncio
import contextlib
import queue

from agent_box.runner.environment.mirror import Mirror
from agent_box.runner.workspace.tree import Entry
from agent_box.sandbox.errors import GuestError, SandboxDied

_MOST_BYTES = 32 << 20  # that wait. Files past this are sent from the store, with the rest
_PAUSE_SECONDS = 0.05


class Preload:
    """The files that have been read, and not yet sent."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tuple[str, Entry, bytes]] = queue.SimpleQueue()
        # Each is written by one thread only.
        self._offered_bytes = 0
        self._sent_bytes = 0

    def offer(self, path: str, entry: Entry, content: bytes) -> None:
        """Takes a file from the thread that reads them."""
        if self._offered_bytes - self._sent_bytes < _MOST_BYTES:
            self._offered_bytes += len(content)
            self._waiting.put((path, entry, content))

    async def send(self, mirror: Mirror, all_read: asyncio.Event) -> None:
        """Sends files to an empty workspace until all are read. Filling it deals with the rest, and any failure."""
        with contextlib.suppress(GuestError, SandboxDied):
            while not all_read.is_set():
                batch = [self._waiting.get() for _ in range(self._waiting.qsize())]
                if batch:
                    await mirror.put_early(batch)
                    self._sent_bytes += sum(len(content) for _, _, content in batch)
                else:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(all_read.wait(), _PAUSE_SECONDS)
