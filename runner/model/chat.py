"""The Chat Completions dialect: `chat_request` writes it and `chat_stream` reads it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from agent_box.runner.model.chat_request import RequestWriter
from agent_box.runner.model.chat_stream import StreamReader, is_done
from agent_box.runner.model.http import Endpoint
from agent_box.runner.model.target import Target
from agent_box.runner.model.types import Chunk, ModelInfo, Request


class ChatModel:
    def __init__(self, target: Target) -> None:
        headers = {"Authorization": f"Bearer {target.key}"} if target.key else {}
        self._target = target
        self._writer = RequestWriter(target)
        self._endpoint = Endpoint(target.base_url, "/chat/completions", headers, target.peer)

    @property
    def info(self) -> ModelInfo:
        return self._target.info

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        reader = StreamReader(self._target.peer, self._target.provider.chat.echo)
        async with aclosing(self._endpoint.events(self._writer.body(request), is_done)) as events:
            async for event in events:
                for chunk in reader.read(event):
                    yield chunk
        for chunk in reader.end():
            yield chunk

    async def aclose(self) -> None:
        await self._endpoint.aclose()
