"""Everything about a run that can be settled, or refused, before anything is started or stored."""

import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_box.policies.layers import Layer
from agent_box.policies.policy import Policy
from agent_box.runner.agent.prompt.sections import Section
from agent_box.runner.agent.prompt.system import callers_sections
from agent_box.runner.config.policy import LoadedPolicy, PolicyRequest, load_policy, own_layers
from agent_box.runner.config.settings import Settings
from agent_box.runner.config.user import UserConfig
from agent_box.runner.environment.environment import EnvironmentSpec
from agent_box.runner.environment.image import image_spec
from agent_box.runner.log import events as ev
from agent_box.runner.model.registry import ModelSettings, key_variables, open_model
from agent_box.runner.model.types import Model
from agent_box.runner.util import masking
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.container import Options
from agent_box.sandbox.egress import environment as egress
from agent_box.sandbox.engine import Caps

if TYPE_CHECKING:
    from agent_box.runner.environment.setup.run import SetUp

_KEPT = ("engine", "changes", "branch", "check", "attempts", "max_retries", "summary_model", "fail_on_denial")


@dataclass(frozen=True)
class ResolvedSettings:
    settings: Settings
    source: Source
    loaded: LoadedPolicy
    model: Model
    summariser: Model | None
    sections: tuple[Section, ...]
    environment: EnvironmentSpec
    masker: masking.Masker
    notices: tuple[str, ...]
    stands_in: bool = False  # whether `model` only plays a recording, so that a resume needs the one in `settings`

    @property
    def policy(self) -> Policy:
        return self.loaded.policy

    def recorded(self) -> ev.RunStarted:
        """What a later resume or replay starts from. The address is the one without credentials."""
        info, chosen = self.model.info, self.settings.model
        address = info.settings.get("base_url")
        base_url = str(address.value) if address and address.origin == "caller" else None
        if self.stands_in:
            chosen = replace(chosen, base_url=chosen.base_url and re.sub(r"(?<=//)[^/]*@|\?.*", "", chosen.base_url))
        else:
            chosen = replace(chosen, model=f"{info.provider}/{info.name}", base_url=base_url)
        settings = {name: getattr(self.settings, name) for name in _KEPT} | {
            "model": asdict(chosen),
            "sections": [asdict(section) for section in self.sections],
        }
        layers = [layer.to_json() for layer in self.loaded.layers]
        return ev.RunStarted(str(self.source.folder), self.policy.mode, layers, settings)


def resolve_settings(
    settings: Settings,
    home: Home,
    model: Model | None = None,
    confirm: Callable[[str], bool] | None = None,
    recorded: ev.RunStarted | None = None,
    *,
    replaying_in: Source | None = None,
) -> ResolvedSettings:
    """With `recorded`, that run's settings hold wherever `settings` leaves a choice open."""
    source = replaying_in or Source.locate(settings.repo or ".")
    kept = recorded.settings if recorded else {}
    settings = _over(settings, kept)
    layers = [Layer.from_json(layer) for layer in recorded.layers] if recorded else None
    if settings.branch and settings.changes is None:
        settings = replace(settings, changes="branch")
    request = replace(policy_request(settings, source), replaying=bool(replaying_in))
    loaded = load_policy(request, home, confirm=confirm, recorded=layers)
    settings = replace(settings, engine=settings.engine or loaded.config.engine)
    sections = callers_sections([*map(Path, settings.instructions)], [*map(Path, settings.system_prompts)])
    sections = sections or tuple(Section(**section) for section in kept.get("sections", ()))
    summariser = None
    if model is None:
        model = _permitted(choose_model(settings.model, loaded.config), loaded)
        summariser = _summariser(settings, loaded, model)
    _check_prices(loaded.policy, model, summariser)
    key_names, sandbox = key_variables(loaded.config.models), loaded.policy.sandbox
    secrets = masking.passed(sandbox.pass_env, os.environ, key_names, "sandbox.pass_env")
    own_secrets = masking.passed(sandbox.setup_env, os.environ, key_names, "sandbox.setup_env")
    names = (*sandbox.pass_env, *sandbox.setup_env)
    unset = [f"The policy passes {name} to the sandbox, but it is not set." for name in names if name not in os.environ]
    masker = masking.Masker(masking.model_keys(os.environ, key_names) | secrets | own_secrets)
    box = _box(loaded, source, secrets, _set_up(loaded.policy, own_secrets, home, settings.rebuild))
    return ResolvedSettings(
        settings, source, loaded, model, summariser, sections, box, masker, (*loaded.notices, *unset)
    )


