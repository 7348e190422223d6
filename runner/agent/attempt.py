"""One model request: stream it, assemble it, and log it if it fails."""

import asyncio
import contextlib
from dataclasses import replace
from typing import Any

from agent_box.runner.log import events as ev
from agent_box.runner.log.subagent_log import AgentLog, SubagentLog
from agent_box.runner.model.assemble import Assembler, Reply
from agent_box.runner.model.types import Chunk, Finish, Model, ModelError, ReasoningChunk, Request, Usage


class Attempt:
    """One step: a request, and the reply as it arrives."""

    def __init__(self, log: AgentLog, model: Model, purpose: ev.Purpose, window: int) -> None:
        self._log = log
        self._model = model
        self.purpose = purpose
        self._window = window
        is_subagent = isinstance(log, SubagentLog)
        self.step = log.position.step if is_subagent else log.position.step + 1
        self.number = log.history.steps + 1 if is_subagent else self.step  # unique in its history, for spare ids
        self.chunks: list[Any] = []
        self._assembler = Assembler(model.info, self.number)

    async def run(self, request: Request) -> Reply:
        """Streams the request, and returns the whole reply. After a `ModelError`, the caller logs `failed`."""
        info = self._model.info
        self._log.emit(ev.StepStarted(self.step, self.purpose, f"{info.provider}/{info.name}", self._window))
        try:
            async with contextlib.aclosing(self._model.stream(request)) as stream:
                async for chunk in stream:
                    self._assembler.add(chunk)
                    self._keep(chunk)
                    if self.purpose == "reply":
                        self._log.show(ev.Streaming(self.step, chunk))
        except asyncio.CancelledError:
            self._log.emit(self.failed("The request was interrupted.", "interrupted"))
            raise
        return self._assembler.reply()

    @property
    def usage(self) -> Usage:
        """The tokens counted so far, priced if the price is known."""
        usage = self._assembler.usage
        price = self._model.info.price
        return replace(usage, cost_usd=price(usage)) if price and usage.cost_usd is None else usage

    def failed(self, error: str | ModelError, kind: ev.Failure, retry_in: float | None = None) -> ev.StepFailed:
        """Returns the event that says why nothing of this step enters the history."""
        # A summary may be another model's, whose lessons would mislead.
        lessons = error.lessons if isinstance(error, ModelError) and self.purpose == "reply" else ()
        return ev.StepFailed(self.step, str(error), kind, self.usage, self.chunks, retry_in, lessons=lessons)

    def _keep(self, chunk: Chunk) -> None:
        if isinstance(chunk, ReasoningChunk) and chunk.claims_text:
            self.chunks = [["reasoning", *row[1:]] if row[0] == "text" else row for row in self.chunks]
        self.chunks.append(_row(chunk))


def _row(chunk: Chunk) -> list[Any]:
    """Writes a chunk as a short list, since a reply has one for every few characters. `native` is in the message."""
    if isinstance(chunk, Finish):
        return [chunk.kind, chunk.reason, chunk.detail]
    if isinstance(chunk, ReasoningChunk):
        return [chunk.kind, chunk.text]
    return [chunk.kind, *(value for name, value in vars(chunk).items() if name != "kind")]
