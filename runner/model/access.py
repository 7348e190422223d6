"""A provider's address, key and headers, checked and filled in from the environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from agent_box.runner.model.failures import Peer
from agent_box.runner.model.providers import KEY, PLACEHOLDER, SHARED_KEY_VARIABLE, Provider
from agent_box.runner.util.errors import UsageError


@dataclass(frozen=True)
class Access:
    """The URL and headers that reach a provider, with the `Peer` that messages name in their place."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    peer: Peer


def access(provider: Provider, base_url: str | None, environ: Mapping[str, str]) -> Access:
    """Works out how to reach a provider.

    Raises `UsageError` if its address, key or a variable is missing or unusable.
    """
    url = _base_url(provider, base_url)
    variable, key = _key(provider, environ)
    values = {name: _variable(provider, name, environ) for name in provider.placeholders - {KEY}} | {KEY: key}

    def filled(pairs: tuple[tuple[str, str], ...]) -> dict[str, str]:
        return {name: re.sub(PLACEHOLDER, lambda found: values[found[1]], text) for name, text in pairs}

    if query := filled(provider.query):
        parts = urlsplit(url)
        url = parts._replace(query="&".join(filter(None, (parts.query, urlencode(query))))).geturl()
    own = {name.lower(): value.strip() for name, value in filled(provider.headers).items()}
    credentials = [value for name, value in own.items() if re.search("key|auth|token|secret", name)]
    return Access(url, _usual_headers(provider, key) | own, _peer(url, variable, [*values.values(), *credentials]))


def is_url(url: str) -> bool:
    """Says whether the text is a usable http:// or https:// URL."""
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


def _usual_headers(provider: Provider, key: str) -> dict[str, str]:
    headers = {"anthropic-version": "2023-06-01"} if provider.dialect == "messages" else {}
    if not key or KEY in provider.placeholders:
        return headers
    return headers | ({"x-api-key": key} if provider.dialect == "messages" else {"authorization": f"Bearer {key}"})


def _base_url(provider: Provider, given: str | None) -> str:
    url = (given or provider.base_url or "").strip()
    if not url:
        raise UsageError(
            f"{provider.name!r} has no address of its own; pass --base-url, such as http://localhost:8000/v1."
        )
    if not is_url(url):  # not quoted, since credentials can't be told apart in it
        raise UsageError("--base-url is not a valid http:// or https:// URL; write it like http://localhost:8000/v1.")
    return url


def _key(provider: Provider, environ: Mapping[str, str]) -> tuple[str, str]:
    """Returns the variable to name in messages, and the key."""
    for variable in (provider.key_variable, SHARED_KEY_VARIABLE):
        if key := environ.get(variable, "").strip():
            if not re.fullmatch(r"[!-~]+", key):
                raise UsageError(
                    f"{variable} holds a space, a line break or a non-ASCII character, so it cannot go in a header; "
                    "set it to the key alone."
                )
            return variable, key
    if provider.needs_key or KEY in provider.placeholders:
        raise UsageError(f"There is no key for {provider.name}; set {provider.key_variable} or {SHARED_KEY_VARIABLE}.")
    return provider.key_variable, ""


def _variable(provider: Provider, name: str, environ: Mapping[str, str]) -> str:
    value = environ.get(name, "").strip()
    if not value:
        raise UsageError(f"providers.{provider.name} in your config uses {name}, which is not set; set it.")
    if not re.fullmatch(r"[ -~]+", value):
        raise UsageError(f"{name} holds a line break or a non-ASCII character, so it cannot be sent; correct it.")
    return value


def _peer(url: str, variable: str, secrets: list[str]) -> Peer:
    """Describes the server for messages.

    Credentials may sit before the host or in the query, so the address shows neither.
    """
    parts = urlsplit(url)
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    in_query = (value for name, value in parse_qsl(parts.query) if "version" not in name)
    return Peer(address, variable, (*secrets, unquote(parts.password or parts.username or ""), *in_query))
