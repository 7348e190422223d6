"""What a caller chooses for a run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agent_box.policies.decision import Mode
from agent_box.runner.model.registry import ModelSettings


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Whatever is left open comes from the session's recorded settings, the policy, or the defaults."""

    repo: Path | None = None
    mode: Mode | None = None
    model: ModelSettings = field(default_factory=ModelSettings)
    image: str | None = None
    changes: Literal["apply", "keep", "branch"] | None = None
    branch: str | None = None
    check: str | None = None
    attempts: int | None = None
    setup: tuple[str, ...] = ()
    rebuild: bool = False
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
    fail_on_denial: bool | None = None
