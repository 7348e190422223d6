"""The model seam, answered from a recording."""

from collections.abc import AsyncGenerator

from agent_box.runner.log import events as ev
from agent_box.runner.model import types as m
from agent_box.runner.workflows.replay.recording import Step


class ReplayModel:
    """It gives the reply of `step`, whatever it is asked, and uses no tokens."""

    def __init__(self) -> None:
        self.info = m.ModelInfo("replay", "recording", price=lambda _: 0.0)
        self.step: Step | None = None

    def act_as(self, header: ev.HeaderSet) -> None:
        """Under the recorded names, since a provider gets its signed reasoning back only under its own."""
        window = header.settings.get("context_window")
        size = (
            window.value
            if window and isinstance(window.value, int) and window.value > 0
            else m.ModelInfo.context_window
        )
        self.info = m.ModelInfo(header.provider, header.model, size, header.settings)

    async def stream(self, request: m.Request) -> AsyncGenerator[m.Chunk, None]:
        match self.step and self.step.outcome:
            case ev.ModelReplied(message=message):
                yield m.ReasoningChunk(message.reasoning)
                yield m.TextChunk(message.text)
                for index, call in enumerate(message.calls):
                    yield m.CallChunk(index, call.id, call.name, call.arguments)
                yield m.Finish("tool_calls" if message.calls else "stop", native=message.native)
            case ev.Compacted(summary=summary):
                yield m.TextChunk(summary)
                yield m.Finish("stop")
            case ev.StepFailed(kind="cut_off" | "empty" as kind):
                yield m.Finish("length" if kind == "cut_off" else "stop")
            case ev.StepFailed(kind="transient" | "overflow" as kind, error=error):
                raise m.ModelError(error, kind)
            case ev.StepFailed(error=error):
                raise m.ModelError(error)
            case _:
                raise m.ModelError("The recorded run was killed during this request.")

    async def aclose(self) -> None:
        """There is nothing to release."""
