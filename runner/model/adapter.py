"""A model behind HTTP. A dialect is a path, a writer of requests and a reader of streams."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Protocol

from agent_box.runner.model.failures import Rejection
from agent_box.runner.model.http import Endpoint
from agent_box.runner.model.key_command import KeyCommand
from agent_box.runner.model.target import Target
from agent_box.runner.model.types import Chunk, Finish, ModelError, ModelInfo, Request, Setting, Usage
from agent_box.runner.model.writer import Writer
from agent_box.runner.util.errors import UsageError


class Reader(Protocol):
    """Reads one stream."""

    done: bool  # its last event has come

    def read(self, data: str) -> Iterator[Chunk]:
        """Yields the chunks in one event's data."""

    def end(self) -> Iterator[Chunk]:
        """Yields the last chunks, ending with a `Finish`. Raises `ModelError` if the reply is incomplete."""


class HttpModel:
    """A `Model` that sends one dialect's requests to an HTTP endpoint. Several may be under way at once."""

    def __init__(self, target: Target, path: str, writer: Writer, new_reader: Callable[[], Reader]) -> None:
        self._target = target
        self._info = target.info
        self._path = path
        self._writer = writer
        self._new_reader = new_reader
        self._command = target.provider.key_command
        self._key_is_new = False  # whether it was fetched after a refusal, and has not worked yet
        self._renewing = asyncio.Lock()
        self._former: list[Endpoint] = []  # with an earlier key; other requests may still be using them
        self._use(target.access.key)

    @property
    def info(self) -> ModelInfo:
        if (cap := self._writer.cap) != self._info.max_output_tokens:
            settings = {**self._info.settings, "max_output_tokens": Setting(cap, "default")}
            self._info = replace(self._info, max_output_tokens=cap, settings=settings)
        return self._info

    def fetch_key(self) -> None:
        """Runs the provider's `key_command` now, if it has one, and not at the first request. Raises `UsageError`."""
        if self._command:
            self._use(self._command.key())

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Makes one attempt.

        A failure that another request or a new key may mend is raised as `repaired`, so that it is tried again.
        """
        if self._command and not self._key:
            await self._renew_key(self._command)
        reader = self._new_reader()
        body = self._writer.body(request)
        key = self._key
        spent = 0
        try:
            async with aclosing(self._endpoint.events(body, lambda: reader.done)) as events:
                async for event in events:
                    for chunk in reader.read(event):
                        spent = chunk.output_tokens if isinstance(chunk, Usage) else spent
                        yield chunk
            self._key_is_new = False
            for chunk in reader.end():
                if isinstance(chunk, Finish) and chunk.reason == "length":
                    self._writer.raise_cap(spent)
                yield chunk
        except ModelError as error:
            raise await self._after(error, request, body, key) from None

    async def aclose(self) -> None:
        while self._former:
            await self._former.pop().aclose()
        await self._endpoint.aclose()

    async def _after(self, error: ModelError, request: Request, body: bytes, key: str) -> ModelError:
        """Mends what can be mended, and returns the error to raise."""
        writer = self._writer
        if isinstance(error, Rejection):
            if writer.body(request) != body:
                return self._repaired(error.cause, "has the repair that another one has just needed")
            for change in writer.repairs(error.words, request):
                if writer.body(request) != body:
                    return self._repaired(error.cause, change)
        elif error.bad_key and self._command:
            if await self._has_replaced(key, self._command):
                return self._repaired(f"{self._target.access.peer.address} refused the key", "has a new one")
        elif error.window:
            writer.fit(error.window)
            error.repaired = writer.body(request) != body
        return error

    def _repaired(self, cause: str, change: str) -> ModelError:
        error = ModelError(f"{cause}; the next request {change}.", "transient")
        error.repaired = True
        error.lessons = self._writer.lessons
        return error

    async def _has_replaced(self, refused: str, command: KeyCommand) -> bool:
        """Fetches another key, unless another request has, or this one was new. Says whether there is one."""
        async with self._renewing:
            if refused != self._key:
                return True
            self._key_is_new = not self._key_is_new  # after giving up, a later turn may try again
            if self._key_is_new:
                await self._renew_key(command)
            return self._key_is_new

    async def _renew_key(self, command: KeyCommand) -> None:
        try:
            key = await command.key_in_thread(refused=self._key or None)
        except UsageError as error:
            self._key_is_new = False
            raise ModelError(str(error)) from None
        self._former.append(self._endpoint)
        self._use(key)

    def _use(self, key: str) -> None:
        access = self._target.access
        self._key = key
        self._endpoint = Endpoint(
            access.url(key), self._path, access.headers(key), access.peer, self._target.stall_seconds
        )
