"""Chooses how much of a repo's history the sandbox gets, and packs it."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path

from agent_box.runner.workspace.git import as_lines, borrowing, git, git_path, git_text

MAX_HISTORY_BYTES = 128 * 1024**2
MAX_PACKS = 4
_BATCH_COMMITS = 5000

_OBJECTS = ("rev-list", "--objects", "--missing=allow-any", "--no-walk=unsorted")


class History:
    """The commits behind `head` and `others`. One in `shallow` counts as having no parents."""

    def __init__(
        self,
        top: Path,
        head: str,
        shallow: Collection[str] = (),
        others: Collection[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        """`env` is git's, if some objects lie outside the repo."""
        self._top = top
        self._env = env
        self._tips = [head, *others]
        lines = map(str.split, git_text(top, "rev-list", "--parents", *self._tips, "--", env=env).splitlines())
        self._parents = {commit: parents for commit, *parents in lines}
        self._cut = {*shallow, *own_shallow(top)}
        self.depths = self._reach(*self._tips)  # Nearest first

    def shallow(self) -> list[str]:
        """Lists the commits at which the history is cut off."""
        return sorted(self._cut.intersection(self.depths))

    def parents(self, commit: str) -> list[str]:
        """Lists a commit's parents within this history."""
        return [] if commit in self._cut else self._parents[commit]

    def oldest_first(self) -> list[str]:
        """Lists the commits, each after its parents."""
        return list(TopologicalSorter({commit: self.parents(commit) for commit in self.depths}).static_order())

    def trim(self, tagged: Collection[str], optional: Collection[str] = ()) -> None:
        """Cuts the history at a depth that fits the size cap, but not before the nearest tag or a merge base.

        A tip in `optional` is dropped if the way to its merge base is itself past the cap.
        """
        if _stored_bytes(self._top) <= MAX_HISTORY_BYTES:
            return
        head, *others = self._tips
        depths = self._reach(head)
        depth = self._depth_of_release(depths, tagged)
        deepest = max(depths.values())
        while depth < deepest and self._bytes(_within(depths, depth * 2 + 1)) <= MAX_HISTORY_BYTES:
            depth = depth * 2 + 1
        kept = _within(depths, depth)
        for tip in others:
            wider = kept | self._span(tip)
            if tip in optional and wider != kept and self._bytes(wider) - self._bytes(kept) > MAX_HISTORY_BYTES:
                self._tips.remove(tip)
            else:
                kept = wider
        self._keep(kept)

    def shorten(self, most: int, earlier: Collection[str]) -> None:
        """Cuts the history to about `most` commits, and the way to each merge base.

        It keeps to the cuts of an `earlier` call until they leave twice as many.
        """
        recent = list(self._reach(*self._tips, stop=set(earlier)))
        kept = set(recent if len(recent) <= 2 * most else list(self.depths)[:most])
        head, *others = self._tips
        if len(kept) < len(self.depths):
            self._keep(kept.union([head], self.parents(head), *map(self._span, others)))

    def objects(self) -> bytes:
        """Lists the history's objects, as `write_pack` takes them."""
        return git(self._top, *_OBJECTS, "--stdin", stdin=as_lines(self.depths), env=self._env).stdout

    def pack(self, tags: Iterable[str], into: Path) -> None:
        """Writes a pack with its index, and the `shallow` file that goes with it."""
        labels = git(self._top, *_OBJECTS, "--filter=tree:0", "--stdin", stdin=as_lines(tags), env=self._env).stdout
        write_pack(self._top, self.objects() + labels, into, self._env)
        if shallow := self.shallow():
            (into / "shallow").write_bytes(as_lines(shallow))

    def _keep(self, kept: set[str]) -> None:
        self._cut.update(commit for commit in kept if not kept.issuperset(self._parents[commit]))
        self.depths = self._reach(*self._tips)

    def _reach(self, *starts: str, stop: Container[str] = ()) -> dict[str, int]:
        depths = dict.fromkeys(starts, 0)
        queue = list(depths)
        for commit in queue:
            for parent in () if commit in stop else self.parents(commit):
                if parent not in depths:
                    depths[parent] = depths[commit] + 1
                    queue.append(parent)
        return depths

    def _span(self, tip: str) -> set[str]:
        """Returns the commits that git needs to find the merge base of HEAD and `tip`."""
        ours = self._reach(self._tips[0]).keys()
        theirs = self._reach(tip).keys()
        if ours.isdisjoint(theirs):
            return {tip}
        inner = ours ^ theirs
        forks = {parent for commit in inner for parent in self.parents(commit)}
        # Without the commits between two forks, git would take both for merge bases.
        if len(forks - inner) > 1:
            for commit in self.oldest_first():
                if any(parent in forks or parent in inner for parent in self.parents(commit)):
                    inner.add(commit)
        return inner.union([tip], *map(self.parents, inner))

    def _depth_of_release(self, depths: Mapping[str, int], tagged: Collection[str]) -> int:
        """Returns the depth that holds the nearest tag and every commit since, which `git describe` counts."""
        tag = next((commit for commit in depths if commit in tagged), None)
        if tag is None:
            return 0
        since = depths.keys() - self._reach(tag).keys()
        return max((depths[commit] + 1 for commit in since), default=0)

    def _bytes(self, commits: Iterable[str]) -> int:
        return int(git_text(self._top, *_OBJECTS, "--disk-usage", "--stdin", stdin=as_lines(commits), env=self._env))


