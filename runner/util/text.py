"""Small pieces of wording that messages share."""

from collections.abc import Collection
from itertools import islice


def name_list(names: Collection[str], most: int = 5) -> str:
    """`a, b, c and 4 more`, on one line whatever the names hold."""
    shown = ", ".join(shorten(name if name.isprintable() else repr(name), 200) for name in islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
