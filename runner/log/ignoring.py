"""The ignore rules of a session: the user's, with the sandbox's own `.gitignore` files in place of theirs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from agent_box.runner.log import events as ev
from agent_box.runner.workspace.excludes import ignore_text
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Entry
from agent_box.sandbox.guest.ignore import Rules

_NAME = ".gitignore"
_MAX_BYTES = 1 << 20  # of one file. The rules travel to the guest in one message, and are matched against every path.


def is_ignore_file(path: str) -> bool:
    """Whether a path is that of a `.gitignore`."""
    return path == _NAME or path.endswith("/" + _NAME)


def ignore_files(tree: Mapping[str, Entry]) -> dict[str, Entry]:
    """Returns a tree's `.gitignore` files, by folder. Git follows no link to one."""
    found = (path for path in tree if path.endswith(_NAME) and is_ignore_file(path))
    return {path.rpartition("/")[0]: tree[path] for path in found if tree[path].kind != "link"}


@dataclass(frozen=True)
class IgnoreRules:
    """What git ignores at one moment. Nothing is read from the store until it is asked."""

    store: Store = field(compare=False)
    logged: ev.IgnoreRulesSet | None = None  # the user's rules, from every place where git looks
    users_files: Mapping[str, Entry] = field(default_factory=dict)  # the `.gitignore` files among those
    files: Mapping[str, Entry] = field(default_factory=dict)  # the ones that stand in their place

    @property
    def ignore_case(self) -> bool:
        """Whether patterns match whatever the letter case."""
        return bool(self.logged and self.logged.ignore_case)

    @cached_property
    def texts(self) -> dict[str, str]:
        """The gitignore text of each folder that has any."""
        texts: dict[str, str] = json.loads(self.store.get(self.logged.rules)) if self.logged else {}
        for folder in {folder for folder, _ in self.users_files.items() ^ self.files.items()}:
            from_elsewhere = texts.get(folder, "").removesuffix(self._text(self.users_files.get(folder)))
            texts[folder] = from_elsewhere + self._text(self.files.get(folder))
        return texts

    def covers(self, path: str, is_dir: bool = False) -> bool:
        """Whether this path or a folder above it is ignored."""
        return self._rules.covers(path, is_dir)

    @cached_property
    def _rules(self) -> Rules:
        return Rules(self.texts, self.ignore_case)

    def _text(self, entry: Entry | None) -> str:
        return ignore_text(self.store.get(entry.digest)) if entry and entry.size <= _MAX_BYTES else ""
