"""Finds values in an event, whatever its kind."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import TypeVar

from agent_box.runner.archive.bundle.layout import Damage

MAX_NESTING = 100
T = TypeVar("T")


def within(event: object, kind: type[T]) -> Iterator[T]:
    """Yields every value of that type at any depth, the keys of mappings included."""
    level = [event]
    for _ in range(MAX_NESTING):
        below: list[object] = []
        for value in level:
            if isinstance(value, kind):
                yield value
            elif isinstance(value, list | tuple):
                below += value
            elif isinstance(value, dict):
                below += (*value, *value.values())
            elif not isinstance(value, str | int) and is_dataclass(value):
                below += vars(value).values()
        if not below:
            return
        level = below
    raise Damage(f"it is nested more than {MAX_NESTING} deep")
