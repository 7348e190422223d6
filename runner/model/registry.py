"""From settings, the user's config and environment variables to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote, urlsplit

from agent_box.runner.model import defaults
from agent_box.runner.model.access import access, is_url
from agent_box.runner.model.adapter import HttpModel
from agent_box.runner.model.catalog import Listing, look_up
from agent_box.runner.model.config import ModelConfig, Override
from agent_box.runner.model.effort import first_effort
from agent_box.runner.model.http import is_loopback
from agent_box.runner.model.prices import Tariff
from agent_box.runner.model.providers import (
    AZURE,
    AZURE_HOSTS,
    COMPATIBLE_CHAT,
    PROVIDERS,
    SHARED_KEY_VARIABLE,
    Provider,
)
from agent_box.runner.model.target import Target
from agent_box.runner.model.types import ModelInfo, Setting
from agent_box.runner.util.errors import OptionError, UsageError

_NO_CONFIG = ModelConfig()


@dataclass(frozen=True)
class ModelSettings:
    """The caller's choice of model and its settings. What is left as None gets the provider's default."""

    model: str | None = None  # PROVIDER/NAME
    base_url: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    reasoning: str | None = None  # an effort, in the provider's own words


_NO_CHOICE = ModelSettings()


def key_variables(config: ModelConfig = _NO_CONFIG) -> frozenset[str]:
    """Returns the names of all variables that may hold a model's key, with those that fill in headers."""
    names = (name for each in (*PROVIDERS, *config.providers) for name in each.secret_variables)
    return frozenset({SHARED_KEY_VARIABLE, *names})


def open_model(
    settings: ModelSettings,
    environ: Mapping[str, str],
    config: ModelConfig = _NO_CONFIG,
    configured: ModelSettings = _NO_CHOICE,
) -> HttpModel:
    """Makes the model that the settings name, else AGENT_BOX_MODEL, the user's config, or a key that is set.

    `configured` has the config's `model` and `base_url`. Nothing connects until the first request. Raises `UsageError`
    for settings that cannot work.
    """
    providers = config.all_providers()
    named = (settings.model or environ.get("AGENT_BOX_MODEL") or configured.model or "").strip()
    provider, name = parse_model(named or _model_by_key(environ, providers), providers)
    _check_counts(settings)
    base_url = settings.base_url or _configured_address(provider, configured, environ, providers)
    way = access(provider, base_url, "--base-url" if settings.base_url else "the base_url in your config", environ)
    built_in = any(each.name == provider.name and each.base_url == provider.base_url for each in PROVIDERS)
    own_address = built_in and not way.address_variable
    origins = {
        "model": _setting(f"{provider.name}/{name}", named),
        "base_url": Setting(way.peer.address, "caller" if base_url else "default" if own_address else "config"),
    }
    if way.address_variable:
        origins["base_url_variable"] = Setting(way.address_variable, "config")
    if config.stall_seconds:
        origins["stall_timeout"] = Setting(config.stall_seconds, "config")
    provider = _recognised(provider, way.peer.address)
    override = config.override(provider.name, name)
    info = _info(provider, name, settings, override)
    effort, notices = first_effort(provider, name, settings.reasoning)
    origins["reasoning"] = _setting(effort, settings.reasoning)
    if configured.base_url and own_address and not base_url:
        notices += (
            f"The base_url in your config is only for your default model's provider, so {provider.name} is reached at "
            f"{way.peer.address}. To change that, pass --base-url or set providers.{provider.name}.base_url.",
        )
    info = replace(info, settings={**origins, **info.settings}, notices=(*info.notices, *notices))
    return _speaking(Target(provider, info, way, effort, config.stall_seconds, override.vision))


def provider_of(model: str) -> str:
    """Returns the first part of PROVIDER/NAME."""
    return model.partition("/")[0].strip().lower()


def _configured_address(
    provider: Provider, configured: ModelSettings, environ: Mapping[str, str], providers: Sequence[Provider]
) -> str | None:
    """Returns the config's `base_url` if it is for this provider, which is the one used when no model is named.

    It holds for all of that provider's models. Another provider's key must not go there.
    """
    if not configured.base_url:
        return None
    try:
        usual = configured.model or _model_by_key(environ, providers)
    except UsageError:  # no key chooses a model
        return None
    if provider_of(usual) != provider.name:
        return None
    if not is_url(configured.base_url.strip()):
        raise UsageError("The base_url in your config is not a valid http:// or https:// URL; correct it.")
    return configured.base_url


def _speaking(target: Target) -> HttpModel:
    """Makes the model for the provider's dialect, loading only that dialect's code."""
    peer = target.access.peer
    if target.provider.dialect == "messages":
        from agent_box.runner.model.messages_request import MessagesWriter
        from agent_box.runner.model.messages_stream import MessagesReader

        on_vertex = f"/publishers/anthropic/models/{quote(target.info.name, safe='@')}:streamRawPredict"
        path = on_vertex if target.provider.on_vertex else "/messages"
        return HttpModel(target, path, MessagesWriter(target), lambda: MessagesReader(peer))
    if target.provider.dialect == "responses":
        from agent_box.runner.model.responses_request import ResponsesWriter
        from agent_box.runner.model.responses_stream import ResponsesReader

        return HttpModel(target, "/responses", ResponsesWriter(target), lambda: ResponsesReader(peer))
    from agent_box.runner.model.chat_request import ChatWriter
    from agent_box.runner.model.chat_stream import ChatReader
    from agent_box.runner.model.think import ThinkHabit

    echo = target.provider.chat.echo
    habit = ThinkHabit()
    return HttpModel(target, "/chat/completions", ChatWriter(target), lambda: ChatReader(peer, echo, habit))


