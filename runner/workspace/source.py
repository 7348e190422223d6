"""The user's folder, and a snapshot of it."""

import marshal
import os
import stat
import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace import disk
from agent_box.runner.workspace.git import GitError, git, git_text
from agent_box.runner.workspace.secrets import has_private_key
from agent_box.runner.workspace.spelling import IndexSpelling
from agent_box.runner.workspace.store import CHUNK_BYTES, SMALL_BYTES, Store
from agent_box.runner.workspace.tree import Entry, Kind, Tree
from agent_box.runner.workspace.walk import Stamp, Walk

_StatCache = dict[str, tuple[Stamp, tuple[Kind, str, int]]]
_SECOND = 10**9


@dataclass(frozen=True)
class Source:
    """The user's folder, and the top of the git repo that it is in, if any."""

    folder: Path
    git_top: Path | None

    @classmethod
    def locate(cls, path: Path | str) -> "Source":
        """Resolves a folder and finds its repo. Raises `UsageError` if it can't be worked in."""
        folder = Path(os.path.realpath(path))
        if not os.path.isdir(folder):
            problem = "is not a folder" if os.path.exists(folder) else "does not exist"
            raise UsageError(f"{path} {problem}; give --repo the folder to work in.")
        if not os.access(folder, os.R_OK | os.X_OK):
            raise UsageError(f"{path} can't be read; change its permissions or give --repo another folder.")
        try:
            inside, _, prefix = git_text(folder, "rev-parse", "--is-inside-work-tree", "--show-prefix").partition("\n")
        except GitError as error:
            if error.cause.startswith("not a git repository (or any"):
                return cls(folder, None)
            raise
        if inside != "true":
            raise UsageError(f"{path} is git's own storage, not a working tree; give --repo a checkout.")
        if not prefix:
            return cls(folder, folder)
        top = folder.parents[prefix.count("/") - 1]
        # An ignored folder with nothing tracked, such as a project under a repo of dotfiles, is no part of that repo.
        name = os.fsencode("./" + prefix.removesuffix("/")) + b"\0"
        ignored = git(top, "check-ignore", "-z", "--stdin", stdin=name, ok=(0, 1)).stdout
        return cls(folder, None if ignored else top)

    def branch(self) -> str | None:
        """Returns the current branch, or None if HEAD is detached or there is no repo."""
        if self.git_top is None:
            return None
        name = git_text(self.git_top, "symbolic-ref", "--quiet", "HEAD", ok=(0, 1)).removeprefix("refs/heads/")
        return os.fsencode(name).decode(errors="replace") or None

    def head(self) -> str | None:
        """Returns HEAD's commit, or None if there is none."""
        if self.git_top is None:
            return None
        return git_text(self.git_top, "rev-parse", "--quiet", "--verify", "HEAD", ok=(0, 1)) or None


OnRead = Callable[[str, Entry, bytes], None]


@dataclass(frozen=True)
class Snapshot:
    """The working tree at one moment: its files, its ignore rules, and the files withheld as secrets."""

    tree: Tree
    ignore: dict[str, str]  # With `ignore_case`, the arguments of `Rules`
    withheld: list[str]
    ignore_case: bool = False
    unmatched_includes: list[str] = field(default_factory=list)
    once_ignored: list[str] = field(default_factory=list)  # Left out, though git no longer ignores them
    guidance_left_out: list[str] = field(default_factory=list)  # Ignored, and past the limits for such files


