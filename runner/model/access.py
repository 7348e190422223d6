"""A provider's address, key and headers, checked and filled in from the environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from agent_box.runner.model.failures import Peer
from agent_box.runner.model.key_command import fetched_keys
from agent_box.runner.model.providers import KEY, PLACEHOLDER, PROVIDERS, SHARED_KEY_VARIABLE, Provider
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.masking import MIN_KEY

_CREDENTIAL = re.compile("key|auth|token|secret|password|cookie")  # in a header's name


@dataclass(frozen=True)
class Access:
    """How to reach a provider, with the `Peer` that messages name in place of its URL."""

    provider: Provider
    peer: Peer
    address_variable: str | None  # the vendor's variable, if the address came from there
    key: str = field(repr=False)  # empty if there is none, or if a command gives it
    _url: str = field(repr=False)  # as given, so it may hold credentials
    _values: Mapping[str, str] = field(repr=False)  # of the placeholders
    _vendors_headers: Mapping[str, str] = field(repr=False)
    _bearer: bool

    def url(self, key: str) -> str:
        """Returns the base URL, with the provider's query."""
        parts = urlsplit(self._url)
        query = urlencode(_filled(self.provider.query, {**self._values, KEY: key}))
        return parts._replace(query="&".join(filter(None, (parts.query, query)))).geturl()

    def headers(self, key: str) -> dict[str, str]:
        """Returns the headers, by lower-case name."""
        provider = self.provider
        usual = {"anthropic-version": "2023-06-01"} if provider.dialect == "messages" else {}
        if key and KEY not in provider.placeholders:
            usual |= {"authorization": f"Bearer {key}"} if self._bearer else {"x-api-key": key}
        own = _filled(provider.headers, {**self._values, KEY: key})
        return usual | dict(self._vendors_headers) | {name.lower(): value.strip() for name, value in own.items()}


def access(provider: Provider, base_url: str | None, given_by: str, environ: Mapping[str, str]) -> Access:
    """Works out how to reach a provider. `given_by` names the source of `base_url`, for messages.

    Raises `UsageError` if its address, key or a variable is missing or unusable.
    """
    url, address_variable = _base_url(provider, base_url, environ)
    vendors = provider.variables.read_headers(environ)
    source, key = _key(provider, environ, optional=bool(vendors.keys() & {"authorization", "x-api-key"}))
    values = {name: _variable(provider, name, environ) for name in provider.placeholders - {KEY}}
    headers = vendors | _filled(provider.headers, values | {KEY: key})
    credentials = [_bare(value) for name, value in headers.items() if _CREDENTIAL.search(name.lower())]
    address_source = given_by if base_url else address_variable or _source_of_own_address(provider)
    peer = _peer(url, address_source, source, [key, *values.values(), *credentials])
    bearer = provider.dialect != "messages" or provider.on_vertex or source == provider.variables.token
    return Access(provider, peer, address_variable, key, url, values, vendors, bearer)


def indirect_keys(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the keys that are no variable's whole value, by source: those from commands and in custom headers."""
    in_headers = {
        f"{variables.custom_headers}:{name}": _bare(value)
        for variables in (provider.variables for provider in PROVIDERS)
        for name, value in variables.custom_lines(environ)
        if _CREDENTIAL.search(name) and len(_bare(value)) >= MIN_KEY
    }
    return in_headers | fetched_keys()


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


def _filled(pairs: tuple[tuple[str, str], ...], values: Mapping[str, str]) -> dict[str, str]:
    return {name: re.sub(PLACEHOLDER, lambda found: values[found[1]], text) for name, text in pairs}


def _bare(credential: str) -> str:
    return re.sub(r"(?i)^\s*(bearer|basic)\b", "", credential).strip()


def _base_url(provider: Provider, given: str | None, environ: Mapping[str, str]) -> tuple[str, str | None]:
    """Returns the address, and the vendor's variable if it came from there."""
    vendors = None if given else provider.variables.read_address(environ)
    variable = provider.variables.address if vendors else None
    url = (given or vendors or provider.base_url or "").strip()
    if not url:
        raise UsageError(
            f"{provider.name!r} has no address of its own; pass --base-url, such as http://localhost:8000/v1, "
            f"or keep one with `agent-box config set providers.{provider.name}.base_url URL`."
        )
    if not is_url(url):  # not quoted, since credentials can't be told apart in it
        example = "http://localhost:8000/v1"
        raise UsageError(f"{variable or '--base-url'} is not a valid http:// or https:// URL; write it like {example}.")
    return url, variable


def _source_of_own_address(provider: Provider) -> str:
    if any(each.base_url == provider.base_url for each in PROVIDERS):
        return f"{provider.name}'s default address (--base-url overrides it)"
    return f"providers.{provider.name}.base_url in your config"


def _key(provider: Provider, environ: Mapping[str, str], optional: bool) -> tuple[str, str]:
    """Returns the key's source, to name in messages, and the key if a variable holds it."""
    if provider.key_command:
        return str(provider.key_command), ""
    for variable in (provider.key_variable, provider.variables.token, SHARED_KEY_VARIABLE):
        if key := environ.get(variable, "").strip():
            if not re.fullmatch(r"[!-~]+", key):
                raise UsageError(
                    f"{variable} holds a space, a line break or a non-ASCII character, so it cannot go in a header; "
                    "set it to the key alone."
                )
            return variable, key
    if (provider.needs_key and not optional) or KEY in provider.placeholders:
        raise UsageError(f"There is no key for {provider.name}; set {provider.key_variable} or {SHARED_KEY_VARIABLE}.")
    return provider.variables.custom_headers if optional else provider.key_variable, ""


def _variable(provider: Provider, name: str, environ: Mapping[str, str]) -> str:
    value = environ.get(name, "").strip()
    if not value:
        raise UsageError(f"providers.{provider.name} in your config uses {name}, which is not set; set it.")
    if not re.fullmatch(r"[ -~]+", value):
        raise UsageError(f"{name} holds a line break or a non-ASCII character, so it cannot be sent; correct it.")
    return value


def is_public_field(name: str) -> bool:
    """Whether a field of an address's query is known to hold no credential."""
    return "version" in name


def _peer(url: str, address_source: str, variable: str, secrets: list[str]) -> Peer:
    """Describes the server for messages.

    Credentials may sit before the host or in the query, so the address shows neither.
    """
    parts = urlsplit(url)
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    in_query = (value for name, value in parse_qsl(parts.query) if not is_public_field(name))
    hidden = (*secrets, unquote(parts.password or parts.username or ""), *in_query)
    return Peer(address, variable, hidden, address_source)
