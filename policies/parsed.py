"""A parsed YAML file that knows the line of each value, so that errors can name it."""

from dataclasses import dataclass
from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.policies.spelling import quoted

Place = tuple[str | int, ...]  # the keys and list positions that lead to a value


@dataclass(frozen=True)
class Document:
    """A YAML file's data, with the line and the original text of each value."""

    name: str
    data: Any  # None for an empty file
    lines: dict[Place, int]
    texts: dict[Place, str]  # each single value as it was written

    def where(self, *place: str | int) -> str:
        """Returns `file:line` for a key or item. For one that is not there, it gives the nearest one above."""
        while place and place not in self.lines:
            place = place[:-1]
        return f"{self.name}:{self.lines.get(place, 1)}"

    def error(self, place: Place, cause: str) -> PolicyError:
        """Makes an error that names the file, line and key of `place`."""
        key = ".".join(quoted(part)[1:-1] for part in place if isinstance(part, str))
        return PolicyError(": ".join(filter(None, (self.where(*place), key, cause))))
