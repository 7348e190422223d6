"""Checks on paths that come from the guest or a bundle."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

MAX_PATH_BYTES = 4095
MAX_NAME_BYTES = 255

# HFS+ skips these when it compares names.
_IGNORABLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def fold(path: str) -> str:
    """Returns a form that is equal for two paths if some file system takes them for the same."""
    if path.isascii():
        return path.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", _IGNORABLE.sub("", path)).casefold())


def is_safe(path: str) -> bool:
    """Whether the path, taken as text, stays inside its folder and out of every `.git`."""
    try:
        raw = path.encode(errors="surrogateescape")  # as the guest spells names, whatever the locale here
    except UnicodeEncodeError:
        return False
    # Escaped bytes that form valid text would be a second spelling of another path.
    if len(raw) > MAX_PATH_BYTES or b"\0" in raw or raw.decode(errors="surrogateescape") != path:
        return False
    if len(raw) > MAX_NAME_BYTES and max(map(len, raw.split(b"/"))) > MAX_NAME_BYTES:
        return False
    return {"", ".", "..", ".git"}.isdisjoint(fold(path).split("/"))


def parents(path: str) -> Iterator[str]:
    """Yields the folders above a path, nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def folders_of(paths: Iterable[str]) -> set[str]:
    """Returns every folder that holds one of the paths at any depth, without the root."""
    nearest = {path.rpartition("/")[0] for path in paths} - {""}
    return nearest.union(*map(parents, nearest))
