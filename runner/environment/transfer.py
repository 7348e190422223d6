"""Moves files between the store and a container."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.workspace import limits
from agent_box.runner.workspace.paths import is_safe
from agent_box.runner.workspace.quota import Quota
from agent_box.runner.workspace.store import CHUNK_BYTES, BlobWriter, NoRoom, Store
from agent_box.runner.workspace.tree import Change, Entry, Kind
from agent_box.sandbox.answers import Head
from agent_box.sandbox.container import Container, File

LIMITS = {"files": limits.MAX_FILES, "bytes": limits.MAX_WORKSPACE_BYTES, "file_bytes": limits.MAX_FILE_BYTES}


@dataclass
class Report:
    """How a container's files differ from the last checkpoint."""

    changes: list[Change] = field(default_factory=list)
    oversize: list[str] = field(default_factory=list)  # changed, but past the limits of a checkpoint
    ignored: set[str] = field(default_factory=set)  # new files that git ignores
    unseen: set[str] = field(default_factory=set)  # those that were ignored, and are now gone or count
    moves: dict[str, str] = field(default_factory=dict)  # the old paths of renamed files, by their new ones
    head: Head | None = None


async def receive(
    container: Container,
    log: SessionLog,
    tree: Mapping[str, Entry],
    report: Report,
    *,
    scan: bool,
    after_command: bool = False,
) -> None:
    """Adds to `report` what changed since the guest last said. The content is put in the store.

    A file that the session's quota has no room for counts as oversize.
    """
    receiver = _Receiver(log.store, log.quota, tree)
    try:
        report.head = await container.changes(receiver.take, scan=scan, after_command=after_command)
    finally:
        receiver.close()
    report.unseen = (report.unseen | receiver.unseen) - receiver.ignored
    report.ignored = (report.ignored - receiver.unseen) | receiver.ignored
    report.moves |= receiver.moves
    log.quota.hold(receiver.held)
    entries = {change.path: change.after for change in report.changes} | receiver.entries
    still_oversize = set(report.oversize).difference(receiver.entries)
    report.oversize = sorted(still_oversize.union(receiver.oversize, receiver.held))
    report.changes = [
        Change(path, tree.get(path), entries[path])
        for path in sorted(entries.keys() - report.oversize)
        if entries[path] != tree.get(path)
    ]


def changed_files(store: Store, changes: Sequence[Change]) -> Iterator[File]:
    """Yields changes as files to send. Deletions come first: a file may be giving way to a folder of its name."""
    yield from ((change.path, "deleted", ()) for change in changes if change.after is None)
    yield from tree_files(store, {change.path: change.after for change in changes if change.after})


def tree_files(store: Store, tree: Mapping[str, Entry]) -> Iterator[File]:
    """Yields a tree's files to send."""
    return ((path, entry.kind, content) for path, entry, content in store.contents(tree))


def plain_files(files: Sequence[tuple[str, bytes | Path]]) -> Iterator[File]:
    """Yields files to send that are not in the store, from their bytes or from the host's disk."""
    for path, content in files:
        if isinstance(content, bytes):
            yield path, "file", (content,)
        else:
            with content.open("rb") as file:
                yield path, "file", iter(partial(file.read, CHUNK_BYTES), b"")


class _Receiver:
    """Stores the files that the guest sends.

    It hashes them and holds them to the limits itself, since the guest's word counts for nothing.
    """

    def __init__(self, store: Store, quota: Quota, tree: Mapping[str, Entry]) -> None:
        self.entries: dict[str, Entry | None] = {}
        self.oversize: list[str] = []
        self.ignored: set[str] = set()
        self.unseen: set[str] = set()
        self.moves: dict[str, str] = {}
        self.held: set[str] = set()  # by the session's cap
        self._store = store
        self._quota = quota
        self._tree = tree
        self._largest_deleted: Entry | None = None
        self._added = 0
        self._writer: BlobWriter | None = None
        self._files = 0
        self._bytes = 0
        self._file_bytes = 0

    def take(self, path: str, kind: str, content: bytes, last: bool) -> None:
        """Takes one piece of a file. Raises ValueError past the limits."""
        if last:
            self._files += 1
        self._bytes += len(content)
        self._file_bytes += len(content)
        too_much = self._bytes > limits.MAX_WORKSPACE_BYTES or self._file_bytes > limits.MAX_FILE_BYTES
        if too_much or self._files > 20 * limits.MAX_FILES:
            raise ValueError("it sent more than a workspace may hold")
        if last:
            self._file_bytes = 0
        if not is_safe(path):
            return
        if kind == "deleted":
            self.entries[path] = None
            gone = self._tree.get(path)
            if gone and (not self._largest_deleted or gone.size > self._largest_deleted.size):
                self._largest_deleted = gone
        elif kind == "oversize":
            self.oversize.append(path)
        elif kind == "ignored":
            self.ignored.add(path)
        elif kind == "unseen":
            self.unseen.add(path)
        elif kind == "moved":
            self.moves[path] = content.decode("utf-8", "surrogateescape")
        else:
            self._writer = self._writer or self._store.writer()
            self._writer.write(content)
            if last:
                self._finish(path, cast(Kind, kind), self._writer)
                self._writer = None

    def close(self) -> None:
        """Discards a file that has only partly arrived, and charges the session for the others."""
        if self._writer:
            self._writer.abort()
        self._quota.charge(self._added)

    def _finish(self, path: str, kind: Kind, writer: BlobWriter) -> None:
        like = self._tree.get(path)
        if not like and (gone := self._largest_deleted) and gone.size < 2 * writer.size:
            like = gone  # it may have been moved and changed
        # Only a file that arrives can be rolled back.
        room = None if path in self._quota.replaced else self._quota.room - self._added
        try:
            self.entries[path] = Entry(kind, *writer.finish(like=like.digest if like else None, room=room))
        except NoRoom:
            self.held.add(path)
        self._added += writer.added
