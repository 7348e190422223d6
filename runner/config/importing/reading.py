"""Reads the other agent's files."""

from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.runner.config.files import Missing, RepoFiles, Unreadable
from agent_box.runner.config.jsonc import read_jsonc

SETTINGS = ".claude/settings.json"
LOCAL_SETTINGS = ".claude/settings.local.json"
SERVERS = ".mcp.json"


def read_object(files: RepoFiles, name: str) -> dict[str, Any]:
    """Returns a file's keys; none if there is no such file. Raises `PolicyError` if it can't be read."""
    try:
        keys = read_jsonc(files.read(files.folder / name).data, name)
    except Missing:
        return {}
    except Unreadable as error:
        raise PolicyError(f"{name} {error}.") from None
    return as_object(keys, name)


def as_object(value: Any, name: str) -> dict[str, Any]:
    """Returns an object's keys in lower case, without the empty ones. `name` is for the error if it is none."""
    if not isinstance(value, dict | None):
        raise PolicyError(f"{name}: this is not an object; write it in braces.")
    return {key.lower(): each for key, each in (value or {}).items() if each not in (None, [], {})}


def as_texts(value: Any) -> list[str]:
    """Returns a list's items as text. A single value counts as a list of one."""
    return [str(each) for each in (value if isinstance(value, list) else [value]) if each is not None]
