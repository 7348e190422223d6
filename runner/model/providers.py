"""The named providers, as data."""

import re
from dataclasses import dataclass, field
from typing import Literal

from agent_box.runner.model.key_command import KeyCommand
from agent_box.runner.model.vendor_variables import VendorVariables

SHARED_KEY_VARIABLE = "LLM_API_KEY"
PLACEHOLDER = r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}"  # in a header or the query: a variable, or the key
KEY = "key"

Dialect = Literal["chat", "responses", "messages"]


@dataclass(frozen=True)
class ChatQuirks:
    """How one server's Chat Completions differs from the others'."""

    echo: tuple[str, ...] = ()  # fields of a reply that go back; strict servers refuse any other
    output_cap: str = "max_tokens"
    ask_for_usage: bool = True
    cache_markers_for: tuple[str, ...] = ()  # parts of the names of models that cache only where marked
    nested_reasoning: bool = False
    needs_reasoning_content: bool = False
    needs_signature: bool = False
    nine_character_ids: bool = False
    no_user_after_tool: bool = False


@dataclass(frozen=True)
class Provider:
    """A service that runs models: its address, dialect, key and quirks."""

    name: str
    base_url: str | None
    default_model: str | None = None
    needs_key: bool = True
    dialect: Dialect = "chat"
    chat: ChatQuirks = ChatQuirks()
    cache_key: bool = False  # takes `prompt_cache_key`
    seller: str | None = None  # its id in genai-prices
    on_vertex: bool = False  # Messages as Vertex AI serves it, with the model's name in the path
    local: bool = False  # nobody lists its models' prices
    named_key_variable: str | None = None
    key_command: KeyCommand | None = None
    variables: VendorVariables = VendorVariables()  # noqa: RUF009 (it is frozen)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    query: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @property
    def key_variable(self) -> str:
        """The environment variable that holds its key."""
        return self.named_key_variable or f"{self.name.upper().replace('-', '_')}_API_KEY"

    @property
    def secret_variables(self) -> frozenset[str]:
        """All variables that may hold a credential of its."""
        vendors = (self.variables.token, self.variables.custom_headers)
        return frozenset({self.key_variable, *vendors, *self.placeholders} - {KEY, ""})

    @property
    def placeholders(self) -> frozenset[str]:
        """The names that its headers and query ask to have filled in."""
        return frozenset(name for _, text in (*self.headers, *self.query) for name in re.findall(PLACEHOLDER, text))


OPENAI_CHAT = ChatQuirks(output_cap="max_completion_tokens")
_CLAUDE = ("claude", "anthropic/")
COMPATIBLE_CHAT = ChatQuirks(
    echo=("reasoning", "reasoning_content", "reasoning_details", "extra_content"), cache_markers_for=_CLAUDE
)
AZURE = Provider("azure", None, chat=OPENAI_CHAT, cache_key=True, seller="azure")
AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com")

# With several keys set and no model named, the earliest provider wins.
PROVIDERS = (
    Provider(
        "anthropic",
        "https://api.anthropic.com/v1",
        "claude-sonnet-5-5",
        dialect="messages",
        seller="anthropic",
        variables=VendorVariables(
            address="ANTHROPIC_BASE_URL",
            path="/v1",
            token="ANTHROPIC_AUTH_TOKEN",
            headers=(("anthropic-workspace-id", "ANTHROPIC_WORKSPACE_ID"),),
            custom_headers="ANTHROPIC_CUSTOM_HEADERS",
        ),
    ),
    Provider(
        "openai",
        "https://api.openai.com/v1",
        "gpt-6.2-sol",
        dialect="responses",
        chat=OPENAI_CHAT,
        cache_key=True,
        seller="openai",
        variables=VendorVariables(
            address="OPENAI_BASE_URL",
            headers=(("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")),
            custom_headers="OPENAI_CUSTOM_HEADERS",
        ),
    ),
    Provider(
        "deepseek",
        "https://api.deepseek.com/v1",
        "deepseek-flash",
        seller="deepseek",
        chat=ChatQuirks(echo=("reasoning_content",), needs_reasoning_content=True),
    ),
    Provider(
        "openrouter",
        "https://openrouter.ai/api/v1",
        "anthropic/claude-sonnet-5.5",
        seller="openrouter",
        chat=ChatQuirks(echo=("reasoning_details",), cache_markers_for=_CLAUDE, nested_reasoning=True),
    ),
    Provider(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "gemini-flash-latest",
        seller="google",
        chat=ChatQuirks(echo=("extra_content",), needs_signature=True),
        variables=VendorVariables(address="GOOGLE_GEMINI_BASE_URL", path="/v1beta/openai", token="GOOGLE_API_KEY"),
    ),
    Provider(
        "groq",
        "https://api.groq.com/openai/v1",
        "openai/gpt-oss-120b",
        seller="groq",
        chat=ChatQuirks(echo=("reasoning",)),
        variables=VendorVariables(address="GROQ_BASE_URL", path="/openai/v1", custom_headers="GROQ_CUSTOM_HEADERS"),
    ),
    Provider(
        "mistral",
        "https://api.mistral.ai/v1",
        "mistral-medium-3-5",
        seller="mistral",
        chat=ChatQuirks(echo=("thinking",), ask_for_usage=False, nine_character_ids=True, no_user_after_tool=True),
    ),
    Provider("xai", "https://api.x.ai/v1", "grok-4.7", seller="x-ai", chat=ChatQuirks(echo=("reasoning_content",))),
    Provider(
        "ollama",
        "http://127.0.0.1:11434/v1",
        needs_key=False,
        local=True,
        chat=ChatQuirks(echo=("reasoning",)),
        variables=VendorVariables(address="OLLAMA_HOST", path="/v1", port=11434),
    ),
    Provider(
        "llamacpp",
        "http://127.0.0.1:8080/v1",
        needs_key=False,
        local=True,
        chat=ChatQuirks(echo=("reasoning_content",)),
    ),
    Provider("openai-compatible", None, needs_key=False, chat=COMPATIBLE_CHAT),
)
