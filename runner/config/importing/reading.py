"""Reads the other agent's files."""

from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.runner.config.files import Missing, RepoFiles, Unreadable
from agent_box.runner.config.jsonc import read_jsonc

SETTINGS = ".claude/settings.json"
LOCAL_SETTINGS = ".claude/settings.local.json"
SERVERS = ".mcp.json"


class Keys(dict[str, Any]):
    """An object's keys in lower case, without the empty ones. `written` gives each as its file spells it."""

    def __init__(self, given: dict[str, Any]) -> None:
        super().__init__({key.lower(): each for key, each in given.items() if each not in (None, [], {})})
        self.written = {key.lower(): key for key in given}

    def as_written(self) -> dict[str, Any]:
        """Returns the keys that are still here, as their file spells them."""
        return {self.written[key]: each for key, each in self.items()}


def read_object(files: RepoFiles, name: str) -> Keys:
    """Returns a file's keys; none if there is no such file. Raises `PolicyError` if it can't be read."""
    try:
        keys = read_jsonc(files.read(files.folder / name).data, name)
    except Missing:
        return Keys({})
    except Unreadable as error:
        raise PolicyError(f"{name} {error}.") from None
    return as_object(keys, name)


def as_object(value: Any, name: str) -> Keys:
    """Returns an object's keys. `name` is for the error if it is none."""
    if not isinstance(value, dict | None):
        raise PolicyError(f"{name}: this is not an object; write it in braces.")
    return Keys(value or {})


def as_texts(value: Any) -> list[str]:
    """Returns a list's items as text. A single value counts as a list of one."""
    return [str(each) for each in (value if isinstance(value, list) else [value]) if each is not None]
