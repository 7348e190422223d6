"""Wording for mistakes in names."""

import difflib
from collections.abc import Collection


def quoted(text: str, most: int = 80) -> str:
    """On one line and with nothing invisible, whatever the text holds."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:most])
    if len(text) > most:
        shown += "…"
    return f"`{shown}`"


def nearest(word: str, names: Collection[str]) -> str | None:

    return next(iter(difflib.get_close_matches(word[:80].lower(), names, n=1)), None)


def suggestion(word: str, names: Collection[str]) -> str:
    """The end of a sentence about a wrong name."""
    near = nearest(word, names)
    return f"did you mean `{near}`?" if near else f"use one of {', '.join(names)}."
