"""The glob of a search, read in each way that its writer may have meant."""

from __future__ import annotations

import os
import re

from .ignore import Rules
from .scan import ROOT
from .streams import Refused

MAX_ALTERNATIVES = 200
_BRACKETS = re.compile(r"(?<!\\)\[+[^\[\]/\\]+\]+")


class Glob:
    """A gitignore pattern with `{a,b}`, which starts at the folder `path` or at the workspace."""

    def __init__(self, pattern: str, path: str) -> None:
        if pattern.startswith("/"):
            path = os.path.dirname(re.split(r"[*?\[{]", pattern)[0])
            pattern = "/" + pattern[len(path) :].lstrip("/")
        elif pattern.startswith("./"):
            pattern = pattern[1:]
        while pattern.startswith("../"):
            path = os.path.normpath(os.path.join(path, ".."))
            pattern = pattern[3:] if pattern[3:].startswith("../") else pattern[2:]
        self._path = path
        self._folders_only = pattern.endswith("/")
        written = [spelling for each in _alternatives(pattern) for spelling in _spellings(each)]
        self._rules = Rules({"": "\n".join(re.sub(r"^[#!]", r"\\\g<0>", each) for each in written)})
        self.starts = sorted(
            {_named_folder(path, each) for each in _alternatives(pattern) if "{" not in each} or {path}
        )

    def matches(self, file: str) -> bool:
        """Whether a file that was found in `starts` is wanted."""
        names = {file[len(self._path) :].lstrip("/") or os.path.basename(file)}
        if self._path != ".":
            names.add(file[len(ROOT) + 1 :] if file.startswith(f"{ROOT}/") else file.lstrip("/"))
        return any(
            self._rules.covers(each) if self._folders_only else self._rules.matches(each, False) for each in names
        )


def _named_folder(path: str, pattern: str) -> str:
    """Returns the deepest folder that a pattern spells out. It is searched even if it is a link, or ignored."""
    for name in pattern.lstrip("/").split("/")[:-1] if "/" in pattern.rstrip("/") else ():
        if name in ("", ".", "..", ".git") or not os.path.isdir(os.path.join(path, name)):
            break
        path = os.path.join(path, name)
    return path


def _alternatives(pattern: str) -> list[str]:
    """Expands `*.{js,ts}`, which gitignore patterns lack. The pattern as written comes first."""
    patterns = [pattern]
    for one in patterns:
        braces = re.search(r"(?<!\\)\{([^{}]*)\}", one)
        if braces:
            patterns += [one[: braces.start()] + choice + one[braces.end() :] for choice in braces[1].split(",")]
        if len(patterns) > MAX_ALTERNATIVES:
            raise Refused(f"The pattern has over {MAX_ALTERNATIVES} alternatives. Use a wildcard instead.")
    return patterns


def _spellings(pattern: str) -> set[str]:
    """Returns the pattern with its brackets as sets of letters, and as part of a name, as in `app/[id]/*.[jt]s`."""

    def literal(text: str) -> str:
        return _BRACKETS.sub(lambda found: found[0].replace("[", "\\["), text)

    folders, slash, name = pattern.rpartition("/")
    return {pattern, literal(pattern), literal(folders) + slash + name}
