"""What the registry hands to a dialect."""

from dataclasses import dataclass, field

from agent_box.runner.model.failures import Peer
from agent_box.runner.model.providers import Provider
from agent_box.runner.model.types import ModelInfo


@dataclass(frozen=True)
class Target:
    provider: Provider
    info: ModelInfo
    peer: Peer
    base_url: str = field(repr=False)  # as given, so it may hold credentials
    key: str = field(repr=False)
    max_output_tokens: int | None = None
    reasoning: str | None = None
