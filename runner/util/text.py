"""Small pieces of wording that messages share."""

from collections.abc import Collection
from itertools import islice


def name_list(names: Collection[str], most: int = 5) -> str:
    """Lists names as `a, b, c and 4 more`, on one line whatever they hold."""
    shown = ", ".join(shorten(name if name.isprintable() else repr(name), 200) for name in islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def plural(number: int, noun: str) -> str:
    """Puts a number before a noun, as in `1 file` and `2,000 files`."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def shorten(text: str, most: int) -> str:
    """Cuts text to `most` characters, ending with an ellipsis if anything was cut."""
    return text if len(text) <= most else text[: most - 1] + "…"
