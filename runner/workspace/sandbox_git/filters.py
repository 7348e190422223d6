"""Finds the files that the user's git passes through a filter, such as git-crypt or nbstripout.

No filter is run: its program may be a file of the repo, which the agent can have changed.
"""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_box.runner.workspace import limits
from agent_box.runner.workspace.git import git_text, personal_file
from agent_box.runner.workspace.sandbox_git.progress import decode, encode

_KEY = re.compile(r"filter\.(?!lfs\.\w+$)([!-~]+)\.(?:clean|smudge|process)")
# A regular file without a conflict, as `git ls-files -z --stage --debug` shows it.
_ENTRY = re.compile(r"100\d+ (\w+) 0\t([^\0]*)\0.*\n +mtime: (\d+):(\d+)\n.*\n.*\n +size: (\d+)")


@dataclass(frozen=True)
class Filters:
    """A repo's filters other than LFS, and their files."""

    readable: dict[str, bool] = field(default_factory=dict)  # By name: whether a checkout writes what git stores
    blobs: dict[str, str] = field(default_factory=dict)  # What the index holds, by encoded path
    digests: dict[str, str] = field(default_factory=dict)  # The SHA-256 of each on disk; empty if it can't be read
    edited: list[str] = field(default_factory=list)  # Those written since git last looked
    attributes: str = ""  # The user's global ones, which can name a filter too

    def without(self, hides: Callable[[str], bool]) -> "Filters":
        """Returns these filters without the files at hidden paths."""
        blobs = {path: blob for path, blob in self.blobs.items() if not hides(decode(path))}
        digests = {path: digest for path, digest in self.digests.items() if path in blobs}
        return replace(self, blobs=blobs, digests=digests, edited=[path for path in self.edited if path in blobs])


def read_filters(top: Path, config: Mapping[str, str]) -> tuple[Filters, list[str]]:
    """Reads a repo's filtered files. Also returns the encoded paths of those that the user has deleted."""
    readable = configured(config)
    if not readable:
        return Filters(), []
    # Even with no filtered file here, the agent can check one out from another commit.
    filters = Filters(readable, attributes=_global_attributes(top, config))
    filtered = filtered_paths(top, git_text(top, "ls-files", "-z").split("\0")[:-1], readable)
    if not filtered:
        return filters, []
    blobs = {}
    digests = {}
    edited = []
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
            digests[encode(path)] = _digest(top / path) if info.st_size <= limits.MAX_FILE_BYTES else ""
            whole, part = divmod(info.st_mtime_ns, 10**9)
            # Some builds of git record no nanoseconds.
            if (whole, info.st_size) != (int(seconds), int(size)) or int(nanoseconds) not in (0, part):
                edited.append(encode(path))
    return replace(filters, blobs=blobs, digests=digests, edited=edited), deleted


def configured(config: Mapping[str, str]) -> dict[str, bool]:
    """Returns the name of each filter other than LFS, and whether a checkout writes what git stores."""
    names = {found[1] for key in config if (found := _KEY.fullmatch(key))}
    return {name: _is_readable(name, config) for name in sorted(names)}


def filtered_paths(top: Path, paths: Iterable[str], names: Container[str], index: Path | None = None) -> set[str]:
    """Returns those of `paths` that have one of these filters, by the working tree's attributes or by an `index`'s."""
    asked = b"".join(os.fsencode(path) + b"\0" for path in paths)
    options, env = (["--cached"], {"GIT_INDEX_FILE": str(index)}) if index else ([], {})
    words = git_text(top, "check-attr", *options, "-z", "--stdin", "filter", stdin=asked, env=env).split("\0")[:-1]
    return {path for path, name in zip(words[::3], words[2::3], strict=True) if name in names}


def _digest(file: Path) -> str:
    with suppress(OSError), file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
    return ""


def _is_readable(name: str, config: Mapping[str, str]) -> bool:
    return not config.get(f"filter.{name}.process") and config.get(f"filter.{name}.smudge", "") in ("", "cat")


def _global_attributes(top: Path, config: Mapping[str, str]) -> str:
    with suppress(OSError):
        return personal_file(top, config, "core.attributesfile", "attributes").read_text("utf-8", "replace")
    return ""
