"""Finds every content that has stood at a hidden path: in any commit of a repo, in its index, or on disk."""

import json
import os
import stat
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar

from agent_box.runner.workspace import limits
from agent_box.runner.workspace.git import as_lines, blob_id, existing, git_text, index_entries
from agent_box.runner.workspace.sandbox_git.history import additions, own_shallow
from agent_box.runner.workspace.secrets import has_sample_name
from agent_box.runner.workspace.store import Store

# A rule may hide a folder of data, which must not be read whole before each turn.
_MAX_DISK_FILES = 1000
_MAX_DISK_BYTES = 1024**2

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Hiding:
    """Which paths of one repo the read rules hide."""

    hides: Callable[[str], bool]
    patterns: Sequence[str]  # Those behind `hides`
    store: Store  # Holds the rewritten commits, and each `Cache`


class Cache(Generic[_Record]):
    """Keeps one record of slow work for later turns and sessions, as JSON in the store.

    A record is a dataclass whose fields all have defaults. It holds only for the same patterns and the same `key`.
    """

    def __init__(self, kind: type[_Record], hiding: Hiding, *key: object) -> None:
        self._kind = kind
        self._store = hiding.store
        self._name = json.dumps(["hidden 2", kind.__name__, hiding.patterns, key], default=str)

    def load(self) -> _Record:
        """Returns the record that was saved, or else one with the defaults."""
        with suppress(ValueError, TypeError):
            return self._kind(**json.loads(self._store.read_cache(self._name) or b""))
        return self._kind()

    def save(self, record: _Record) -> None:
        """Replaces the record."""
        self._store.write_cache(self._name, json.dumps(vars(record)).encode())


@dataclass(frozen=True)
class _Searched:
    """What the commits up to `tips` hold at hidden paths."""

    tips: Sequence[str] = ()
    blobs: Sequence[str] = ()
    commits: Sequence[str] = ()


@dataclass(frozen=True)
class Found:
    """What a repo has held at hidden paths."""

    blobs: set[str]
    commits: set[str]  # Those that put something there
    index: dict[str, str]  # The object at each path of the index that is not hidden


def search(top: Path, tips: Collection[str], hiding: Hiding, env: Mapping[str, str], object_format: str) -> Found:
    """Searches all of a repo's refs, and `tips`. Only commits that are new since the last search are read."""
    blobs, commits = _search_commits(top, tips, hiding, env)
    entries = index_entries(top)
    index = {path: name for path, name in entries if not hiding.hides(path)}
    blobs |= {name for path, name in entries if path not in index}
    files = islice(_hidden_files(top, {path for path, _ in entries} - index.keys(), hiding.hides), _MAX_DISK_FILES)
    on_disk = {blob_id(_content(file, _MAX_DISK_BYTES), object_format) for file in files}
    # A `.env` that is still a copy of `.env.example` gives nothing away.
    on_disk -= {name for path, name in index.items() if has_sample_name(path.rpartition("/")[2])}
    blobs.update(existing(top, on_disk) if on_disk else ())
    # Nor does an empty file, and every `__init__.py` would go with it.
    blobs -= {blob_id(blank, object_format) for blank in (b"", b"\n")}
    return Found(blobs, commits, index)


def readable_copies(
    top: Path, head: str, paths: Container[str], blobs: Collection[str], env: Mapping[str, str], object_format: str
) -> dict[str, str]:
    """Returns the object of each of `paths` that has one of these contents, both in `head` and on disk."""
    if not blobs:
        return {}
    copies = {}
    for line in git_text(top, "ls-tree", "-rz", head, env=env).split("\0")[:-1]:
        details, _, path = line.partition("\t")
        name = details.split()[2]
        if name in blobs and path in paths and name in _ids_on_disk(top / path, object_format):
            copies[path] = name
    return copies


def _ids_on_disk(file: Path, object_format: str) -> set[str]:
    """Returns the ids that a file may have in git, with and without line-end conversion."""
    if Path(os.path.realpath(file.parent)) != file.parent:  # A linked folder may lead to a hidden one.
        return set()
    content = os.fsencode(os.readlink(file)) if os.path.islink(file) else _content(file, limits.MAX_FILE_BYTES)
    return {blob_id(form, object_format) for form in (content, content.replace(b"\r\n", b"\n"))}


def _search_commits(
    top: Path, tips: Collection[str], hiding: Hiding, env: Mapping[str, str]
) -> tuple[set[str], set[str]]:
    cache = Cache(_Searched, hiding, top, own_shallow(top))  # A deeper fetch puts new commits behind the old tips.
    known = cache.load()
    blobs = set(known.blobs)
    commits = set(known.commits)
    listing = ("rev-list", "--ignore-missing", "--stdin")
    starts = git_text(top, *listing, "--no-walk", "--all", stdin=as_lines(tips), env=env).split()
    asked = as_lines([*starts, *(f"^{tip}" for tip in known.tips)])
    new = git_text(top, *listing, stdin=asked, env=env).split()
    for commit, path, blob in additions(top, new, env):
        if hiding.hides(path):
            blobs.add(blob)
            commits.add(commit)
    if new:
        cache.save(_Searched(starts, sorted(blobs), sorted(commits)))
    return blobs, commits


def _hidden_files(top: Path, tracked: Collection[str], hides: Callable[[str], bool]) -> Iterator[Path]:
    """Yields the hidden files on disk. An untracked folder is entered only if all that is in it is hidden."""
    others = git_text(top, "ls-files", "-z", "--others", "--directory").split("\0")[:-1]
    yield from (top / path for path in (*others, *sorted(tracked)) if not path.endswith("/") and hides(path))
    for folder in others:
        if folder.endswith("/") and hides(folder + "any"):
            yield from (Path(place, name) for place, _, names in os.walk(top / folder) for name in names)


def _content(file: Path, most: int) -> bytes:
    """Returns a regular file's content. Empty for anything else, or if it has over `most` bytes."""
    with suppress(OSError):
        info = file.lstat()
        if stat.S_ISREG(info.st_mode) and info.st_size <= most:
            return file.read_bytes()
    return b""
