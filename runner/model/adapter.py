"""A model behind HTTP. A dialect is a path, a writer of requests and a reader of streams."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Protocol

from agent_box.runner.model.failures import Rejection
from agent_box.runner.model.http import Endpoint
from agent_box.runner.model.target import Target
from agent_box.runner.model.types import Chunk, ModelError, ModelInfo, Request, Setting
from agent_box.runner.model.writer import Writer


class Reader(Protocol):
    """Reads one stream."""

    done: bool  # its last event has come

    def read(self, data: str) -> Iterator[Chunk]:
        """Yields the chunks in one event's data."""

    def end(self) -> Iterator[Chunk]:
        """Yields the last chunks, ending with a `Finish`. Raises `ModelError` if the reply is incomplete."""


class HttpModel:
    """A `Model` that sends one dialect's requests to an HTTP endpoint."""

    def __init__(self, target: Target, path: str, writer: Writer, new_reader: Callable[[], Reader]) -> None:
        self._info = target.info
        self._writer = writer
        self._new_reader = new_reader
        self._endpoint = Endpoint(
            target.base_url, path, headers=target.headers, peer=target.peer, stall_seconds=target.stall_seconds
        )

    @property
    def info(self) -> ModelInfo:
        if (cap := self._writer.cap) != self._info.max_output_tokens:
            settings = {**self._info.settings, "max_output_tokens": Setting(cap, "default")}
            self._info = replace(self._info, max_output_tokens=cap, settings=settings)
        return self._info

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Makes one attempt.

        A rejection that the writer can repair is raised as transient, so that it is tried again.
        """
        reader = self._new_reader()
        body = self._writer.body(request)
        try:
            async with aclosing(self._endpoint.events(body, lambda: reader.done)) as events:
                async for event in events:
                    for chunk in reader.read(event):
                        yield chunk
            for chunk in reader.end():
                yield chunk
        except Rejection as error:
            for change in self._writer.repairs(error.words, request):
                if self._writer.body(request) != body:
                    raise ModelError(
                        f"{str(error).removesuffix('.')}; the next request {change}.", "transient"
                    ) from None
            raise
        except ModelError as error:
            if error.window:
                self._writer.fit(error.window)
            raise

    async def aclose(self) -> None:
        await self._endpoint.aclose()
