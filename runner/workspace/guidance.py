"""Where a repo keeps its guidance for agents: instructions and skills. These come in even if git ignores them."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from agent_box.policies.errors import PolicyError
from agent_box.runner.workspace.disk import OPAQUE, Disk
from agent_box.runner.workspace.paths import is_safe, parents
from agent_box.runner.workspace.secrets import has_private_key, has_secret_name
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Tree
from agent_box.sandbox.guest.ignore import is_dependency_folder

MAIN_FILES = ("AGENTS.md", "CLAUDE.md")  # the first that a folder has is read
FURTHER_FILES = (".claude/CLAUDE.md", "CLAUDE.local.md")
SKILL_FOLDERS = (".agents/skills", ".claude/skills")

ABOVE = ".git/above"  # where the sandbox has the guidance from above the workspace. No checkpoint looks there
# The limits on what comes in only as guidance, so that it can't make a workspace too large.
MAX_FILES = 1000
MAX_FILE_BYTES = 1024**2

_NAMES = {posixpath.basename(path).lower() for path in (*MAIN_FILES, *FURTHER_FILES)}
_ON_THE_WAY = {posixpath.dirname(folder) for folder in SKILL_FOLDERS}


def spellings(path: str) -> list[str]:
    """Returns the ways in which people spell the name of an instructions file."""
    folder, name = posixpath.split(path)
    names = (name, name.lower(), name.capitalize(), name.upper())
    return [posixpath.join(folder, each) for each in dict.fromkeys(names)]


def is_guidance(path: str, *, in_ignored_folder: bool) -> bool:
    """Whether a file holds instructions or belongs to a skill. Those in ignored folders are mostly other people's."""
    folder, _, name = path.rpartition("/")
    if name.lower() in _NAMES and (not in_ignored_folder or _is_on_the_way(folder)):
        return True
    return _is_among_skills(path) and "__pycache__" not in path


def leads_to_guidance(folder: str) -> bool:
    """Whether a folder is to be looked into though git ignores it."""
    return _is_on_the_way(folder) or _is_among_skills(folder)


@dataclass(frozen=True)
class Above:
    """The guidance in the folders between a workspace and the top of its git repo."""

    prefix: str = ""  # the workspace's path from the top, with a slash at its end
    files: Tree = field(default_factory=dict)  # by their paths from the top
    left_out: list[str] = field(default_factory=list)  # as too large, too many, unreadable, like secrets, or unjudged


def read_above(workspace: Path, top: Path | None, store: Store, hidden: Callable[[str], bool]) -> Above:
    """Puts the guidance above a workspace in the store. `hidden` is asked about each path from the top."""
    if top is None or top == workspace:
        return Above()
    place = workspace.relative_to(top).as_posix()
    disk = Disk(top)
    above = Above(f"{place}/")
    for folder in ("", *sorted(parents(place))):
        for name in islice(_guidance_in(disk, folder), MAX_FILES + 1):
            path = posixpath.join(folder, name)
            if not is_safe(path) or path.startswith(above.prefix):
                continue
            try:
                if not hidden(path):
                    _take(disk, path, store, above)
            except PolicyError:  # in a policy that the session doesn't use, so there is no telling what it denies
                above.left_out.append(path)
    return above


def _is_on_the_way(folder: str) -> bool:
    return posixpath.basename(folder) in _ON_THE_WAY


def _is_among_skills(path: str) -> bool:
    return path.startswith(".") and any(f"{path}/".startswith(f"{folder}/") for folder in SKILL_FOLDERS)


def _guidance_in(disk: Disk, folder: str) -> Iterator[str]:
    """Yields the paths, from `folder`, of its instructions and of the files of its skills."""
    todo = [spelling for name in (*MAIN_FILES, *FURTHER_FILES) for spelling in spellings(name)] + [*SKILL_FOLDERS]
    for name in todo:
        path = posixpath.join(folder, name)
        with suppress(PermissionError):
            if not disk.is_folder(path):
                if disk.stat(path) and is_guidance(name, in_ignored_folder=False):
                    yield name
            elif leads_to_guidance(name):
                children = sorted(disk.names(path))
                if not is_dependency_folder(posixpath.basename(name), children):
                    todo += [f"{name}/{child}" for child in children if child != ".git"]


def _take(disk: Disk, path: str, store: Store, above: Above) -> None:
    info = disk.stat(path)
    fits = info and info.st_size <= MAX_FILE_BYTES and len(above.files) < MAX_FILES
    entry = None
    if fits and not has_secret_name(posixpath.basename(path)):
        with suppress(PermissionError):
            entry = disk.entry(path, store)
    if entry and entry is not OPAQUE and not has_private_key(store.get(entry.digest)):
        above.files[path] = entry
    else:
        above.left_out.append(path)
