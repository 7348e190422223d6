"""The model seam: what the loop sends, and the one set of chunks that it gets back from any provider."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    """The model's request to run one tool."""

    id: str
    name: str
    arguments: str  # JSON as the model wrote it, so possibly broken


@dataclass(frozen=True)
class Image:
    """A picture for the model, whose bytes are in the session's store."""

    media_type: str
    digest: str


@dataclass(frozen=True)
class UserMessage:
    """A message to the model, from the user or the runner."""

    text: str
    _: KW_ONLY
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class AssistantMessage:
    """One reply of the model's, as it stays in the history."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    provider: str = ""
    model: str = ""
    native: dict[str, Any] | None = None  # what `provider` needs back untouched; no other provider sees it


@dataclass(frozen=True)
class ToolResult:
    """The answer to one tool call."""

    call_id: str
    text: str
    is_error: bool = False
    _: KW_ONLY
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ToolResult


def _no_store(image: Image) -> bytes:
    raise LookupError(f"There is no store with the picture {image.digest}; give the request `read_image`.")


@dataclass(frozen=True)
class Request:
    """All that a model gets for one reply. `session` serves providers as a key for their cache."""

    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    session: str = ""
    _: KW_ONLY
    lessons: frozenset[str] = frozenset()  # what the server has refused earlier in the session, in the model's terms
    read_image: Callable[[Image], bytes] = field(default=_no_store, compare=False, repr=False)


@dataclass(frozen=True)
class TextChunk:
    """The next piece of the reply's text."""

    text: str
    kind: Literal["text"] = "text"


@dataclass(frozen=True)
class ReasoningChunk:
    """The next piece of the model's reasoning."""

    text: str
    kind: Literal["reasoning"] = "reasoning"
    _: KW_ONLY
    claims_text: bool = False  # whether the reply's text so far has turned out to be reasoning too


@dataclass(frozen=True)
class CallChunk:
    """A fragment of the reply's call number `index`. The first id and name count; arguments add up."""

    index: int
    id: str = ""
    name: str = ""
    arguments: str = ""
    kind: Literal["call"] = "call"


@dataclass(frozen=True)
class Usage:
    """The tokens that the whole request has used so far. It replaces any earlier count."""

    input_tokens: int = 0  # cached ones included
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0  # reasoning included
    cost_usd: float | None = None  # where the provider states it
    kind: Literal["usage"] = "usage"


FinishReason = Literal["stop", "tool_calls", "length", "refusal"]


@dataclass(frozen=True)
class Finish:
    """The last chunk of a whole reply."""

    reason: FinishReason
    detail: str = ""  # a refusal's words, or a stop reason that we don't know
    native: dict[str, Any] | None = None
    kind: Literal["finish"] = "finish"


Chunk = TextChunk | ReasoningChunk | CallChunk | Usage | Finish

FailureKind = Literal["transient", "overflow", "fatal"]


class ModelError(Exception):
    """A request that failed. The message is a sentence, with the provider's own words where there are any."""

    def __init__(
        self, message: str, kind: FailureKind = "fatal", retry_after: float | None = None, window: int | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.window = window  # the real context window, where an overflow names it
        self.rate_limited = False  # whether other requests to the provider would fare no better
        self.bad_key = False  # whether the key was refused
        self.repaired = False  # whether the next request has been changed to avoid it, and can go at once
        self.lessons: tuple[str, ...] = ()  # to come back in `Request.lessons`, after a resume too
        self.advice = ""  # what the model must be told to do better


@dataclass(frozen=True)
class Setting:
    """The value of one of a model's settings, and where it came from."""

    value: str | int | float | bool | None
    origin: Literal["caller", "config", "genai-prices", "default"]


@dataclass(frozen=True)
class ModelInfo:
    """A model's name, limits and price."""

    provider: str
    name: str
    context_window: int = 128_000
    settings: Mapping[str, Setting] = field(default_factory=dict)  # logged, so never a key
    max_output_tokens: int | None = None  # the cap that requests carry, if any
    price: Callable[[Usage], float] | None = None  # US dollars for one request
    _: KW_ONLY
    price_rises_at: int | None = None  # a prompt's size in tokens that is worth a compaction to stay under
    notices: tuple[str, ...] = ()  # what the user should know of these settings


class Model(Protocol):
    """Anything that can answer requests: a provider's model, a script or one of your own."""

    @property
    def info(self) -> ModelInfo:
        """The model's name, limits and price."""

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Makes one attempt at a reply, which ends with a `Finish` or raises `ModelError`."""

    async def aclose(self) -> None:
        """Releases any connections."""
