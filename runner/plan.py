"""Everything about a run that can be settled, or refused, before anything is started or stored."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from agent_box.policies.policy import Policy
from agent_box.runner.box.box import BoxSpec
from agent_box.runner.config.policy import LoadedPolicy, PolicyRequest, load_policy
from agent_box.runner.guard import variables
from agent_box.runner.home import Home
from agent_box.runner.model.registry import ModelSettings, key_variables, open_model
from agent_box.runner.model.types import Model
from agent_box.runner.settings import Settings
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.container import Options
from agent_box.sandbox.egress import environment as egress
from agent_box.sandbox.engine import Caps, ImageSpec


@dataclass(frozen=True)
class Plan:
    settings: Settings
    source: Source
    loaded: LoadedPolicy
    model: Model
    box: BoxSpec
    masker: variables.Masker
    notices: tuple[str, ...]

    @property
    def policy(self) -> Policy:
        return self.loaded.policy

    def recorded(self) -> dict[str, Any]:
        """What the log keeps of the settings."""
        return {
            "mode": self.policy.mode,
            "changes": self.settings.changes,
            "fail_on_denial": self.settings.fail_on_denial,
            "layers": [layer.to_json() for layer in self.loaded.layers],
        }

    def policy_digest(self) -> str:
        return hashlib.sha256(json.dumps(self.recorded()["layers"], sort_keys=True).encode()).hexdigest()


def make_plan(settings: Settings, home: Home, model: Model | None, confirm: Callable[[str], bool] | None) -> Plan:
    source = Source.locate(settings.repo)
    request = PolicyRequest(
        source,
        files=settings.policy_files,
        ref=settings.policy_ref,
        mode=settings.mode,
        allow=settings.allow,
        deny=settings.deny,
        image=settings.image,
        limits={"steps": settings.max_steps} if settings.max_steps else {},
    )
    loaded = load_policy(request, home, confirm=confirm)
    model = model or _open_model(settings.model, loaded)
    wanted = loaded.policy.sandbox.pass_env
    secrets = variables.passed(wanted, os.environ, key_variables(), "sandbox.pass_env")
    unset = [f"{name} is in sandbox.pass_env but is not set." for name in wanted if name not in secrets]
    masker = variables.Masker(variables.model_keys(os.environ, key_variables()) | secrets)
    return Plan(settings, source, loaded, model, _box(loaded.policy, secrets), masker, (*loaded.notices, *unset))


def _open_model(settings: ModelSettings, loaded: LoadedPolicy) -> Model:
    if not (settings.model or os.environ.get("AGENT_BOX_MODEL")):
        settings = replace(settings, model=loaded.config.model, base_url=settings.base_url or loaded.config.base_url)
    model = open_model(settings, os.environ)
    loaded.check_model(f"{model.info.provider}/{model.info.name}", str(model.info.settings["base_url"].value))
    return model


def _box(policy: Policy, secrets: dict[str, str]) -> BoxSpec:
    sandbox = policy.sandbox
    caps = Caps(sandbox.memory, sandbox.cpus, sandbox.pids, sandbox.runtime)
    options = Options(caps, policy.mode == "read-only", egress.variables(os.environ) | sandbox.env)
    image = ImageSpec(sandbox.image or os.environ.get("AGENT_BOX_IMAGE") or None)
    return BoxSpec(image, options, policy.guarded(), secrets)
