"""Docker's path patterns, as in COPY lines and .dockerignore. Unlike git's, they all start at the context's top."""

import posixpath
import re
from fnmatch import fnmatchcase


class Pattern:
    """One path pattern."""

    def __init__(self, text: str) -> None:
        # Go escapes with a backslash and negates a class with ^. `**.log` crosses folders, as `**/*.log` does.
        text = re.sub(r"\\(.)|\[\^", _for_fnmatch, re.sub(r"(?<![^/])\*\*(?=[^/])", "**/*", text))
        self._parts = [part for part in posixpath.normpath("/" + text).split("/") if part]

    def covers(self, path: str) -> bool:
        """Whether it matches the path, or a folder above it."""
        names = path.split("/")
        reached = {0}  # how many of the names may have been matched so far
        for n, part in enumerate(self._parts, 1):
            if part == "**":
                least = 1 if n == len(self._parts) else 0  # at the end, it must match something
                reached = set(range(min(reached) + least, len(names) + 1))
            else:
                reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}
            if not reached:
                return False
        return True


class DockerIgnore:
    """The rules of a .dockerignore file."""

    def __init__(self, text: str) -> None:
        lines = (line.strip() for line in text.splitlines() if not line.startswith("#"))
        self._rules = [
            (Pattern(pattern), not line.startswith("!"))
            for line in lines
            if (pattern := line.removeprefix("!").strip()).strip("./")
        ]

    def excludes(self, path: str) -> bool:
        """Says whether the path is left out of the context. The last rule that matches decides."""
        return next((excluded for pattern, excluded in reversed(self._rules) if pattern.covers(path)), False)


def _for_fnmatch(found: re.Match[str]) -> str:
    if found[1] is None:
        return "[!"
    return f"[{found[1]}]" if found[1] in "*?[" else found[1]
