import asyncio
import json
from contextlib import aclosing

from agent_box.runner.model.assemble import Assembler
from agent_box.runner.model.registry import ModelSettings, open_model
from agent_box.runner.model.sse import Splitter
from agent_box.runner.model.types import AssistantMessage, ModelInfo, Request, ToolCall, ToolResult, UserMessage
from tests.support.model_server import ModelServer

KEY = "secret-key-0123456789"
HELLO = Request("Be brief.", (), (UserMessage("Hello"),))
TASK = UserMessage("Go")


def model_at(url, model="openai-compatible/m", **settings):
    return open_model(ModelSettings(model, url, **settings), {"LLM_API_KEY": KEY})


async def reply_of(model, request=HELLO, step=1):
    assembler = Assembler(model.info, step)
    async for chunk in model.stream(request):
        assembler.add(chunk)
    return assembler.reply()


def read_split(new_reader, provider, events):
    """The reply that the events make, which must be the same wherever their bytes are split."""
    data = "".join(f"event: {e['type']}\r\ndata: {json.dumps(e, ensure_ascii=False)}\r\n\r\n" for e in events).encode()

    def read(*pieces):
        splitter, reader, assembler = Splitter(), new_reader(), Assembler(ModelInfo(provider, "m"), 1)
        texts = [text for piece in pieces for text in splitter.feed(piece)]
        for chunk in [*(chunk for text in texts for chunk in reader.read(text)), *reader.end()]:
            assembler.add(chunk)
        return assembler.reply()

    reply = read(data)
    assert all(read(data[:at], data[at:]) == reply for at in range(1, len(data)))
    return reply


def ask(model, *requests):
    """The reply to the last of the requests."""

    async def main():
        async with aclosing(model):
            return [await reply_of(model, request) for request in requests or [HELLO]][-1]

    return asyncio.run(main())


def sent(model, *requests, **settings):
    """The last request's body, which the server found valid."""
    with ModelServer() as server:
        ask(model_at(server.url, model, **settings), *requests)
    return server.requests[-1].body


def history(*messages):
    return Request("Be brief.", (), (TASK, *messages))


def step(*ids, arguments="{}", name="f", **fields):
    calls = tuple(ToolCall(call_id, name, arguments) for call_id in ids)
    return AssistantMessage(calls=calls, **fields), *(ToolResult(call_id, "ok") for call_id in ids)
