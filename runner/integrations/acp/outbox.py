"""One session's updates on their way to the editor."""

import asyncio
import contextlib
from typing import Literal

from acp import schema
from acp.interfaces import Client

from agent_box.runner.integrations.acp.markdown import quoted
from agent_box.runner.util.safe_text import stripped

Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.AvailableCommandsUpdate
    | schema.CurrentModeUpdate
    | schema.ConfigOptionUpdate
    | schema.SessionInfoUpdate
    | schema.UsageUpdate
)


class Outbox:
    """Sends updates in order. Events come from code that can't await, so they pass through a queue."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._queue: asyncio.Queue[Update] = asyncio.Queue()
        self._sender: asyncio.Task[None] | None = None
        self._last: Literal["words", "block"] | None = None  # what the agent's message ends with
        self._held: list[str] | None = []  # notices for the next prompt; None during one

    def start(self, session: str) -> None:
        """Begins to send, now that the session has an id."""
        self._sender = asyncio.create_task(self._send(session))

    async def flush(self) -> None:
        """Returns once all updates so far are sent."""
        await self._queue.join()

    async def aclose(self) -> None:
        """Sends what is left, and stops."""
        if self._sender:
            self.release_notices()
            await self.flush()
            self._sender.cancel()

    def put(self, update: Update) -> None:
        """Queues an update."""
        if isinstance(update, schema.ToolCallStart | schema.UserMessageChunk):
            self._last = None
        self._queue.put_nowait(update)

    def words(self, text: str) -> None:
        """Adds a piece of the model's reply."""
        self._message(("\n\n" if self._last == "block" else "") + stripped(text))
        self._last = "words"

    def end_words(self) -> None:
        """Has whatever follows begin a paragraph."""
        if self._last:
            self._last = "block"

    def thought(self, text: str) -> None:
        """Adds a piece of the model's reasoning."""
        self.put(schema.AgentThoughtChunk(content=schema.TextContentBlock(text=stripped(text))))

    def block(self, markdown: str) -> None:
        """Adds Markdown of our own, as a paragraph."""
        self._message(("\n\n" if self._last else "") + markdown)
        self._last = "block"

    def notice(self, text: str) -> None:
        """Tells the user something, in the conversation."""
        if self._held is None:
            self.block(quoted(text))
        else:
            self._held.append(text)

    def hold_notices(self) -> None:
        """Keeps notices back, since an editor need not show what comes outside a prompt."""
        self._held = self._held or []
        self._last = None

    def release_notices(self) -> None:
        """Sends the notices that were kept back, and further ones at once."""
        held, self._held = self._held, None
        for text in held or ():
            self.notice(text)

    def _message(self, markdown: str) -> None:
        self.put(schema.AgentMessageChunk(content=schema.TextContentBlock(text=markdown)))

    async def _send(self, session: str) -> None:
        while True:
            update = await self._queue.get()
            with contextlib.suppress(ConnectionError):  # the editor has gone, and the log has it all
                await self._client.session_update(session, update)
            self._queue.task_done()
