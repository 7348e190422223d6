"""`doctor --live`: one small round trip with a tool, through the code that a run uses. Nothing is executed."""

import contextlib
import secrets
from collections.abc import Callable

from agent_box.runner.agent.steps import MAX_REPAIRS
from agent_box.runner.model.assemble import Assembler, Reply
from agent_box.runner.model.text_calls import SERVER_FIX, find_text_calls
from agent_box.runner.model.types import Message, Model, ModelError, Request, ToolResult, ToolSpec, UserMessage
from agent_box.runner.model.values import parse
from agent_box.runner.util.text import shorten

_TOOL = ToolSpec(
    "get_code",
    "Returns the code of a door.",
    {"type": "object", "properties": {"door": {"type": "string"}}, "required": ["door"]},
)
_SYSTEM = "You are checking that tool calls work. Be brief."
_PROMPT = UserMessage("Call get_code for the front door, then tell me the code.")
_FIRST = "The first request"
_SECOND = "The request with the tool's result"


async def round_trip(model: Model, note: Callable[[str], None]) -> str:
    """Has the model call a tool and read the result, and says how that went. Raises `ModelError` if it fails."""
    async with contextlib.aclosing(model):
        first = await _ask(model, [_PROMPT], _FIRST, note)
        message = first.message
        if not message.calls and find_text_calls(message.text, [_TOOL]):
            raise ModelError(
                f"The model wrote its tool call as text. A run tries to read such calls, but {SERVER_FIX}."
            )
        if not message.calls:
            raise ModelError(f'The model answered without a tool call ("{shorten(message.text, 200)}"); {SERVER_FIX}.')
        for call in message.calls:
            if not isinstance(parse(call.arguments), dict):
                arguments = shorten(call.arguments, 200)
                raise ModelError(f"The tool call's arguments are not a JSON object ({arguments}); use another model.")
            if call.name != _TOOL.name:
                note(f"The model called {shorten(call.name, 64)!r}, though it was offered only {_TOOL.name}.")
        code = str(100_000 + secrets.randbelow(900_000))
        results = [ToolResult(call.id, code) for call in message.calls]
        second = await _ask(model, [_PROMPT, message, *results], _SECOND, note)
    if code not in second.message.text:
        note("The model's answer did not repeat the tool's result; it may be too weak for real work.")
    tokens = sum(reply.usage.input_tokens + reply.usage.output_tokens for reply in (first, second))
    return "the model called a tool and answered its result" + (f", in {tokens:,} tokens" if tokens else "")


async def _ask(model: Model, messages: list[Message], what: str, note: Callable[[str], None]) -> Reply:
    """Gets one usable reply. It mends a request as a run would, but waits for nothing."""
    repairs = 0
    while True:
        assembler = Assembler(model.info, len(messages))
        try:
            async with contextlib.aclosing(model.stream(Request(_SYSTEM, (_TOOL,), messages))) as chunks:
                async for chunk in chunks:
                    assembler.add(chunk)
            return _usable(assembler.reply())
        except ModelError as error:
            repairs += 1
            if not error.repaired or repairs > MAX_REPAIRS:
                raise ModelError(f"{what} failed: {error}") from None
            note(str(error))


def _usable(reply: Reply) -> Reply:
    if reply.finish.reason == "refusal":
        raise ModelError(f"The model refused: {reply.finish.detail or 'it gave no reason'}")
    if reply.finish.reason == "length":
        raise ModelError("The reply was cut off; raise the model's max_output_tokens under model_overrides.")
    if not (reply.message.calls or reply.message.text.strip()):
        raise ModelError("The reply was empty; try another model.")
    return reply