def snapshot(
    source: Source,
    store: Store,
    *,
    hidden: Callable[[str], bool] | None = None,
    include: Sequence[str] = (),
    was_ignored: Callable[[str, bool], bool] | None = None,
    known: Container[str] = (),
    on_read: OnRead | None = None,
) -> Snapshot:
    """Puts the working tree's files in the store.

    `include` holds gitignore patterns for files to take even if they are ignored or look like secrets. `hidden` is
    asked about each file, and outranks that. An untracked file for which `was_ignored` holds counts as ignored.
    A file that is `known` by its name on disk keeps that, though git's index spells it otherwise. `on_read` is given
    each small file that had to be read, at once.
    """
    started = time.time_ns()
    try:
        walk = Walk(source.folder, source.git_top, hidden, include, was_ignored)
        walk.run(avoid=store.folder)
        tree = _read_all(source, store, walk, started, on_read)
    except PermissionError as error:
        raise UsageError(
            f"Permission was denied for {str(error.filename)!r}; change its permissions or list it in .gitignore."
        ) from None
    return Snapshot(
        tree=_in_index_spelling(tree, source.folder, walk.tracked(), known),
        ignore=walk.excludes.texts,
        withheld=sorted(walk.withheld),
        ignore_case=walk.excludes.ignore_case,
        unmatched_includes=walk.unmatched(include),
        once_ignored=sorted(walk.once_ignored),
        guidance_left_out=sorted(walk.guidance_left_out),
    )


def _in_index_spelling(tree: Tree, folder: Path, tracked: list[str], known: Container[str]) -> Tree:
    if all(path in tree for path in tracked) or not (key := disk.name_key(folder)):
        return tree
    spelling = IndexSpelling(tracked, key)
    return {path if path in known else spelling.of(path): entry for path, entry in tree.items()}


def _read_all(source: Source, store: Store, walk: Walk, started: int, on_read: OnRead | None) -> Tree:
    cache_name = f"stat 1 {source.folder}"
    cache: _StatCache = {}
    with suppress(EOFError, ValueError, TypeError):
        cache = marshal.loads(store.read_cache(cache_name) or b"")
    tree: Tree = {}
    learned = False
    root = os.path.join(source.folder, "")
    for path, stamp in walk.files.items():
        cached = cache.get(path)
        if cached and cached[0] == stamp:
            tree[path] = tuple.__new__(Entry, cached[1])  # Half the cost of Entry(...)
            continue
        try:
            entry, is_key, content = _read(root + path, stamp, store, take_keys=path not in walk.untracked)
        except FileNotFoundError as error:
            if error.filename != root + path:
                raise
            continue
        if entry is None:
            walk.withheld.append(path)
            continue
        tree[path] = entry
        if on_read and content is not None:
            on_read(path, entry, content)
        # A key is judged afresh each time, since it may no longer be tracked or included.
        if not is_key and _is_settled(stamp, started):
            cache[path] = (stamp, (entry.kind, entry.digest, entry.size))
            learned = True
    if learned:
        store.write_cache(cache_name, marshal.dumps({path: cache[path] for path in tree if path in cache}, 2))
    store.flush()
    return tree


def _is_settled(stamp: Stamp, started: int) -> bool:
    """Whether a later write is sure to change the stamp. One within the same tick of the clock would not."""
    _, _, modified, changed, _ = stamp
    tick = 2 * _SECOND if changed % _SECOND == 0 else _SECOND // 20
    return max(modified, changed) + tick < started


def _read(path: str, stamp: Stamp, store: Store, *, take_keys: bool) -> tuple[Entry | None, bool, bytes | None]:
    """Stores one file. Also says whether it holds a private key, and gives the content of a small one."""
    mode, size = stamp[:2]
    if stat.S_ISLNK(mode):
        target = os.fsencode(os.readlink(path))
        return Entry("link", store.put(target), len(target)), False, None
    kind: Kind = "executable" if mode & stat.S_IXUSR else "file"
    handle = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        head = os.read(handle, min(size, SMALL_BYTES) + 1)
        is_key = has_private_key(head)
        if is_key and not take_keys:
            return None, True, None
        if len(head) == size:
            return Entry(kind, store.put(head), size), is_key, head
        rest = iter(partial(os.read, handle, CHUNK_BYTES), b"")
        return Entry(kind, *store.put_chunks(chain([head], rest))), is_key, None
    finally:
        os.close(handle)
