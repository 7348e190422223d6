"""Chooses a session's models, within what the organisation and the budget allow."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.config.settings import Settings
from agent_box.runner.config.user import UserConfig
from agent_box.runner.model.access import is_public_field
from agent_box.runner.model.adapter import HttpModel
from agent_box.runner.model.registry import ModelSettings, open_model, provider_of
from agent_box.runner.model.supplied import CallersModel, NoModel
from agent_box.runner.model.types import Model
from agent_box.runner.util.errors import UsageError


@dataclass(frozen=True)
class Models:
    """The model that answers, and the one that writes summaries if that is another."""

    main: Model
    summariser: Model | None = None
    # The addresses that vendors' variables have given this session, by variable and without credentials.
    addresses: Mapping[str, str] = field(default_factory=dict)
    notices: tuple[str, ...] = ()

    @property
    def name(self) -> str | None:
        """The main model as PROVIDER/NAME; None if the session has none."""
        return None if isinstance(self.main, NoModel) else _name(self.main)

    def as_chosen(self, chosen: ModelSettings, config: UserConfig) -> ModelSettings:
        """Returns the choice that led to these, with the name and any address of the config's filled in."""
        if isinstance(self.main, NoModel):  # a resume then needs the one that was asked for, or the default
            return chosen
        address = self.main.info.settings.get("base_url")
        given = None
        if address and address.origin == "caller":
            given = chosen.base_url or with_credentials(str(address.value), config.base_url)
        return replace(chosen, model=self.name, base_url=given)

    def check(self, loaded: LoadedPolicy) -> None:
        """Raises if the organisation does not allow a model, or if a cost budget could not be kept for one."""
        for model in filter(None, (self.main, self.summariser)):
            if not isinstance(model, CallersModel | NoModel):
                check_allowed(model, loaded, "model" if model is self.main else "summary_model")
            if loaded.policy.limits.cost_usd and model.info.price is None and not isinstance(model, NoModel):
                raise UsageError(
                    f"There is a cost budget, but no known price for {_name(model)}; "
                    "give its prices in your config, or use --token-budget instead."
                )

    async def aclose(self) -> None:
        """Closes their connections."""
        for model in filter(None, (self.main, self.summariser)):
            await model.aclose()


def choose_models(
    settings: Settings, loaded: LoadedPolicy, supplied: Model | None = None, addresses: Mapping[str, str] | None = None
) -> Models:
    """Returns the models that the settings name, unless the caller has `supplied` one.

    The session's earlier `addresses` stand in for variables that are no longer set, or a gateway's key and the
    conversation would go to the vendor's public host.
    """
    addresses = dict(addresses or {})
    if supplied is not None:
        models = Models(supplied if isinstance(supplied, NoModel) else CallersModel(supplied), addresses=addresses)
        models.check(loaded)
        return models
    unset = {name: address for name, address in addresses.items() if not os.environ.get(name, "").strip()}
    environ = {**os.environ, **unset}
    main = choose_model(settings.model, loaded.config, environ)
    summariser = _summariser(settings, loaded, main, environ)
    chosen = [main, summariser] if summariser else [main]
    used = {
        str(variable.value): str(model.info.settings["base_url"].value)
        for model in chosen
        if (variable := model.info.settings.get("base_url_variable"))
    }
    notices = (f"{name} is not set, so the session stays with {used[name]}." for name in used if name in unset)
    models = Models(main, summariser, addresses | used, tuple(notices))
    models.check(loaded)
    for model in chosen:  # now, so that a failure starts nothing and the key is masked from the first
        model.fetch_key()
    return models


def choose_model(settings: ModelSettings, config: UserConfig, environ: Mapping[str, str]) -> HttpModel:
    """Returns the model that the settings name, else AGENT_BOX_MODEL, the user's config, or a key that is set."""
    return open_model(settings, environ, config.models, ModelSettings(config.model, config.base_url))


def model_over(chosen: ModelSettings, recorded: dict[str, Any], base_urls: Mapping[str, str]) -> ModelSettings:
    """Fills in a choice of model from the recorded one. An address is only for its own provider's key."""
    fields = {name: recorded.get(name) for name in asdict(chosen)}
    if chosen.model:
        fields["base_url"] = base_urls.get(provider_of(chosen.model))
    fields |= {name: value for name, value in asdict(chosen).items() if value is not None}
    return ModelSettings(**fields)


def with_address_of(model: Mapping[str, Any], base_urls: Mapping[str, str]) -> Mapping[str, str]:
    """Adds a recorded choice of model's address to the addresses by provider."""
    if not (model.get("model") and model.get("base_url")):
        return base_urls
    return {**base_urls, provider_of(model["model"]): model["base_url"]}


def check_allowed(model: Model, loaded: LoadedPolicy, key: str) -> None:
    """Raises `PolicyError` unless the organisation allows the model that the setting `key` has chosen."""
    loaded.check_model(_name(model), str(model.info.settings["base_url"].value), key)


def without_credentials(address: str) -> str:
    """Returns an address as it may be recorded. Credentials can sit before the host or in the query."""
    fields = parse_qsl(address.strip().partition("?")[2])
    query = urlencode([(name, value) for name, value in fields if is_public_field(name)])
    return f"{_place(address)}?{query}" if query else _place(address)


def with_credentials(recorded: str, configured: str | None) -> str:
    """Returns the config's address, which has its credentials, if the recorded one was made from it."""
    if configured and recorded in (without_credentials(configured), _place(configured)):  # format 1 kept no query
        return configured
    return recorded


def _place(address: str) -> str:
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", address.strip()).rstrip("/")


def _name(model: Model) -> str:
    return f"{model.info.provider}/{model.info.name}"


def _summariser(settings: Settings, loaded: LoadedPolicy, main: Model, environ: Mapping[str, str]) -> HttpModel | None:
    name = settings.summary_model or loaded.config.summary_model
    if not name:
        return None
    base_url = settings.model.base_url if provider_of(name) == main.info.provider else None
    return choose_model(ModelSettings(name, base_url), loaded.config, environ)
