import asyncio
from contextlib import aclosing

from agent_box.runner.model.assemble import Assembler
from agent_box.runner.model.registry import ModelSettings, open_model
from agent_box.runner.model.types import Request, UserMessage

KEY = "secret-key-0123456789"
HELLO = Request("Be brief.", (), (UserMessage("Hello"),))


def model_at(url, model="openai-compatible/m", **settings):
    return open_model(ModelSettings(model, url, **settings), {"LLM_API_KEY": KEY})


async def reply_of(model, request=HELLO, step=1):
    assembler = Assembler(model.info, step)
    async for chunk in model.stream(request):
        assembler.add(chunk)
    return assembler.reply()


def ask(model, *requests):
    """The reply to the last of the requests."""

    async def main():
        async with aclosing(model):
            return [await reply_of(model, request) for request in requests or [HELLO]][-1]

    return asyncio.run(main())
