"""What a caller chooses for a run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Number
from pathlib import Path
from typing import Any, Literal

from agent_box.policies.decision import MODES, Approve, Mode
from agent_box.runner.model.registry import ModelSettings
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import stripped

MAX_CANDIDATES = 16
MAX_MESSAGE_CHARACTERS = 64_000

_CHOICES = {
    "mode": MODES,
    "approve": ("commands", "effects"),
    "changes": ("apply", "keep", "branch", "live"),
    "engine": ("docker", "kubernetes"),
}
_LISTS = ("base", "setup", "policy_files", "allow", "deny", "instructions", "system_prompts", "publish", "attach")
_TEXTS = ("image", "branch", "message", "check", "policy_ref", "summary_model")
_COUNTS = {"attempts": 1, "max_retries": 0}  # each with its least value
_LIMITS = ("max_steps", "token_budget", "cost_budget", "time_budget")  # the policy checks their range, as a file's


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A caller's choices for a session, named like the flags of `run`.

    Whatever is left open comes from the session's recorded settings, the policy, or the defaults.
    """

    repo: Path | str | None = None
    mode: Mode | None = None
    model: ModelSettings = field(default_factory=ModelSettings)
    image: str | None = None
    engine: Literal["docker", "kubernetes"] | None = None
    changes: Literal["apply", "keep", "branch", "live"] | None = None
    branch: str | None = None
    message: str | None = None  # of the commit on that branch
    base: Sequence[str] | None = None  # git refs to bring into the sandbox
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
    approve: Approve | None = None
    publish: Sequence[int | str] = ()  # each as PORT or HOSTPORT:PORT
    attach: Sequence[Path | str] = ()  # pictures and text files, for the first message
    best_of: int | None = None  # only `run` takes it
    output_schema: Path | str | Mapping[str, Any] | Literal[False] | None = None  # False drops a recorded one

    def __post_init__(self) -> None:
        """Refuses values that can't work, or would pass for something else, such as a rule for each letter."""
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if value not in (None, *choices):
                raise UsageError(f"{value!r} is no value of `{name}`; choose from {', '.join(choices)}.")
        for name in _LISTS:
            if isinstance(getattr(self, name), str | Path):
                raise UsageError(f"`{name}` takes a list; put the value in brackets.")
        for name in _TEXTS:
            if not isinstance(getattr(self, name), str | None):
                raise UsageError(f"`{name}` takes a string, not {getattr(self, name)!r}.")
        check_message(self.message)
        for name, least in _COUNTS.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and value >= least):
                raise UsageError(f"`{name}` is {value!r}; give a whole number, {least} or more.")
        if self.best_of is not None and not (isinstance(self.best_of, int) and 1 <= self.best_of <= MAX_CANDIDATES):
            raise UsageError(f"--best-of is {self.best_of!r}; give a whole number from 1 to {MAX_CANDIDATES}.")
        for name in _LIMITS:
            if not isinstance(getattr(self, name), Number | None):
                raise UsageError(f"`{name}` is {getattr(self, name)!r}; give a number above 0.")
        if self.output_schema is not False and not isinstance(self.output_schema, Path | str | Mapping | None):
            raise UsageError("`output_schema` takes a file's path, or a dictionary such as `model_json_schema()`'s.")
        if not isinstance(self.model, ModelSettings):
            raise UsageError('`model` takes ModelSettings("PROVIDER/NAME"); a model of your own goes in `Hooks`.')


def check_message(message: str | None) -> None:
    """Raises `UsageError` for a commit message that is blank or too long."""
    if message is None:
        return
    if len(message) > MAX_MESSAGE_CHARACTERS:
        raise UsageError(f"The commit message is over {MAX_MESSAGE_CHARACTERS:,} characters; shorten it.")
    if not stripped(message).strip():
        raise UsageError("The commit message is empty; give some text, or leave it out for the default.")


def chosen_image(flag: str | None = None) -> str | None:
    """Returns the image that --image or AGENT_BOX_IMAGE names."""
    return flag or os.environ.get("AGENT_BOX_IMAGE") or None
