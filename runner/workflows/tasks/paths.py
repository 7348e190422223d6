"""Paths to values, such as `scan.json.items[0].name`. They are all the logic that a task file has."""

import re
from collections.abc import Mapping
from typing import Any

NAME = r"[A-Za-z_][A-Za-z0-9_-]*"
_PART = re.compile(r"""\.([\w-]+)|\[(-?\d{1,9})\]|\["([^"]*)"\]""")
_PATH = re.compile(rf"({NAME})((?:{_PART.pattern})*)")

Path = tuple[str | int, ...]


class DeadEnd(LookupError):
    """A path leads nowhere. `path` is its part up to the first name or index that is missing."""

    def __init__(self, path: Path) -> None:
        super().__init__(spell(path))
        self.path = path


def parse(text: str) -> Path:
    """Splits a path into its names and indexes. Raises ValueError for anything but a path."""
    found = _PATH.fullmatch(text.strip())
    if not found:
        raise ValueError("it must be a path to a value, such as tests.output or scan.json.items[0].name")
    parts = (int(index) if index else name or quoted for name, index, quoted in _PART.findall(found[2]))
    return (found[1], *parts)


def parse_condition(text: str) -> tuple[bool, Path]:
    """Returns whether a condition is negated, and its path."""
    text = re.sub(r"^\s*\{\{(.*)\}\}\s*$", r"\1", text).strip()
    rest = re.sub(r"^not\s+", "", text)
    return rest != text, parse(rest)


def look_up(path: Path, values: Mapping[str, Any]) -> Any:
    """Returns the value that a path leads to. Raises `DeadEnd`."""
    value: Any = values
    for count, part in enumerate(path, 1):
        in_list = isinstance(value, list) and isinstance(part, int) and -len(value) <= part < len(value)
        if not (in_list or (isinstance(value, Mapping) and part in value)):
            raise DeadEnd(path[:count])
        value = value[part]
    return value


def spell(path: Path) -> str:
    """Writes a path as a task file does."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
