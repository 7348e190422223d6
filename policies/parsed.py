"""A parsed YAML file that knows the line of each value, so that errors can name it."""

from dataclasses import dataclass
from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.policies.spelling import quoted

Place = tuple[str | int, ...]  # the keys and list positions that lead to a value


@dataclass(frozen=True)
class Document:
    name: str
    data: Any  # None for an empty file
    lines: dict[Place, int]
    texts: dict[Place, str]  # each single value as it was written

    def where(self, *place: str | int) -> str:
        """`file:line` of a key or item, or else of the nearest one above it."""
        while place and place not in self.lines:
            place = place[:-1]
        return f"{self.name}:{self.lines.get(place, 1)}"

    def error(self, place: Place, cause: str) -> PolicyError:
        key = ".".join(quoted(part)[1:-1] for part in place if isinstance(part, str))
        return PolicyError(": ".join(filter(None, (self.where(*place), key, cause))))
