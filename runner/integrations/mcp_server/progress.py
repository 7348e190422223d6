"""Tells the client what a slow call is doing."""

import asyncio
import contextlib
import itertools

from mcp.server.session import ServerSession

from agent_box.runner.log import events as ev
from agent_box.runner.util.safe_text import on_one_line, stripped
from agent_box.runner.util.text import shorten

_GAP_SECONDS = 0.2  # between two notifications, at least
_SILENCE_SECONDS = 10  # and at most, since clients give up on a call that shows no life
_WIDTH = 200


class Progress:
    """A subscriber that knows the latest line of a command's output, or of the sandbox's start."""

    def __init__(self) -> None:
        self._line = ""
        self._changed = asyncio.Event()

    def __call__(self, event: ev.Event | ev.Live) -> None:
        match event:
            case ev.Running(tail=text) | ev.Preparing(line=text):
                self._line = text
                self._changed.set()
            case ev.SandboxStarted() | ev.StepStarted() | ev.CallFinished():
                self._line = ""
                self._changed.clear()

    async def report(self, request: ServerSession) -> None:
        """Sends notifications for a request until it is cancelled."""
        for count in itertools.count(1):
            await asyncio.sleep(_GAP_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SILENCE_SECONDS):
                    await self._changed.wait()
            self._changed.clear()
            last = stripped(self._line).rstrip().splitlines()[-1:] or ["Working"]
            await request.report_progress(count, message=shorten(on_one_line(last[0]), _WIDTH))
