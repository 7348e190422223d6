"""What the user's config says about models."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agent_box.runner.model.providers import PROVIDERS, Provider


@dataclass(frozen=True)
class Prices:
    """A model's prices, in US dollars for a million tokens. A cache price that is left out is the input's."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True)
class Override:
    """What the user's config sets for one model, in place of the listed values."""

    context_window: int | None = None
    max_output_tokens: int | None = None
    price: Prices | None = None
    vision: bool = True


@dataclass(frozen=True)
class ModelConfig:
    """The user's own providers, overrides and stall timeout."""

    providers: tuple[Provider, ...] = ()  # one with a built-in provider's name takes its place
    overrides: Mapping[str, Override] = field(default_factory=dict)  # by PROVIDER/NAME, in lower case
    stall_seconds: float | None = None

    def all_providers(self) -> tuple[Provider, ...]:
        """Returns the built-in providers and the user's."""
        return tuple({provider.name: provider for provider in (*PROVIDERS, *self.providers)}.values())

    def override(self, provider: str, name: str) -> Override:
        """Returns the override for a model, which is empty if the user has none."""
        return self.overrides.get(f"{provider}/{name}".lower(), Override())
