"""Finds the files that the user's git passes through a filter, such as git-crypt or nbstripout.

No filter is run: its program may be a file of the repo, which the agent can have changed.
"""

import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent_box.runner.workspace.git import git, git_text
from agent_box.runner.workspace.progress import encode

_KEY = re.compile(r"filter\.(?!lfs\.\w+$)([!-~]+)\.(?:clean|smudge|process)")
# A regular file without a conflict, as `git ls-files -z --stage --debug` shows it.
_ENTRY = re.compile(r"100\d+ (\w+) 0\t([^\0]*)\0.*\n +mtime: (\d+):(\d+)\n.*\n.*\n +size: (\d+)")


@dataclass(frozen=True)
class Filters:
    """A repo's filters other than LFS, and their files."""

    readable: dict[str, bool] = field(default_factory=dict)  # By name: whether a checkout writes what git stores
    blobs: dict[str, str] = field(default_factory=dict)  # What the index holds, by encoded path
    edited: dict[str, int] = field(default_factory=dict)  # The modification time of those written since
    attributes: str = ""  # The user's global ones, which can name a filter too


def read_filters(top: Path, config: Mapping[str, str]) -> tuple[Filters, list[str]]:
    """Reads a repo's filtered files. Also returns the encoded paths of those that the user has deleted."""
    names = {found[1] for key in config if (found := _KEY.fullmatch(key))}
    filtered = _filtered_paths(top, names) if names else {}
    if not filtered:
        return Filters(), []
    blobs = {}
    edited = {}
    deleted = []
    for blob, path, seconds, nanoseconds, size in _ENTRY.findall(git_text(top, "ls-files", "-z", "--stage", "--debug")):
        if path not in filtered:
            continue
        try:
            info = os.lstat(top / path)
        except (FileNotFoundError, NotADirectoryError):
            deleted.append(encode(path))
            continue
        if stat.S_ISREG(info.st_mode):
            blobs[encode(path)] = blob
            whole, part = divmod(info.st_mtime_ns, 10**9)
            # Some builds of git record no nanoseconds.
            if (whole, info.st_size) != (int(seconds), int(size)) or int(nanoseconds) not in (0, part):
                edited[encode(path)] = info.st_mtime_ns
    readable = {name: _is_readable(name, config) for name in sorted(set(filtered.values()))}
    return Filters(readable, blobs, edited, _global_attributes(top, config)), deleted


def _filtered_paths(top: Path, names: set[str]) -> dict[str, str]:
    """Returns the filter of each tracked file that has one of these."""
    tracked = git(top, "ls-files", "-z").stdout
    words = git_text(top, "check-attr", "-z", "--stdin", "filter", stdin=tracked).split("\0")[:-1]
    return {path: name for path, name in zip(words[::3], words[2::3], strict=True) if name in names}


def _is_readable(name: str, config: Mapping[str, str]) -> bool:
    return not config.get(f"filter.{name}.process") and config.get(f"filter.{name}.smudge", "") in ("", "cat")


def _global_attributes(top: Path, config: Mapping[str, str]) -> str:
    default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "attributes")
    with suppress(OSError):
        return (top / os.path.expanduser(config.get("core.attributesfile", default))).read_text("utf-8", "replace")
    return ""
