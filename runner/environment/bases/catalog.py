"""The host's records of the bases, and the bounds on their number. Everything here blocks.

A base is offered to new sessions for as long as it has a record. Its volumes go once it has none and no session
needs them.
"""

import contextlib
import hashlib
import json
import marshal
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from agent_box.runner.util.home import Home
from agent_box.runner.workspace.tree import Entry, Tree
from agent_box.sandbox.engine import Overlays
from agent_box.sandbox.locks import is_locked

FORMAT = 1  # of a record, and of the index that the guest keeps in a base. One in any other is made anew
MOST_PER_REPO = 3
MOST = 12
_RETRY_SECONDS = 7 * 24 * 3600  # after which an engine that could not mount an overlay gets another try


@dataclass(frozen=True, kw_only=True)
class Base:
    """What a base holds, apart from its files."""

    name: str  # its family's, and then a part of its own
    repo: str  # the name of the repo's store
    set_up: str  # the id of the cached set-up that it holds; empty for none
    inputs: Sequence[str]  # those of its paths that are inputs of set-up
    git: dict[str, Any]  # the fields of the `GitSet` that its `.git` was made from
    git_folders: Sequence[str]
    git_history: Sequence[str]  # as in `GitFiles`


def family_of(name: str) -> str:
    """Returns the family of a base: the digest of all that must be equal for a session to use it."""
    return name.partition("-")[0]


class Catalog:
    """The records of one state folder's bases."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._folder = home.folder / "bases"

    @property
    def exists(self) -> bool:
        """Whether a base was ever begun."""
        return self._folder.exists()

    def of_family(self, family: str) -> list[Base]:
        """Returns a family's bases, the most recently used first."""
        return [base for base, _ in self._records(f"{family}-*")]

    def tree(self, base: Base) -> Tree | None:
        """Returns a base's files, and counts that as a use. None if its record is gone or damaged."""
        with contextlib.suppress(OSError, EOFError, ValueError, TypeError):
            os.utime(self._path(base.name, "json"))
            files = marshal.loads(self._path(base.name, "tree").read_bytes())
            return {path: tuple.__new__(Entry, entry) for path, entry in files.items()}  # half the cost of Entry(...)
        return None

    def add(self, base: Base, tree: Mapping[str, Entry]) -> None:
        """Records a base that is whole, and withdraws those that it replaces or crowds out."""
        self._path(base.name, "tree").write_bytes(marshal.dumps({path: tuple(each) for path, each in tree.items()}, 2))
        draft = self._path(base.name, "draft")
        draft.write_text(json.dumps(asdict(base)))
        draft.replace(self._path(base.name, "json"))
        others = [each for each, _ in self._records("*") if each.name != base.name]
        for old in surplus([base, *others]):
            self.withdraw(old.name)

    def withdraw(self, name: str) -> None:
        """Offers a base to no further session."""
        for suffix in ("json", "draft", "tree"):
            self._path(name, suffix).unlink(missing_ok=True)

    def lock(self, family: str) -> Path:
        """Returns the file whose lock is held while a base of this family is made."""
        return self._home.make("bases") / f"{family}.lock"

    def unused_for(self, seconds: float) -> set[str]:
        """Names the bases from which no session has started for so long."""
        return {base.name for base, used in self._records("*") if time.time() - used >= seconds}

    def is_spoken_for(self, name: str) -> bool:
        """Whether a base is being made, or is offered to new sessions."""
        # In this order, since its maker records it before it lets go of the lock.
        return is_locked(self._path(family_of(name), "lock")) or self._path(name, "json").exists()

    def has_failed(self, overlays: Overlays) -> bool:
        """Whether an overlay has lately failed to work on this engine."""
        with contextlib.suppress(FileNotFoundError):
            return time.time() - self._failure(overlays).stat().st_mtime < _RETRY_SECONDS
        return False

    def note_failure(self, overlays: Overlays) -> None:
        """Remembers that overlays don't work on this engine, and withdraws every base."""
        self._failure(overlays).touch()
        for base, _ in self._records("*"):
            self.withdraw(base.name)

    def _failure(self, overlays: Overlays) -> Path:
        return self._path(hashlib.sha256(overlays.address.encode()).hexdigest()[:16], "failed")

    def _records(self, pattern: str) -> list[tuple[Base, float]]:
        """Returns the bases with the time of their last use, the latest first. A damaged record is withdrawn."""
        found = []
        for path in self._folder.glob(f"{pattern}.json"):
            try:
                found.append((Base(**json.loads(path.read_bytes())), path.stat().st_mtime))
            except (OSError, ValueError, TypeError):
                self.withdraw(path.stem)
        return sorted(found, key=lambda record: -record[1])

    def _path(self, name: str, suffix: str) -> Path:
        return self._folder / f"{name}.{suffix}"


def surplus(bases: Sequence[Base]) -> list[Base]:
    """Picks, from bases in the order of their last use, those that a newer one replaces or that are too many."""
    kept: set[tuple[str, str]] = set()
    by_repo: Counter[str] = Counter()
    rest = []
    for base in bases:
        kind = (family_of(base.name), base.set_up)
        if kind in kept or by_repo[base.repo] == MOST_PER_REPO or len(kept) == MOST:
            rest.append(base)
        else:
            kept.add(kind)
            by_repo[base.repo] += 1
    return rest