def own_shallow(top: Path) -> list[str]:
    """Lists the commits at which the repo itself is cut off."""
    with suppress(FileNotFoundError):
        return git_path(top, "shallow").read_text().split()
    return []


def reaches(top: Path, tips: Iterable[str], others: Iterable[str]) -> bool:
    """Whether the history behind `tips` holds every commit behind `others`."""
    revisions = as_lines([*others, *(f"^{tip}" for tip in tips)])
    found = git(top, "rev-list", "-1", "--stdin", stdin=revisions, ok=(0, 128))
    return not (found.returncode or found.stdout)


def pack_since(top: Path, tips: Iterable[str], known: Iterable[str], into: Path) -> None:
    """Writes a pack of the objects behind `tips`, but for those behind `known`."""
    revisions = as_lines([*tips, *(f"^{each}" for each in known)])
    write_pack(top, git(top, "rev-list", "--objects", "--missing=allow-any", "--stdin", stdin=revisions).stdout, into)


def write_pack(top: Path, listing: bytes, into: Path, env: Mapping[str, str] | None = None) -> None:
    """Packs the objects that `listing` names under `into`, and writes nothing to the repo."""
    # Git drafts a pack inside its object folder, so give it one of ours.
    env = borrowing(top, into / "objects", env)
    settings = ("-c", "pack.packSizeLimit=0", "-c", "pack.indexVersion=2", "-c", "pack.writeReverseIndex=false")
    # Existing deltas are reused; a search for new ones would cost more than it saves in copying.
    options = ("--quiet", "--window=0", "--compression=1", "--delta-base-offset", str(into / "objects/pack/pack"))
    git(top, *settings, "pack-objects", *options, stdin=listing, env=env)


def cached_pack(shelf: Path, key: str, make: Callable[[Path], None]) -> Path:
    """Returns a folder of files for `.git`, made if the shelf lacks it. The least recently used make way."""
    folder = shelf / key
    shelf.mkdir(mode=0o700, exist_ok=True)
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=shelf.parent / "tmp") as scratch:
            draft = Path(scratch, "pack")
            make(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():  # Else another session made it meanwhile.
                    raise
    os.utime(folder)
    with suppress(FileNotFoundError):  # Another session is tidying too.
        others = sorted(set(shelf.iterdir()) - {folder}, key=os.path.getmtime, reverse=True)
        for old in others[MAX_PACKS - 1 :]:
            shutil.rmtree(old)
    return folder


def _stored_bytes(top: Path) -> float:
    """Returns a quick upper bound on the size of any history in the repo."""
    counts = dict(line.split(": ", 1) for line in git_text(top, "count-objects", "-v").splitlines())
    return float("inf") if "alternate" in counts else (int(counts["size"]) + int(counts["size-pack"])) * 1024


def _within(depths: Mapping[str, int], depth: int) -> set[str]:
    return {commit for commit, distance in depths.items() if distance <= depth}


def additions(
    top: Path, commits: Sequence[str], env: Mapping[str, str] | None = None
) -> Iterator[tuple[str, str, str]]:
    """Yields the commit, path and object of each file that a commit has, and none of its parents has so."""
    options = ("-r", "-z", "-c", "--raw", "--root", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
    for start in range(0, len(commits), _BATCH_COMMITS):
        batch = as_lines(commits[start : start + _BATCH_COMMITS])
        words = iter(git_text(top, "diff-tree", "--stdin", *options, stdin=batch, env=env).split("\0")[:-1])
        commit = ""
        for word in words:
            if not word.startswith(":"):
                commit = word
                continue
            path = next(words)
            blob = word.split()[-2]
            if blob.strip("0"):
                yield commit, path, blob
