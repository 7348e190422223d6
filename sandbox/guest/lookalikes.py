"""Finds text that differs from what was sought only in characters that look alike."""

from __future__ import annotations

import functools
import re
import unicodedata

_MOST_CHARACTERS = 4 << 20
_NAMED = 5
_GROUPS = {
    "'": "\u2018\u2019\u201b\u2032\u02bc",
    '"': "\u201c\u201d\u201f\u2033",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2212",
}
_PLAIN = {ord(each): plain for plain, group in _GROUPS.items() for each in group}
_PLAIN.update(zip(map(ord, "\u0430\u0435\u043e\u0440\u0441\u0445\u0443\u0456\u03bf"), "aeopcxyio"))  # Cyrillic, Greek


def explain_lookalikes(text: str, sought: str) -> str | None:
    """Returns a sentence that names the characters, if `text` holds `sought` but for such ones."""
    text = text[:_MOST_CHARACTERS]
    wanted = _plain(sought)
    plain = _plain(text)
    at = plain.find(wanted) if wanted.strip() else -1
    if at < 0:
        return None
    line = plain.count("\n", 0, at)
    found = "\n".join(text.split("\n")[line : line + wanted.count("\n") + 1])
    sides = [("the file has", _odd(found, sought)), ("old_string has", _odd(sought, found))]
    differences = ", and ".join(f"{side} {names}" for side, names in sides if names)
    spelt = ascii(found[:600])[1:-1]
    return (
        f"Line {line + 1} looks the same, but {differences}. With escapes, the file has: {spelt}"
        if differences
        else None
    )


def _plain(text: str) -> str:
    return re.sub(r"[^\0-\x7f]", lambda found: _plain_character(found[0]), text)


@functools.lru_cache(maxsize=None)
def _plain_character(character: str) -> str:
    if unicodedata.category(character) == "Cf":
        return ""
    return unicodedata.normalize("NFKD", character.translate(_PLAIN))


def _odd(text: str, other: str) -> str:
    """Names the characters of `text` that have a plainer form or are accents, and that `other` has fewer of."""
    odd = [each for each in dict.fromkeys(text) if _plain(each) != each or unicodedata.combining(each)]
    more = [each for each in odd if text.count(each) > other.count(each)]
    return ", ".join(f"U+{ord(each):04X} {unicodedata.name(each, '')}".strip() for each in more[:_NAMED])
