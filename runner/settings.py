"""What a caller chooses for a run. Whatever is left as None comes from the policy."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agent_box.policies.decision import Mode
from agent_box.runner.model.registry import ModelSettings


@dataclass(frozen=True)
class Settings:
    repo: Path = Path()
    mode: Mode | None = None
    model: ModelSettings = field(default_factory=ModelSettings)
    image: str | None = None
    changes: Literal["apply", "keep"] = "apply"
    policy_files: tuple[Path, ...] = ()
    policy_ref: str | None = None
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    max_steps: int | None = None
    token_budget: int | None = None
    cost_budget: float | None = None
    time_budget: float | None = None
    max_retries: int | None = None
    summary_model: str | None = None
    instructions: tuple[Path, ...] = ()
    system_prompts: tuple[Path, ...] = ()
    fail_on_denial: bool = False
