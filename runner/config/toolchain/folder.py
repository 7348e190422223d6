"""A folder's manifests. One that can't be read counts as empty, and leaves a note."""

import json
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

MAX_BYTES = 1 << 20


class Folder:
    """Reads the manifests in one folder of a workspace, and collects notes about them."""

    def __init__(self, workspace: Path, inside: str, notes: list[str]) -> None:
        self.inside = inside
        self.notes = notes
        self._workspace = Path(os.path.realpath(workspace))

    def has(self, *names: str) -> bool:
        """Says whether any of the names exists."""
        return any(os.path.exists(self._path(name)) for name in names)

    def matches(self, glob: str) -> bool:
        """Says whether any path matches the glob."""
        return any(self._path("").glob(glob))

    def text(self, name: str) -> str:
        """Reads a file as text. Of a large one, such as a lockfile, it reads only the start."""
        return self._bytes(name).decode("utf-8-sig", "replace").replace("\r\n", "\n")

    def first_word(self, *names: str) -> str:
        """Returns the first word, in lower case, of the first version file that has one."""
        lines = (line.partition("#")[0].split() for name in names for line in self.text(name).splitlines())
        return next((words[0].lower() for words in lines if words), "")

    def toml(self, name: str) -> dict[str, Any]:
        """Reads a TOML file."""
        return self._parsed(name, "TOML", tomllib.loads)

    def json(self, name: str) -> dict[str, Any]:
        """Reads a JSON file that holds an object."""
        return self._parsed(name, "JSON", json.loads)

    def ignores(self, name: str) -> bool:
        """Whether .gitignore plainly lists that folder."""
        return any(line.strip().removeprefix("**").strip("/") == name for line in self.text(".gitignore").splitlines())

    def note(self, name: str, text: str) -> None:
        """Adds a note for the user about the file `name`."""
        self.notes.append(f"{os.path.join(self.inside, name)} {text}")

    def _path(self, name: str) -> Path:
        return self._workspace / self.inside / name

    def _bytes(self, name: str) -> bytes:
        path = Path(os.path.realpath(self._path(name)))
        if not os.path.isfile(path) or not path.is_relative_to(self._workspace):
            return b""
        try:
            with open(path, "rb") as file:
                return file.read(MAX_BYTES + 1)
        except OSError as error:
            self.note(name, f"can't be read ({error.strerror}), so its content was not used.")
            return b""

    def _parsed(self, name: str, form: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        text = self.text(name)
        try:
            if len(text) > MAX_BYTES:
                raise ValueError("it is over 1 MiB")
            value = parse(text) if text.strip() else {}
            if isinstance(value, dict):
                return value
            raise ValueError("it is not an object")
        except (ValueError, RecursionError) as error:
            self.note(name, f"can't be read as {form} ({str(error)[:100]}), so its content was not used; correct it.")
            return {}


def table(data: Any, *keys: str) -> dict[str, Any]:
    """Returns the mapping that the keys lead to. Empty if one is missing, or holds something else."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def string(data: Any, *keys: str) -> str:
    """Returns the text that the keys lead to. Empty if one is missing, or holds something else."""
    value = table(data, *keys[:-1]).get(keys[-1])
    return value.strip() if isinstance(value, str) else ""
