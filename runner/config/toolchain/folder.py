"""A folder's manifests. One that can't be read counts as empty, and leaves a note."""

import json
import os
import posixpath
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from agent_box.policies.errors import PolicyError
from agent_box.runner.config.jsonc import read_jsonc
from agent_box.runner.config.toolchain.listing import Listing
from agent_box.runner.util.text import shorten
from agent_box.runner.workspace.source import Source

MAX_BYTES = 4 << 20


class Project:
    """What the folders of one workspace share while a proposal is made."""

    def __init__(self, source: Source, image: str | None) -> None:
        self.workspace = source.folder
        self.top = source.git_top or source.folder  # nothing above it is read
        self.image = image  # the one that the user named
        self.listing = Listing(source)
        self.notes: list[str] = []
        self.unusable: set[str] = set()  # the paths of files that could not be read
        self.pins_read: set[str] = set()  # the tools whose pinned version was looked for


class Folder:
    """Reads the manifests in one folder, which is given relative to the workspace and may lie above it."""

    def __init__(self, project: Project, inside: str) -> None:
        self.project = project
        self.inside = inside
        self._place = Path(os.path.normpath(project.workspace / inside))

    def upwards(self) -> Iterator["Folder"]:
        """Yields this folder and those above it, up to the top of the git repo."""
        for place in (self._place, *self._place.parents):
            if place.is_relative_to(self.project.top):
                inside = os.path.relpath(place, self.project.workspace)
                yield Folder(self.project, "" if inside == "." else inside)

    def path(self, name: str) -> str:
        """Returns a file's path from the workspace."""
        return posixpath.join(self.inside, name)

    def has(self, *names: str) -> bool:
        """Says whether any of the names exists."""
        return bool(self.first(*names))

    def first(self, *names: str) -> str:
        """Returns the first of the names that exists, or nothing."""
        return next((name for name in names if os.path.exists(self._place / name)), "")

    def below(self, *globs: str) -> list[str]:
        """Lists the files in and below the folder whose names match, relative to it."""
        paths = self.project.listing.paths(*globs, under=self.inside)
        return [path.removeprefix(self.path("")) for path in paths]

    def text(self, name: str) -> str:
        """Reads a file as text. Of a large one, such as a lockfile, it reads only the start."""
        content = self._bytes(name)
        return content.decode(json.detect_encoding(content), "replace").replace("\r\n", "\n").replace("\r", "\n")

    def rows(self, name: str) -> list[list[str]]:
        """Returns the words of each line, in lower case, without comments and empty lines."""
        return [words for line in self.text(name).lower().splitlines() if (words := line.partition("#")[0].split())]

    def toml(self, name: str) -> dict[str, Any]:
        """Reads a TOML file."""
        return self._parsed(name, "TOML", tomllib.loads)

    def json(self, name: str, *, comments: bool = False) -> dict[str, Any]:
        """Reads a JSON file that holds an object."""
        return self._parsed(name, "JSON", (lambda text: read_jsonc(text.encode(), name)) if comments else json.loads)

    def yaml(self, name: str) -> dict[str, Any]:
        """Reads a YAML file that holds a mapping."""
        return self._parsed(name, "YAML", lambda text: yaml.safe_load(text) or {})

    def xml(self, name: str) -> dict[str, Any]:
        """Reads an XML file as a flat mapping from each tag, in lower case, to its first text."""
        return self._parsed(name, "XML", _tags)

    def note(self, name: str, text: str) -> None:
        """Adds a note for the user about the file `name`."""
        self.project.notes.append(f"{self.path(name)} {text}")

    def reject(self, name: str, cause: str) -> None:
        """Records that a file can't be used, and why."""
        if self.path(name) not in self.project.unusable:
            self.project.unusable.add(self.path(name))
            self.note(name, f"{cause}, so its content was not used; correct it.")

    def pass_over(self, names: tuple[str, ...], tool: str) -> None:
        """Names each of the files that exists, as one that set-up doesn't use."""
        for name in filter(self.has, names):
            self.note(name, f"was passed over, since set-up uses {tool}; if that is wrong, change sandbox.setup.")

    def _bytes(self, name: str) -> bytes:
        if not os.path.lexists(self._place / name):
            return b""
        path = Path(os.path.realpath(self._place / name))
        if not path.is_relative_to(self.project.top):
            self.reject(name, "is a link that leads out of the repo")
        elif not os.path.isfile(path):
            self.reject(name, "is not a file")
        else:
            try:
                with open(path, "rb") as file:
                    return file.read(MAX_BYTES + 1)
            except OSError as error:
                self.reject(name, f"can't be read ({error.strerror})")
        return b""

    def _parsed(self, name: str, form: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        text = self.text(name)
        try:
            if len(text) > MAX_BYTES:
                raise ValueError("it is over 4 MiB")
            value = parse(text) if self.has(name) else {}
            if isinstance(value, dict):
                return value
            raise ValueError("it is not a mapping")
        except (ValueError, LookupError, RecursionError, ElementTree.ParseError, yaml.YAMLError, PolicyError) as error:
            self.reject(name, f"can't be read as {form} ({shorten(' '.join(str(error).split()), 160)})")
            return {}


def _tags(text: str) -> dict[str, str]:
    elements = reversed(list(ElementTree.fromstring(text.lstrip()).iter()))
    return {each.tag.rpartition("}")[2].lower(): (each.text or "").strip() for each in elements}


def table(data: Any, *keys: str) -> dict[str, Any]:
    """Returns the mapping that the keys lead to. Empty if one is missing, or holds something else."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def string(data: Any, *keys: str) -> str:
    """Returns the text that the keys lead to. Empty if one is missing, or holds something else."""
    value = table(data, *keys[:-1]).get(keys[-1])
    return value.strip() if isinstance(value, str) else ""


def strings(data: Any, *keys: str) -> tuple[str, ...]:
    """Returns the texts in the list that the keys lead to. Empty if one is missing, or holds something else."""
    value = table(data, *keys[:-1]).get(keys[-1])
    return tuple(each for each in value if isinstance(each, str)) if isinstance(value, list) else ()
