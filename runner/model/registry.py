"""From settings and environment variables to a model, without any I/O."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, unquote, urlsplit

from agent_box.runner.errors import UsageError
from agent_box.runner.model.chat import ChatModel
from agent_box.runner.model.failures import Peer
from agent_box.runner.model.providers import OPENAI_CHAT, OPENAI_HOSTS, PROVIDERS, SHARED_KEY_VARIABLE, Provider
from agent_box.runner.model.target import Target
from agent_box.runner.model.types import Model, ModelInfo, Setting

_DIALECTS: Mapping[str, Callable[[Target], Model]] = {"chat": ChatModel}


@dataclass(frozen=True)
class ModelSettings:
    """The caller's choices. What is left as None gets the provider's default."""

    model: str | None = None  # PROVIDER/NAME
    base_url: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    reasoning: str | None = None  # an effort, in the provider's own words


def key_variables() -> frozenset[str]:
    """The names of all variables that may hold a model's key."""
    return frozenset({SHARED_KEY_VARIABLE, *(provider.key_variable for provider in PROVIDERS)})


def open_model(settings: ModelSettings, environ: Mapping[str, str], providers: Sequence[Provider] = PROVIDERS) -> Model:
    """Raises `UsageError` for settings that cannot work. Nothing connects until the first request."""
    named = (settings.model or environ.get("AGENT_BOX_MODEL", "")).strip()
    provider, name = _parse_model(named or _model_by_key(environ, providers), providers)
    _check_counts(settings)
    url = _base_url(provider, settings.base_url)
    variable, key = _key(provider, environ)
    peer = _peer(url, variable, key)
    if provider.base_url is None and (urlsplit(url).hostname or "").endswith(OPENAI_HOSTS):
        provider = replace(provider, chat=OPENAI_CHAT)
    window = settings.context_window or ModelInfo.context_window
    origins = {
        "model": _setting(f"{provider.name}/{name}", named),
        "base_url": _setting(peer.address, settings.base_url),
        "context_window": _setting(window, settings.context_window),
        "max_output_tokens": _setting(settings.max_output_tokens, settings.max_output_tokens),
        "reasoning": _setting(settings.reasoning, settings.reasoning),
    }
    info = ModelInfo(provider.name, name, window, origins)
    target = Target(provider, info, peer, url, key, settings.max_output_tokens, settings.reasoning)
    return _DIALECTS[provider.dialect](target)


def _setting(value: str | int | None, given: object) -> Setting:
    return Setting(value, "caller" if given else "default")


def _model_by_key(environ: Mapping[str, str], providers: Sequence[Provider]) -> str:
    keyed = [provider for provider in providers if environ.get(provider.key_variable, "").strip()]
    for provider in keyed:
        if provider.default_model:
            return f"{provider.name}/{provider.default_model}"
    if keyed:
        _check_dialect(keyed[0])
        raise UsageError(f"{keyed[0].key_variable} is set but no model is named; pass --model {keyed[0].name}/NAME.")
    variables = ", ".join(provider.key_variable for provider in providers if provider.default_model)
    raise UsageError(
        f"No model is chosen; pass --model PROVIDER/NAME, set a provider's key ({variables}), "
        "or try `agent-box demo`, which needs no key."
    )


def _parse_model(model: str, providers: Sequence[Provider]) -> tuple[Provider, str]:
    prefix, slash, name = model.partition("/")
    by_name = {provider.name: provider for provider in providers}
    provider = by_name.get(prefix.lower())
    if provider is None:
        from difflib import get_close_matches

        nearest = get_close_matches(prefix.lower(), by_name, n=1)
        cause = f"There is no provider {prefix!r}" if slash else f"The model {model!r} names no provider"
        hint = f"did you mean {nearest[0]!r}?" if nearest and slash else f"choose from {', '.join(by_name)}."
        raise UsageError(f"{cause}, and --model takes PROVIDER/NAME; {hint}")
    _check_dialect(provider)
    if not name.strip() or not name.isprintable():
        raise UsageError(f"The model {model!r} has no usable name; pass --model {provider.name}/NAME.")
    return provider, name.strip()


def _check_dialect(provider: Provider) -> None:
    if provider.dialect not in _DIALECTS:
        raise UsageError(
            f"This version does not speak the {provider.dialect.title()} API that {provider.name!r} uses; pass "
            f"--model openai-compatible/NAME --base-url {provider.base_url}, with the key in {SHARED_KEY_VARIABLE}."
        )


def _check_counts(settings: ModelSettings) -> None:
    counts = {"--context-window": settings.context_window, "--max-output-tokens": settings.max_output_tokens}
    for flag, count in counts.items():
        if count is not None and count < 1:
            raise UsageError(f"{flag} is {count}; give a positive number of tokens.")


def _base_url(provider: Provider, given: str | None) -> str:
    url = (given or provider.base_url or "").strip()
    if not url:
        raise UsageError(
            f"{provider.name!r} has no address of its own; pass --base-url, such as http://localhost:8000/v1."
        )
    if not _is_url(url):  # not quoted, since credentials can't be told apart in it
        raise UsageError("--base-url is not a valid http:// or https:// URL; write it like http://localhost:8000/v1.")
    return url


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        return (
            parts.scheme in ("http", "https")
            and bool(host)
            and parts.port != 0
            and url.isprintable()
            and " " not in url
        )
    except ValueError:
        return False


def _key(provider: Provider, environ: Mapping[str, str]) -> tuple[str, str]:
    """The variable to name in messages, and the key."""
    for variable in (provider.key_variable, SHARED_KEY_VARIABLE):
        if key := environ.get(variable, "").strip():
            if not re.fullmatch(r"[!-~]+", key):
                raise UsageError(
                    f"{variable} holds a space, a line break or a non-ASCII character, so it cannot go in a header; "
                    "set it to the key alone."
                )
            return variable, key
    if provider.needs_key:
        raise UsageError(f"There is no key for {provider.name}; set {provider.key_variable} or {SHARED_KEY_VARIABLE}.")
    return provider.key_variable, ""


def _peer(url: str, variable: str, key: str) -> Peer:
    """Credentials may sit before the host or in the query, so the address shows neither."""
    parts = urlsplit(url)
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    in_query = (value for name, value in parse_qsl(parts.query) if "version" not in name)
    return Peer(address, variable, (key, unquote(parts.password or parts.username or ""), *in_query))
