"""What a policy was loaded from, so that a session can tell cheaply whether to load it again."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path

from agent_box.runner.config.files import File, RepoFiles, Unreadable
from agent_box.runner.workspace.source import Source


class Inputs:
    """Small reads, each with what it gave. Times are not used, since two writes can fall in one tick of the clock."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[Callable[[], object], object]] = {}

    def note(self, key: Hashable, read: Callable[[], object]) -> None:
        """Makes a read and keeps its outcome, unless one is kept under `key`. Call it before the read that counts."""
        if key not in self._seen:
            self._seen[key] = (read, read())

    def note_file(self, path: Path) -> None:
        """Notes a file on the host, which need not exist."""
        self.note(path, partial(_content, path))

    def changed(self) -> bool:
        """Makes every read again, and says whether any gives something else."""
        return any(read() != outcome for read, outcome in self._seen.values())

    def renew(self, newer: "Inputs") -> None:
        """Takes over the reads of a later load that came to the same policy."""
        self._seen = newer._seen


class NotedFiles(RepoFiles):
    """Reads a repo's working tree, and notes each file that is asked for, also one that is missing."""

    def __init__(self, source: Source, inputs: Inputs) -> None:
        super().__init__(source)
        self._inputs = inputs

    def read(self, path: Path) -> File:
        self._inputs.note(("repo", path), partial(self._outcome, path))
        return super().read(path)

    def entries(self, folder: Path) -> list[str]:
        self._inputs.note(("entries", folder), partial(super().entries, folder))
        return super().entries(folder)

    def _outcome(self, path: Path) -> object:
        try:
            return super().read(path)
        except Unreadable as error:
            return str(error), self.link(path)


def _content(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes() if path.is_file() else None
    return None
