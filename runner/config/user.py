"""The user's config."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import platformdirs

from agent_box.runner.model.config import ModelConfig


@dataclass(frozen=True)
class UserConfig:
    """The settings in the user's config that are not a policy's. `UserFile` checks them."""

    model: str | None = None
    base_url: str | None = field(default=None, repr=False)  # it may hold a password
    models: ModelConfig = field(default_factory=ModelConfig)
    summary_model: str | None = None
    engine: Literal["docker", "kubernetes"] = "docker"
    kubernetes: Mapping[str, Any] = field(default_factory=dict)  # the fields of a `Cluster` that the file sets


def config_path() -> Path:
    """Returns where the user's config is, whether or not it exists."""
    if file := os.environ.get("AGENT_BOX_CONFIG"):
        return Path(os.path.expanduser(file)).absolute()
    named = os.environ.get("XDG_CONFIG_HOME", "")
    folder = Path(named, "agent-box") if os.path.isabs(named) else platformdirs.user_config_path("agent-box")
    return folder / "config.yaml"
