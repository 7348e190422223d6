"""Chooses how much of a repo's history the sandbox gets, and packs it."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from agent_box.runner.workspace.git import borrowing, git, git_path, git_text

MAX_HISTORY_BYTES = 128 * 1024**2
MAX_PACKS = 4

_OBJECTS = ("rev-list", "--objects", "--missing=allow-any", "--no-walk=unsorted")


class History:
    """The commits behind `head` and `others`. One in `shallow` counts as having no parents."""

    def __init__(self, top: Path, head: str, shallow: Collection[str] = (), others: Collection[str] = ()) -> None:
        self._top = top
        self._tips = [head, *others]
        lines = (line.split() for line in git_text(top, "rev-list", "--parents", *self._tips, "--").splitlines())
        self._parents = {commit: parents for commit, *parents in lines}
        self._cut = set(shallow)
        with suppress(FileNotFoundError):
            self._cut.update(git_path(top, "shallow").read_text().split())
        self.depths = self._reach(*self._tips)  # Nearest first

    def shallow(self) -> list[str]:
        """Lists the commits at which the history is cut off."""
        return sorted(self._cut.intersection(self.depths))

    def trim(self, tagged: Collection[str]) -> None:
        """Cuts the history at a depth that fits the size cap, but not before the nearest tag."""
        if _stored_bytes(self._top) <= MAX_HISTORY_BYTES:
            return
        depth = self._depth_of_release(tagged)
        deepest = max(self.depths.values())
        while depth < deepest and self._bytes_within(depth * 2 + 1) <= MAX_HISTORY_BYTES:
            depth = depth * 2 + 1
        kept = set(self._within(depth))
        self._cut.update(commit for commit in kept if not kept.issuperset(self._parents[commit]))
        self.depths = self._reach(*self._tips)

    def pack(self, tags: Iterable[str], into: Path) -> None:
        """Writes a pack with its index, and the `shallow` file that goes with it."""
        listing = git(self._top, *_OBJECTS, "--stdin", stdin=_lines(self.depths)).stdout
        listing += git(self._top, *_OBJECTS, "--filter=tree:0", "--stdin", stdin=_lines(tags)).stdout
        write_pack(self._top, listing, into)
        if shallow := self.shallow():
            (into / "shallow").write_bytes(_lines(shallow))

    def _reach(self, *starts: str) -> dict[str, int]:
        depths = dict.fromkeys(starts, 0)
        queue = list(starts)
        for commit in queue:
            for parent in () if commit in self._cut else self._parents[commit]:
                if parent not in depths:
                    depths[parent] = depths[commit] + 1
                    queue.append(parent)
        return depths

    def _depth_of_release(self, tagged: Collection[str]) -> int:
        """Returns the depth that holds the nearest tag and every commit since, which `git describe` counts."""
        tag = next((commit for commit in self.depths if commit in tagged), None)
        if tag is None:
            return 0
        since = self.depths.keys() - self._reach(tag).keys()
        return max((self.depths[commit] + 1 for commit in since), default=0)

    def _within(self, depth: int) -> list[str]:
        return [commit for commit, distance in self.depths.items() if distance <= depth]

    def _bytes_within(self, depth: int) -> int:
        return int(git_text(self._top, *_OBJECTS, "--disk-usage", "--stdin", stdin=_lines(self._within(depth))))


def write_pack(top: Path, listing: bytes, into: Path) -> None:
    """Packs the objects that `listing` names under `into`, and writes nothing to the repo."""
    # Git drafts a pack inside its object folder, so give it one of ours.
    env = borrowing(top, into / "objects")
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


def _lines(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()
