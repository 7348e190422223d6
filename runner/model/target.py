"""What the registry hands to a dialect."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agent_box.runner.model.failures import Peer
from agent_box.runner.model.providers import Provider
from agent_box.runner.model.types import ModelInfo


@dataclass(frozen=True)
class Target:
    """One model at one address, with the settings for its requests."""

    provider: Provider
    info: ModelInfo
    peer: Peer
    base_url: str = field(repr=False)  # as given, so it may hold credentials
    headers: Mapping[str, str] = field(repr=False)
    reasoning: str | None = None
    stall_seconds: float | None = None
