"""Chooses a release series, such as Python 3.12, from a range in PEP 440's, Poetry's, npm's or Composer's syntax."""

import re
from collections.abc import Sequence

Series = tuple[int, ...]
_MAX_LENGTH = 500
_CLAUSE = r"(===?|~=|!=|<=|>=|[<>=^~])?\s*v?([0-9]{1,6}(?:\.[0-9]{1,6})*)(\.[*xX])?[\w.*+-]*"


def choose(wanted: str, candidates: Sequence[Series]) -> Series | None:
    """Returns the first candidate that has a release in the range."""
    wanted = re.sub(r"(\S+)\s+-\s+(\S+)", r">=\1 <=\2", wanted[:_MAX_LENGTH])
    options = [re.findall(_CLAUSE, option) for option in re.split(r"\|+", wanted)]
    fitting = (each for each in candidates for clauses in options if all(_fits(each, *clause) for clause in clauses))
    return next(fitting, None)


def _fits(series: Series, operator: str, number: str, wildcard: str) -> bool:
    whole = tuple(map(int, number.split(".")))
    bound = whole[: len(series)]
    finer = whole[len(series) :]
    own = series[: len(bound)]
    match operator:
        case ">=":
            return own >= bound
        case ">":
            return own >= bound if finer or len(bound) < len(series) else own > bound
        case "<=":
            return own <= bound
        case "<":
            return own <= bound if any(finer) else own < bound
        case "!=":
            return own != bound or bool(finer) or not wildcard
        case "^":
            return own >= bound and own[0] == bound[0]
        case "~=":
            return own >= bound and series[: len(whole) - 1] == bound[: len(whole) - 1]
    return own == bound


def dotted(series: Series) -> str:
    """Writes a version as `3.12`."""
    return ".".join(map(str, series))


def nearest_maintained(version: Series, firsts: Sequence[Series]) -> Series:
    """Returns the nearest version whose official image is on a Debian release that still serves packages.

    `firsts` has the first such release of each series that began before that, in order; later series all are. An
    earlier release gives way to its series. Empty if the series has no such release.
    """
    for first in firsts:
        series = first[:-1]
        if version[: len(series)] == series:
            return version if version >= first[: len(version)] else series
    return version if version > firsts[-1] else ()
