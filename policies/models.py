"""The organisation's list of allowed models and addresses."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer
from agent_box.policies.spelling import quoted


def check_model(layers: Sequence[Layer], name: str, address: str, key: str = "model") -> None:
    """Raises `PolicyError` unless the organisation allows the model's name and address.

    Names are checked only if some are listed, and so are addresses. `key` is the setting that chose the model.
    """
    for layer in layers:
        if layer.kind != "organisation":
            continue
        addresses = [each for each in layer.models if "://" in each]
        names = _names(layer)
        start = f"{layer.origin('models')}: models: the organisation's policy does not allow"
        if names and not _is_among(name, names):
            fixes = [_how_to_choose(key, names), *([_how_to_choose("base_url", addresses)] if addresses else [])]
            raise PolicyError(f"{start} {quoted(name)}; {', and '.join(fixes)}.")
        if addresses and not any(_is_under(address, each) for each in addresses):
            # The address is not shown, because it may hold a password.
            raise PolicyError(f"{start} the address of {quoted(name)}; {_how_to_reach(key, name, addresses)}.")


def models_on_offer(layers: Sequence[Layer], known: Sequence[str]) -> list[str]:
    """Returns the names to suggest: those that the organisation allows, among its own and the `known` ones.

    One of its own that has a wildcard is suggested up to there, as `ollama/` for `ollama/*`.
    """
    lists = [names for layer in layers if layer.kind == "organisation" and (names := _names(layer))]
    own = (re.sub(r"[*?\[].*", "", name) for names in lists for name in names)
    candidates = dict.fromkeys(filter(None, (*own, *known)))
    return [name for name in candidates if all(_is_among(name, names) for names in lists)]


def _how_to_choose(key: str, allowed: Sequence[str]) -> str:
    return f"give --{key.replace('_', '-')} or `agent-box config set {key}` one of {', '.join(allowed)}"


def _how_to_reach(key: str, name: str, allowed: Sequence[str]) -> str:
    if key == "model":
        return _how_to_choose("base_url", allowed)
    setting = f"providers.{name.partition('/')[0]}.base_url"  # --base-url is only for the main model's provider
    return f"give another --summary-model, or set {setting} in your config to one of {', '.join(allowed)}"


def _names(layer: Layer) -> list[str]:
    return [each for each in layer.models if "://" not in each]


def _is_among(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), each.lower()) for each in patterns)


def _is_under(address: str, allowed: str) -> bool:
    try:
        scheme, host, port, path = _parts(address)
        allowed_scheme, allowed_host, allowed_port, prefix = _parts(allowed)
    except ValueError:
        return False
    same_origin = (scheme, port) == (allowed_scheme, allowed_port) and fnmatchcase(host, allowed_host)
    return same_origin and path.startswith(prefix) and ".." not in path.split("/") and "\\" not in address


def _parts(address: str) -> tuple[str, str, str, str]:
    parts = urlsplit(address.strip())
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return parts.scheme, parts.hostname or "", str(port), unquote(parts.path).rstrip("*").rstrip("/") + "/"
