"""The named providers, as data."""

from dataclasses import dataclass

SHARED_KEY_VARIABLE = "LLM_API_KEY"


@dataclass(frozen=True)
class ChatQuirks:
    """How one server's Chat Completions differs from the others'."""

    echo: tuple[str, ...] = ()  # fields of a reply that go back; strict servers refuse any other
    output_cap: str = "max_tokens"
    ask_for_usage: bool = True
    cache_key: bool = False
    cache_markers_for: tuple[str, ...] = ()  # prefixes of the models that cache only where marked
    nested_reasoning: bool = False
    needs_reasoning_content: bool = False
    needs_signature: bool = False
    nine_character_ids: bool = False
    no_user_after_tool: bool = False


@dataclass(frozen=True)
class Provider:
    name: str
    base_url: str | None
    default_model: str | None = None
    needs_key: bool = True
    dialect: str = "chat"
    chat: ChatQuirks = ChatQuirks()

    @property
    def key_variable(self) -> str:
        return f"{self.name.upper().replace('-', '_')}_API_KEY"


# For `openai-compatible` when it is pointed at OpenAI or Azure.
OPENAI_CHAT = ChatQuirks(output_cap="max_completion_tokens", cache_key=True)
OPENAI_HOSTS = ("api.openai.com", ".openai.azure.com")

# With several keys set and no model named, the earliest provider wins.
PROVIDERS = (
    Provider("anthropic", "https://api.anthropic.com/v1", dialect="messages"),
    Provider("openai", "https://api.openai.com/v1", dialect="responses"),
    Provider(
        "deepseek",
        "https://api.deepseek.com/v1",
        "deepseek-flash",
        chat=ChatQuirks(echo=("reasoning_content",), needs_reasoning_content=True),
    ),
    Provider(
        "openrouter",
        "https://openrouter.ai/api/v1",
        "openrouter/auto",
        chat=ChatQuirks(echo=("reasoning_details",), cache_markers_for=("anthropic/",), nested_reasoning=True),
    ),
    Provider(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "gemini-flash-latest",
        chat=ChatQuirks(echo=("extra_content",), needs_signature=True),
    ),
    Provider("groq", "https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
    Provider(
        "mistral",
        "https://api.mistral.ai/v1",
        "mistral-medium-latest",
        chat=ChatQuirks(ask_for_usage=False, nine_character_ids=True, no_user_after_tool=True),
    ),
    Provider("xai", "https://api.x.ai/v1", "grok-4", chat=ChatQuirks(echo=("reasoning_content",))),
    Provider("ollama", "http://127.0.0.1:11434/v1", needs_key=False, chat=ChatQuirks(echo=("reasoning",))),
    Provider("llamacpp", "http://127.0.0.1:8080/v1", needs_key=False, chat=ChatQuirks(echo=("reasoning_content",))),
    Provider(
        "openai-compatible",
        None,
        needs_key=False,
        # Not `reasoning`: Groq sends that field and refuses unknown ones.
        chat=ChatQuirks(echo=("reasoning_content", "reasoning_details", "extra_content")),
    ),
)
