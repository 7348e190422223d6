import asyncio
import json
from contextlib import aclosing

from agent_box.runner.model.assemble import Assembler
from agent_box.runner.model.registry import ModelSettings, open_model
from agent_box.runner.model.sse import Splitter
from agent_box.runner.model.types import ModelInfo, Request, UserMessage

KEY = "secret-key-0123456789"
HELLO = Request("Be brief.", (), (UserMessage("Hello"),))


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
