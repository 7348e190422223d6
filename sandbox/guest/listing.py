"""Lists the files that ripgrep would search, in its order."""

from __future__ import annotations

import os
import re
from typing import Iterator, Sequence

from .ignore import Rules

MAX_ALTERNATIVES = 200
_IGNORE_FILES = (".rgignore", ".ignore", ".gitignore", ".git/info/exclude")  # each kind outranks all of the next


class BadGlob(Exception):
    """A glob that can't be used."""


def alternatives(pattern: str) -> list[str]:
    """Expands `*.{js,ts}`, which gitignore patterns lack. The pattern as written comes first."""
    patterns = [pattern]
    for one in patterns:
        braces = re.search(r"\{([^{}]*,[^{}]*)\}", one)
        if braces:
            patterns += [one[: braces.start()] + choice + one[braces.end() :] for choice in braces[1].split(",")]
        if len(patterns) > MAX_ALTERNATIVES:
            raise BadGlob(f"The pattern has over {MAX_ALTERNATIVES} alternatives. Use a wildcard instead.")
    return patterns


class Listing:
    """A walk under the ignore files, and under `globs`, which outrank them. Links are not followed."""

    def __init__(self, globs: Sequence[str]) -> None:
        self._here = os.getcwd().rstrip("/") + "/"
        self._globs = Rules({"": "\n".join(one for glob in globs for one in _expanded(glob))})
        self._only_named = any(not glob.startswith("!") for glob in globs)
        self._kinds: dict[str, Rules] = {}
        users = _read(_users_ignore_file())
        self._lowest = [Rules({"": users, self._here.strip("/"): users})] if users else []
        self._ranked = self._lowest
        self.incomplete = False  # whether a folder could not be read

    def files(self, folder: str) -> Iterator[str]:
        """Yields the files below a folder, each spelt as `folder` is."""
        real = os.path.realpath(folder).rstrip("/")
        above = real
        while above:
            above = above.rpartition("/")[0]
            self._read_rules(above, _IGNORE_FILES)
        pending = [self._entries(folder, real)]
        while pending:
            for entry, path in pending[-1]:
                if entry.is_dir(follow_symlinks=False):
                    if self._wanted(entry.path, path, True):
                        pending.append(self._entries(entry.path, path))
                        break
                elif entry.is_file(follow_symlinks=False) and self._wanted(entry.path, path, False):
                    yield entry.path
            else:
                pending.pop()

    def _entries(self, folder: str, real: str) -> Iterator[tuple[os.DirEntry[str], str]]:
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError:
            self.incomplete = True
            return
        self._read_rules(real, [name for name in _IGNORE_FILES if name.partition("/")[0] in entries])
        for name in sorted(entries, key=os.fsencode):
            yield entries[name], f"{real}/{name}"

    def _read_rules(self, folder: str, names: Sequence[str]) -> None:
        for name in names:
            if text := _read(f"{folder}/{name}"):
                self._kinds.setdefault(name, Rules({})).add(folder[1:], text)
                self._ranked = [self._kinds[kind] for kind in _IGNORE_FILES if kind in self._kinds] + self._lowest

    def _wanted(self, spelt: str, real: str, is_dir: bool) -> bool:
        start = "./" if spelt.startswith("./") else self._here
        named = self._globs.verdict(spelt[len(start) :] if spelt.startswith(start) else spelt.lstrip("/"), is_dir)
        if named is not None:
            return named
        if self._only_named and not is_dir:
            return False
        for rules in self._ranked:
            ignored = rules.verdict(real[1:], is_dir)
            if ignored is not None:
                return not ignored
        return True


def _expanded(glob: str) -> list[str]:
    if re.search(r"\[[^\]]*$|\{[^}]*$", re.sub(r"\\.|\[[^\]]+\]", "", glob)):
        raise BadGlob(f"error parsing glob '{glob}': unclosed bracket or brace")
    return alternatives(re.sub(r"(?<!\\)\{([^{},]*)\}", r"\1", glob))


def _users_ignore_file() -> str:
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    settings = _read("~/.gitconfig") + "\n" + _read(f"{folder}/git/config")
    named = re.search(r'(?im)^\s*excludesfile\s*=\s*"?(.+?)"?\s*$', settings)
    return named[1] if named else f"{folder}/git/ignore"


def _read(path: str) -> str:
    path = os.path.expanduser(path)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # a pipe would block
        return ""
    with open(path, "rb") as file:
        return file.read().decode(errors="surrogateescape")
