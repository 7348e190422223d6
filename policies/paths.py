"""Matches paths in the workspace against `edit` and `read` rules."""

import math
import unicodedata
from collections.abc import Sequence
from functools import cached_property

from agent_box.policies.decision import STRICTEST_FIRST, Rule

# The guest watches guarded paths with this same matcher, so the two can't disagree about what a rule covers.
from agent_box.sandbox.guest.ignore import Rules

_GROUP = 16


class PathSet:
    """A list of gitignore patterns.

    A loose set also matches every spelling that some file system takes for the same name.
    """

    def __init__(self, patterns: Sequence[str], *, loose: bool) -> None:
        self._patterns = patterns
        self._loose = loose

    def find(self, path: str, *, link: bool = False) -> int | None:
        """Returns the index of the first pattern that covers `path`.

        A link stands for all that could be reached through it.
        """
        if not self._patterns:
            return None
        return self._find(_fold(path) if self._loose else path, link)

    def _find(self, path: str, link: bool) -> int | None:
        if not (self._matcher.covers(path, link) or (link and self._matcher.leads_into(path))):
            return None
        if len(self._patterns) == 1:
            return 0
        found = ((start, part._find(path, link)) for start, part in self._parts)
        return next((start + index for start, index in found if index is not None), None)

    @cached_property
    def _matcher(self) -> Rules:
        text = "\n".join("\\" + pattern if pattern.startswith("#") else pattern for pattern in self._patterns)
        return Rules({"": _fold(text) if self._loose else text})

    @cached_property
    def _parts(self) -> list[tuple[int, "PathSet"]]:
        """The patterns in smaller sets.

        One expression says quickly whether any matches, but not which; these narrow it down.
        """
        size = math.ceil(len(self._patterns) / _GROUP)
        starts = range(0, len(self._patterns), size)
        return [(start, PathSet(self._patterns[start : start + size], loose=self._loose)) for start in starts]


class PathRules:
    """The `edit` rules or the `read` rules, ready for matching. Deny and ask rules match loosely; allow rules don't."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        groups = {verdict: [rule for rule in rules if rule.verdict == verdict] for verdict in STRICTEST_FIRST}
        self._groups = [
            (group, PathSet([rule.pattern for rule in group], loose=verdict != "allow"))
            for verdict, group in groups.items()
            if group
        ]

    def match(self, path: str, *, link: bool = False) -> Rule | None:
        """Returns the strictest rule that covers `path`."""
        for rules, patterns in self._groups:
            index = patterns.find(path, link=link and rules[0].verdict != "allow")
            if index is not None:
                return rules[index]
        return None


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    visible = "".join(character for character in text if unicodedata.category(character) != "Cf")  # HFS+ skips these
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", visible).casefold())
