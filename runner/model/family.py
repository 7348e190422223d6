"""Finds the listed model that an unlisted, newer one most likely resembles."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_PACKAGING = {"latest", "preview", "exp", "v"}


class _Name(NamedTuple):
    """A model's name, taken apart: claude-sonnet-4-5 is ("claude", {"sonnet"}, (4, 5))."""

    family: str
    variant: frozenset[str]
    version: tuple[int, ...]


def nearest_relative(name: str, windows: Mapping[str, int]) -> str | None:
    """Returns the latest model of the same family and variant that is no newer than `name`, if there is one.

    For a new variant, it is the one with the middle window among the family's latest.
    """
    own = _parse(name)
    listed = {each: _parse(each) for each in windows}
    earlier = {each: it for each, it in listed.items() if it.family == own.family and () < it.version <= own.version}
    kin = {each: it for each, it in earlier.items() if it.variant == own.variant} or earlier
    if not kin:
        return None
    latest = max(it.version for it in kin.values())
    candidates = sorted((each for each, it in kin.items() if it.version == latest), key=windows.__getitem__)
    return candidates[(len(candidates) - 1) // 2]


def _parse(name: str) -> _Name:
    bare = re.sub(r".*/|^([a-z]+\.)+", "", name.lower())  # without a vendor or a region
    family, *variant = re.findall(r"[a-z]+", bare) or [""]
    found = re.search(r"(?<!\d)(\d{1,2})(?:[-.](\d{1,2}))?(?![\db])", bare)
    version = (int(found[1]), int(found[2] or 0)) if found else ()
    return _Name(family, frozenset(variant) - _PACKAGING, version)