def check_flags(settings: Settings, home: Home) -> None:
    """Raises for what would fail in any repo, so that a batch says it once."""
    request = replace(policy_request(settings, Source(Path.cwd(), None)), ref=None)
    loaded = load_policy(request, home, recorded=own_layers(request.source))
    callers_sections([*map(Path, settings.instructions)], [*map(Path, settings.system_prompts)])
    model = _permitted(choose_model(settings.model, loaded.config), loaded)
    _check_prices(loaded.policy, model, _summariser(settings, loaded, model))


def policy_request(settings: Settings, source: Source) -> PolicyRequest:
    return PolicyRequest(
        source,
        files=[Path(path) for path in settings.policy_files],
        ref=settings.policy_ref,
        mode=settings.mode,
        allow=settings.allow,
        deny=settings.deny,
        setup=settings.setup,
        image=settings.image or os.environ.get("AGENT_BOX_IMAGE") or None,
        limits=_limits(settings),
    )


def choose_model(settings: ModelSettings, config: UserConfig) -> Model:
    if not (settings.model or os.environ.get("AGENT_BOX_MODEL")):
        settings = replace(settings, model=config.model, base_url=settings.base_url or config.base_url)
    return open_model(settings, os.environ, config.models)


def _over(settings: Settings, kept: dict[str, Any]) -> Settings:
    if not kept:
        return settings
    model = {name: kept.get("model", {}).get(name) for name in asdict(settings.model)}
    if settings.model.model and _provider(settings.model.model) != _provider(model.get("model") or ""):
        model.pop("base_url", None)  # another provider's key must not go there
    model |= {name: value for name, value in asdict(settings.model).items() if value is not None}
    open_choices: dict[str, Any] = {name: kept.get(name) for name in _KEPT if getattr(settings, name) is None}
    return replace(settings, model=ModelSettings(**model), **open_choices)


def _provider(model: str) -> str:
    return model.partition("/")[0].strip().lower()


def _limits(settings: Settings) -> dict[str, float]:
    limits = {
        "steps": settings.max_steps,
        "tokens": settings.token_budget,
        "cost_usd": settings.cost_budget,
        "seconds": settings.time_budget,
    }
    return {name: value for name, value in limits.items() if value is not None}


def _summariser(settings: Settings, loaded: LoadedPolicy, main: Model) -> Model | None:
    name = settings.summary_model or loaded.config.summary_model
    if not name:
        return None
    configured = None if settings.model.model or os.environ.get("AGENT_BOX_MODEL") else loaded.config.base_url
    base_url = (settings.model.base_url or configured) if _provider(name) == main.info.provider else None
    return _permitted(choose_model(ModelSettings(name, base_url), loaded.config), loaded)


def _permitted(model: Model, loaded: LoadedPolicy) -> Model:
    loaded.check_model(f"{model.info.provider}/{model.info.name}", str(model.info.settings["base_url"].value))
    return model


def _check_prices(policy: Policy, *models: Model | None) -> None:
    for model in filter(None, models):
        if policy.limits.cost_usd and model.info.price is None:
            raise UsageError(
                f"There is a cost budget, but no known price for {model.info.provider}/{model.info.name}; "
                "give its prices in your config, or use --token-budget instead."
            )


def _box(loaded: LoadedPolicy, source: Source, secrets: dict[str, str], set_up: "SetUp | None") -> EnvironmentSpec:
    policy, sandbox = loaded.policy, loaded.policy.sandbox
    caps = Caps(sandbox.memory, sandbox.cpus, sandbox.pids, sandbox.runtime)
    options = Options(caps, policy.mode == "read-only", egress.variables(os.environ) | sandbox.env)
    return EnvironmentSpec(image_spec(loaded, source), options, policy.guarded(), secrets, set_up)


def _set_up(policy: Policy, secrets: dict[str, str], home: Home, rebuild: bool) -> "SetUp | None":
    if not policy.sandbox.setup:
        return None
    from agent_box.runner.environment.setup.run import SetUp

    return SetUp(policy, secrets, home.make("setups"), rebuild)
