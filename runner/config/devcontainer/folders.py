"""Where a devcontainer expects the repo, and how the sandbox comes to have it there."""

import posixpath
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from agent_box.policies.aliases import check_alias, holds, overlap
from agent_box.sandbox.engine import WORKSPACE

PARENT = "/workspaces"


@dataclass(frozen=True)
class Folders:
    """The repo's place in a devcontainer."""

    root: str = WORKSPACE  # where the file expects it
    shows: str = WORKSPACE  # the folder of the sandbox that is meant by `root`
    opened: str = WORKSPACE  # the folder of the sandbox in which its commands run
    opened_name: str = posixpath.basename(WORKSPACE)  # as the file would have it

    @property
    def is_mounted(self) -> bool:
        """Whether the sandbox can have the repo at `root`."""
        return self.root == self.shows or (self.shows == WORKSPACE and bool(with_aliases([], [self.root])))

    def respell(self, text: str) -> str:
        """Replaces `root` in a command or a value, if the sandbox can't have the repo there."""
        if self.is_mounted:
            return text
        return re.sub(rf"(?<![\w./}}-]){re.escape(self.root)}(?![\w.-])", lambda _: self.shows, text)


def locate(name: str, folder: str, mount: str, is_folder: Callable[[str], bool]) -> Folders:
    """Works out the folders from the repo's name, `workspaceFolder` and `workspaceMount`. The last two may be empty.

    `is_folder` says whether the repo has a folder.
    """
    fields = {key.strip().lower(): value.strip() for key, _, value in (f.partition("=") for f in mount.split(","))}
    shows = posixpath.normpath(fields.get("source") or fields.get("src") or ".")
    target = fields.get("target") or fields.get("destination") or fields.get("dst") or ""
    if not (holds(WORKSPACE, shows) and target.startswith("/")):  # such as a volume, or the folder above the repo
        shows = WORKSPACE
        target = ""
    root = posixpath.normpath(target or f"{PARENT}/{name}")
    folder = posixpath.normpath(posixpath.join(root, folder))
    if not target and not holds(folder, root):
        found = re.fullmatch(rf"({PARENT}/[^/]+|{WORKSPACE})/(.+)", folder)
        root = found[1] if found and is_folder(found[2]) else folder
    if holds(root, folder):
        opened = posixpath.normpath(posixpath.join(shows, posixpath.relpath(folder, root)))
    else:
        opened = folder if holds(folder, root) and Folders(root, shows).is_mounted else shows
    return Folders(root, shows, opened, posixpath.basename(folder))


def with_aliases(aliases: Iterable[str], more: Iterable[str]) -> list[str]:
    """Adds to `aliases` those of `more` that can be mounted beside them."""
    result = list(aliases)
    for path in more:
        with suppress(ValueError):
            if not any(overlap(path, each) for each in result):
                result.append(check_alias(path))
    return result


def spelled_in(text: str) -> list[str]:
    """Returns the one folder in /workspaces that a text names: the repo, by the name of its author's clone.

    Of several, some are other repos, so none is returned.
    """
    found = set(re.findall(rf"(?<![\w./}}-]){PARENT}/\w(?:[\w.+@-]*\w)?", text))
    return list(found) if len(found) == 1 else []
