"""What a caller chooses for a run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agent_box.policies.policy import Mode
from agent_box.runner.model.registry import ModelSettings


@dataclass(frozen=True)
class Settings:
    repo: Path = Path()
    mode: Mode = "ask"
    model: ModelSettings = field(default_factory=ModelSettings)
    image: str | None = None
    changes: Literal["apply", "keep"] = "apply"
    max_steps: int = 200
