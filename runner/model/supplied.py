"""Models that no provider's settings describe: a caller's own, and the stand-ins for none and an outside one."""

import contextlib
import logging
from collections.abc import AsyncGenerator

from agent_box.runner.model.types import Chunk, Model, ModelError, ModelInfo, Request

_logger = logging.getLogger(__name__)


class CallersModel:
    """Wraps a caller's own model, so that however it fails, the failure is a `ModelError`."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def info(self) -> ModelInfo:
        return self._model.info

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        try:
            async with contextlib.aclosing(self._model.stream(request)) as chunks:
                async for chunk in chunks:
                    if not isinstance(chunk, Chunk):
                        raise TypeError(f"it gave a {type(chunk).__name__}, which is not one of the chunks")
                    yield chunk
        except ModelError:
            raise
        except Exception as error:
            _logger.debug("The caller's model failed", exc_info=True)
            passing = isinstance(error, ConnectionError | TimeoutError)
            message = f"The model {self.info.provider}/{self.info.name} failed ({type(error).__name__}: {error})."
            raise ModelError(message, "transient" if passing else "fatal") from error

    async def aclose(self) -> None:
        """Leaves the model open: it outlives a change of settings, and its session closes it."""


class NoModel:
    """Stands in where no model is ever asked, as in a replay or a task of commands alone. It needs no key."""

    info = ModelInfo("none", "none", price=lambda _: 0.0)

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        raise ModelError("This session was opened without a model; resume it with one.")

    async def aclose(self) -> None:
        """There is nothing to release."""


class OutsideModel(NoModel):
    """Stands for the model of an outside agent, whose loop runs elsewhere and sends the session only its calls."""

    info = ModelInfo("outside", "agent")
