"""Lists the files that ripgrep would search, in its order."""

from __future__ import annotations

import os
import re
from typing import Iterator, Sequence

from .ignore import Rules

_IGNORE_FILES = (".rgignore", ".ignore", ".gitignore", ".git/info/exclude")  # each kind outranks all of the next


class Listing:
    """A walk, under the ignore files if it `obeys` them. Links and `.git` are passed over."""

    def __init__(self, obeys: bool) -> None:
        self._obeys = obeys
        self._kinds: dict[str, Rules] = {}
        users = _read(_users_ignore_file())
        self._lowest = [Rules({"": users, os.getcwd().strip("/"): users})] if users else []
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
                    if self._wanted(path, True):
                        pending.append(self._entries(entry.path, path))
                        break
                elif entry.is_file(follow_symlinks=False) and self._wanted(path, False):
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

    def _wanted(self, real: str, is_dir: bool) -> bool:
        if real.endswith("/.git"):
            return False
        for rules in self._ranked if self._obeys else ():
            ignored = rules.verdict(real[1:], is_dir)
            if ignored is not None:
                return not ignored
        return True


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
