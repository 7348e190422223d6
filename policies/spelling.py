"""Wording for mistakes in names."""

import difflib
from collections.abc import Collection


def quoted(text: str, most: int = 80) -> str:
    """Puts text in backticks for a message: shortened, on one line and with nothing invisible."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:most])
    if len(text) > most:
        shown += "…"
    return f"`{shown}`"


def nearest(word: str, names: Collection[str]) -> str | None:
    """Returns the name that `word` is most likely a misspelling of, if any."""
    return next(iter(difflib.get_close_matches(word[:80].lower(), names, n=1)), None)


def suggestion(word: str, names: Collection[str]) -> str:
    """Returns the end of a sentence about a wrong name: the likely one, or else all the choices."""
    near = nearest(word, names)
    return f"did you mean `{near}`?" if near else f"use one of {', '.join(names)}."
