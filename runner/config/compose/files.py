"""Reads Compose files into one entry for each service."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent_box.policies.documents import Document, read_document
from agent_box.policies.errors import PolicyError
from agent_box.policies.spelling import quoted
from agent_box.runner.config.compose.variables import fill
from agent_box.runner.config.files import File, RepoFiles, Unreadable

NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")  # in Compose's own order
_MOST_EXTENSIONS = 10
_ADDED_UP = ("volumes", "ports", "expose")


@dataclass
class Entry:
    """One service's keys. Each is taken once, so that what is left was not used."""

    name: str
    document: Document  # the last that described it
    keys: dict[str, Any]
    unread: set[str] = field(default_factory=set)  # the host's variables that it asks for

    def text(self, key: str) -> str | None:
        """Takes a single value."""
        value = self.keys.pop(key, None)
        return None if value is None else self.filled(value, key)

    def items(self, key: str) -> list[Any]:
        """Takes a list. A single value counts as a list of one, and a mapping as one of its keys."""
        value = self.keys.pop(key, None)
        if value is None:
            return []
        return list(value) if isinstance(value, list | dict) else [value]

    def variables(self, value: Any, key: str) -> dict[str, str]:
        """Reads variables. One without a value would come from the host, and so stays unset."""
        given = as_mapping(value)
        if given is None:
            raise self.error(key, "write NAME: VALUE pairs, or a list of NAME=VALUE.")
        self.unread.update(name for name, each in given.items() if each is None)
        return {name: self.filled(each, key) for name, each in given.items() if each is not None}

    def filled(self, value: Any, key: str) -> str:
        """Returns a single value with its variables filled in."""
        if not isinstance(value, str):
            raise self.error(key, "this takes text here, not a list or a mapping.")
        try:
            return fill(value, self.unread)
        except ValueError as error:
            raise self.error(key, str(error)) from None

    def error(self, key: str, cause: str) -> PolicyError:
        """Makes an error that names the file, the line and one of the service's keys."""
        return self.document.error(("services", self.name, *filter(None, [key])), cause)


@dataclass(frozen=True)
class Compose:
    """The services of one or more Compose files."""

    entries: dict[str, Entry]
    files: dict[Path, File]
    notes: list[str]

    @property
    def name(self) -> str:
        """The first file's name, for messages."""
        return next(iter(self.files.values())).name


def read_compose(paths: Sequence[Path], files: RepoFiles, named_by: str) -> Compose:
    """Reads Compose files, each laid over those before. `named_by` starts the message for one that is missing."""
    compose = Compose({}, {}, [])
    for path in paths:
        try:
            file = compose.files[path] = files.read(path)
        except Unreadable as error:
            raise PolicyError(
                f"{named_by}: {quoted(files.name(path))} {error}; name a Compose file in the repo."
            ) from None
        document = read_document(file.data, file.name, foreign=True)
        for name, keys in _services(document).items():
            earlier = compose.entries[name].keys if name in compose.entries else {}
            compose.entries[name] = Entry(name, document, _laid_over(earlier, keys))
        if document.data.get("include"):
            compose.notes.append(f"{file.name}: `include` is ignored, so the services of those files are not started.")
    return compose


def as_mapping(value: Any) -> dict[str, Any] | None:
    """Returns variables by name, whichever way they are written; None if they are neither a mapping nor a list."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return {name: text if equals else None for name, equals, text in (each.partition("=") for each in value)}
    return dict(value or {}) if isinstance(value, dict | None) else None


def _services(document: Document) -> dict[str, dict[str, Any]]:
    if not (isinstance(document.data, dict) and isinstance(document.data.get("services") or {}, dict)):
        raise document.error(("services",), "this is no Compose file; it needs `services`, with each under its name.")
    services = {}
    for name, keys in (document.data.get("services") or {}).items():
        if not isinstance(keys, dict | None):
            raise document.error(("services", name), "this is no service; give it keys, such as `image`.")
        services[name] = {key.lower(): value for key, value in (keys or {}).items() if value is not None}
    return {name: _extended(document, services, name) for name in services}


def _extended(document: Document, services: dict[str, dict[str, Any]], name: str) -> dict[str, Any]:
    """Returns a service's keys with those that it extends. One in another file is left, to be named as ignored."""
    keys = services[name]
    for _ in range(_MOST_EXTENSIONS):
        extends = keys.get("extends")
        base = extends.get("service") if isinstance(extends, dict) and not extends.get("file") else extends
        if not isinstance(base, str):
            return keys
        if base not in services:
            raise document.error(
                ("services", name, "extends"), f"there is no service {quoted(base)}; correct the name."
            )
        keys = _laid_over(services[base], {key: value for key, value in keys.items() if key != "extends"})
    raise document.error(("services", name, "extends"), "these services extend each other; remove one `extends`.")


def _laid_over(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    keys = lower | upper
    for key in lower.keys() & upper.keys():
        below, above = lower[key], upper[key]
        if key in ("environment", "depends_on"):
            below, above = as_mapping(below), as_mapping(above)
        if isinstance(below, dict) and isinstance(above, dict):
            keys[key] = below | above
        elif key in _ADDED_UP and isinstance(below, list) and isinstance(above, list):
            keys[key] = below + above
    return keys