def _recognised(provider: Provider, address: str) -> Provider:
    """A provider that is only an address takes on the ways and prices of whoever is known to be there."""
    host = urlsplit(address).hostname or ""
    if provider.local or provider.chat != COMPATIBLE_CHAT or is_loopback(host):
        return provider
    hosted = (each for each in PROVIDERS if urlsplit(each.base_url or "").hostname == host)
    known = AZURE if host.endswith(AZURE_HOSTS) else next(hosted, None)
    if known is None:
        return replace(provider, seller=provider.seller or (address if address.startswith("https:") else None))
    return replace(provider, chat=known.chat, cache_key=known.cache_key, seller=provider.seller or known.seller)


def _info(provider: Provider, name: str, settings: ModelSettings, override: Override) -> ModelInfo:
    all_given = override.price and (settings.context_window or override.context_window)
    listing = look_up(provider.seller, name) if provider.seller and not all_given else Listing()
    usual_window = max(listing.family_window, ModelInfo.context_window)
    window = _first(settings.context_window, override.context_window, listing.window, usual_window)
    assert isinstance(window.value, int)
    usual_cap = defaults.output_cap(provider.dialect, name, window.value)
    cap = _first(settings.max_output_tokens, override.max_output_tokens, None, usual_cap)
    assert isinstance(cap.value, int | None)
    tariff = Tariff.flat(override.price) if override.price else listing.tariff
    price = Setting(str(tariff), "config" if override.price else "genai-prices") if tariff else Setting(None, "default")
    origins = {"context_window": window, "max_output_tokens": cap, "price": price}
    info = ModelInfo(provider.name, name, window.value, origins, cap.value, tariff)
    if tariff and window.origin not in ("caller", "config"):  # who names a window wants all of it
        info = replace(info, price_rises_at=tariff.rises_at())
    if window.origin == "default" and window.value == listing.family_window:
        notice = (
            f"genai-prices lists no window for {name}, so it gets that of {listing.relative}: {window.value:,} tokens. "
            "Give --context-window if that is wrong."
        )
        info = replace(info, notices=(notice,))
    return info


def _first(caller: int | None, config: int | None, listed: int | None, default: int | None) -> Setting:
    choices = Setting(caller, "caller"), Setting(config, "config"), Setting(listed, "genai-prices")
    return next((choice for choice in choices if choice.value), Setting(default, "default"))


def _setting(value: str | int | None, given: object) -> Setting:
    return Setting(value, "caller" if given else "default")


def _model_by_key(environ: Mapping[str, str], providers: Sequence[Provider]) -> str:
    keyed = [provider for provider in providers if environ.get(provider.key_variable, "").strip()]
    keyed += [each for each in providers if each.key_command or environ.get(each.variables.token, "").strip()]
    for provider in keyed:
        if provider.default_model:
            return f"{provider.name}/{provider.default_model}"
    if keyed:
        source = keyed[0].key_command or keyed[0].key_variable
        raise UsageError(f"{source} is set but no model is named; pass --model {keyed[0].name}/NAME.")
    variables = ", ".join(provider.key_variable for provider in providers if provider.default_model)
    raise UsageError(
        f"No model is chosen; pass --model PROVIDER/NAME, set a provider's key ({variables}), "
        "or try `agent-box demo`, which needs no key."
    )


def parse_model(model: str, providers: Sequence[Provider]) -> tuple[Provider, str]:
    """Splits PROVIDER/NAME. Raises `OptionError` unless the provider is among these."""
    prefix, slash, name = model.partition("/")
    by_name = {provider.name: provider for provider in providers}
    provider = by_name.get(prefix.lower())
    if provider is None:
        from difflib import get_close_matches

        nearest = get_close_matches(prefix.lower(), by_name, n=1)
        cause = f"There is no provider {prefix!r}" if slash else f"The model {model!r} names no provider"
        hint = f"did you mean {nearest[0]!r}?" if nearest and slash else f"choose from {', '.join(by_name)}."
        raise OptionError(f"{cause}, and ", "--model", f" takes PROVIDER/NAME; {hint}")
    if not name.strip() or not name.isprintable():
        raise OptionError(f"The model {model!r} has no usable name; pass ", "--model", f" {provider.name}/NAME.")
    return provider, name.strip()


def _check_counts(settings: ModelSettings) -> None:
    counts = {"--context-window": settings.context_window, "--max-output-tokens": settings.max_output_tokens}
    for flag, count in counts.items():
        if count is not None and count < 1:
            raise UsageError(f"{flag} is {count}; give a positive number of tokens.")
