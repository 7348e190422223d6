"""One model request: stream it, assemble it, log it."""

import asyncio
import contextlib

from agent_box.runner.model.assemble import Assembler
from agent_box.runner.model.types import AssistantMessage, Chunk, Model, ModelError
from agent_box.runner.session import events as ev
from agent_box.runner.session.record import Record


async def ask(record: Record, model: Model) -> AssistantMessage:
    """Raises `ModelError` unless a whole reply came. Only such a reply enters the history."""
    step = record.history.step + 1
    record.emit(ev.StepStarted(step))
    assembler = Assembler(model.info, step)
    chunks: list[Chunk] = []
    try:
        async with contextlib.aclosing(model.stream(record.history.request())) as stream:
            async for chunk in stream:
                assembler.add(chunk)
                chunks.append(chunk)
                record.show(ev.Streaming(step, chunk))
        reply = assembler.reply()
        if reply.finish.reason == "refusal":
            raise ModelError(f"The model refused: {reply.finish.detail or reply.message.text}")
        if reply.finish.reason == "length":
            raise ModelError("The model's reply was cut off; raise --max-output-tokens.")
    except ModelError as error:
        record.emit(ev.StepFailed(step, str(error), error.kind, assembler.usage, tuple(chunks)))
        raise
    except asyncio.CancelledError:
        record.emit(ev.StepFailed(step, "Interrupted.", "interrupted", assembler.usage, tuple(chunks)))
        raise
    record.emit(ev.ModelReplied(step, reply.message, reply.finish.reason, reply.usage, tuple(chunks)))
    return reply.message
