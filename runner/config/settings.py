"""What a caller chooses for a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agent_box.policies.decision import MODES, Mode
from agent_box.runner.model.registry import ModelSettings
from agent_box.runner.util.errors import UsageError

_CHOICES = {"mode": MODES, "changes": ("apply", "keep", "branch"), "engine": ("docker", "kubernetes")}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Whatever is left open comes from the session's recorded settings, the policy, or the defaults."""

    repo: Path | str | None = None
    mode: Mode | None = None
    model: ModelSettings = field(default_factory=ModelSettings)
    image: str | None = None
    engine: Literal["docker", "kubernetes"] | None = None
    changes: Literal["apply", "keep", "branch"] | None = None
    branch: str | None = None
    check: str | None = None
    attempts: int | None = None
    setup: Sequence[str] = ()
    rebuild: bool = False
    policy_files: Sequence[Path | str] = ()
    policy_ref: str | None = None
    allow: Sequence[str] = ()
    deny: Sequence[str] = ()
    max_steps: int | None = None
    token_budget: int | None = None
    cost_budget: float | None = None
    time_budget: float | None = None
    max_retries: int | None = None
    summary_model: str | None = None
    instructions: Sequence[Path | str] = ()
    system_prompts: Sequence[Path | str] = ()
    fail_on_denial: bool | None = None

    def __post_init__(self) -> None:
        """A program's mistakes that would otherwise pass for something else, such as a rule for each letter."""
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise UsageError(f"{getattr(self, name)!r} is no value of `{name}`; choose from {', '.join(choices)}.")
        for name in ("setup", "policy_files", "allow", "deny", "instructions", "system_prompts"):
            if isinstance(getattr(self, name), str | Path):
                raise UsageError(f"`{name}` takes a list; put the value in brackets.")
        if not isinstance(self.model, ModelSettings):
            raise UsageError('`model` takes ModelSettings("PROVIDER/NAME"); a model of your own goes in `Hooks`.')
