"""Chooses a session's models, within what the organisation and the budget allow."""

import os
from dataclasses import dataclass, replace

from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.config.settings import Settings
from agent_box.runner.config.user import UserConfig
from agent_box.runner.model.registry import ModelSettings, open_model
from agent_box.runner.model.supplied import CallersModel, NoModel
from agent_box.runner.model.types import Model
from agent_box.runner.util.errors import UsageError


@dataclass(frozen=True)
class Models:
    """The model that answers, and the one that writes summaries if that is another."""

    main: Model
    summariser: Model | None = None

    @property
    def name(self) -> str | None:
        """The main model as PROVIDER/NAME; None if the session has none."""
        return None if isinstance(self.main, NoModel) else _name(self.main)

    def check(self, loaded: LoadedPolicy) -> None:
        """Raises if the organisation does not allow a model, or if a cost budget could not be kept for one."""
        for model in filter(None, (self.main, self.summariser)):
            if not isinstance(model, CallersModel | NoModel):
                loaded.check_model(_name(model), str(model.info.settings["base_url"].value))
            if loaded.policy.limits.cost_usd and model.info.price is None:
                raise UsageError(
                    f"There is a cost budget, but no known price for {_name(model)}; "
                    "give its prices in your config, or use --token-budget instead."
                )

    async def aclose(self) -> None:
        """Closes their connections."""
        for model in filter(None, (self.main, self.summariser)):
            await model.aclose()


def choose_models(settings: Settings, loaded: LoadedPolicy, supplied: Model | None = None) -> Models:
    """Returns the models that the settings name, unless the caller has `supplied` one."""
    if supplied is None:
        main = choose_model(settings.model, loaded.config)
        models = Models(main, _summariser(settings, loaded, main))
    else:
        models = Models(supplied if isinstance(supplied, NoModel) else CallersModel(supplied))
    models.check(loaded)
    return models


def choose_model(settings: ModelSettings, config: UserConfig) -> Model:
    """Returns the model that the settings name, else AGENT_BOX_MODEL, the user's config, or a key that is set."""
    if not _is_named(settings):
        settings = replace(settings, model=config.model, base_url=settings.base_url or config.base_url)
    return open_model(settings, os.environ, config.models)


def provider_of(model: str) -> str:
    """Returns the first part of PROVIDER/NAME."""
    return model.partition("/")[0].strip().lower()


def _name(model: Model) -> str:
    return f"{model.info.provider}/{model.info.name}"


def _is_named(settings: ModelSettings) -> bool:
    return bool(settings.model or os.environ.get("AGENT_BOX_MODEL"))


def _summariser(settings: Settings, loaded: LoadedPolicy, main: Model) -> Model | None:
    name = settings.summary_model or loaded.config.summary_model
    if not name:
        return None
    base_url = None
    if provider_of(name) == main.info.provider:  # then it is reached where the main model is
        base_url = settings.model.base_url or (None if _is_named(settings.model) else loaded.config.base_url)
    return choose_model(ModelSettings(name, base_url), loaded.config)
