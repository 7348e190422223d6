"""What the registry hands to a dialect."""

from dataclasses import dataclass

from agent_box.runner.model.access import Access
from agent_box.runner.model.providers import Provider
from agent_box.runner.model.types import ModelInfo


@dataclass(frozen=True)
class Target:
    """One model at one address, with the settings for its requests."""

    provider: Provider
    info: ModelInfo
    access: Access
    reasoning: str | None = None
    stall_seconds: float | None = None
    sees_pictures: bool = True  # until its server says otherwise
