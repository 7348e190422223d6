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
from agent_box.runner.errors import UsageError
from agent_box.runner.guard import variables
from agent_box.runner.home import Home
from agent_box.runner.model.registry import ModelSettings, key_variables, open_model
from agent_box.runner.model.types import Model
from agent_box.runner.prompt.sections import Section
from agent_box.runner.prompt.system import callers_sections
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
    summariser: Model | None
    sections: tuple[Section, ...]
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
        limits=_limits(settings),
    )
    loaded = load_policy(request, home, confirm=confirm)
    sections = callers_sections(settings.instructions, settings.system_prompts)
    model = model or _main_model(settings.model, loaded)
    summariser = _summariser(settings, loaded, model)
    _check_prices(loaded.policy, model, summariser)
    key_names = key_variables(loaded.config.models)
    wanted = loaded.policy.sandbox.pass_env
    secrets = variables.passed(wanted, os.environ, key_names, "sandbox.pass_env")
    unset = [f"{name} is in sandbox.pass_env but is not set." for name in wanted if name not in secrets]
    masker = variables.Masker(variables.model_keys(os.environ, key_names) | secrets)
    return Plan(
        settings,
        source,
        loaded,
        model,
        summariser,
        sections,
        _box(loaded.policy, secrets),
        masker,
        (*loaded.notices, *unset),
    )


def _limits(settings: Settings) -> dict[str, float]:
    limits = {
        "steps": settings.max_steps,
        "tokens": settings.token_budget,
        "cost_usd": settings.cost_budget,
        "seconds": settings.time_budget,
    }
    return {name: value for name, value in limits.items() if value is not None}


def _main_model(settings: ModelSettings, loaded: LoadedPolicy) -> Model:
    if not (settings.model or os.environ.get("AGENT_BOX_MODEL")):
        settings = replace(settings, model=loaded.config.model, base_url=settings.base_url or loaded.config.base_url)
    return _open_model(settings, loaded)


def _summariser(settings: Settings, loaded: LoadedPolicy, main: Model) -> Model | None:
    name = settings.summary_model or loaded.config.summary_model
    if not name:
        return None
    same_provider = name.partition("/")[0].lower() == main.info.provider
    configured = None if settings.model.model or os.environ.get("AGENT_BOX_MODEL") else loaded.config.base_url
    return _open_model(ModelSettings(name, (settings.model.base_url or configured) if same_provider else None), loaded)


def _open_model(settings: ModelSettings, loaded: LoadedPolicy) -> Model:
    model = open_model(settings, os.environ, loaded.config.models)
    loaded.check_model(f"{model.info.provider}/{model.info.name}", str(model.info.settings["base_url"].value))
    return model


def _check_prices(policy: Policy, *models: Model | None) -> None:
    for model in filter(None, models):
        if policy.limits.cost_usd and model.info.price is None:
            raise UsageError(
                f"There is a cost budget, but no known price for {model.info.provider}/{model.info.name}; "
                "give its prices in your config, or use --token-budget instead."
            )


def _box(policy: Policy, secrets: dict[str, str]) -> BoxSpec:
    sandbox = policy.sandbox
    caps = Caps(sandbox.memory, sandbox.cpus, sandbox.pids, sandbox.runtime)
    options = Options(caps, policy.mode == "read-only", egress.variables(os.environ) | sandbox.env)
    image = ImageSpec(sandbox.image or os.environ.get("AGENT_BOX_IMAGE") or None)
    return BoxSpec(image, options, policy.guarded(), secrets)
