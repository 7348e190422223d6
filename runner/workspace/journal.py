"""Writes a plan to the working tree, whole or not at all.

New contents are first staged under temporary names, which is where a full disk shows; renames then put them in place.
The journal is one byte for the phase, rewritten in place so that it needs no free space, and then JSON.

For a power cut, each stage is on the drive before the next begins: the contents in the store, the journal, the staged
files, the phase that allows renames, the renames, and the phase that ends it.
"""

import errno
import hashlib
import json
import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace import durable
from agent_box.runner.workspace.disk import Disk
from agent_box.runner.workspace.paths import folders_of, is_safe, parents
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change, Entry

TEMPORARY_PREFIX = ".agent-box-"  # of the files that are staged in the working tree

_STAGING = b"S"
_MOVING = b"M"
_DONE = b"D"
_UNDOING = b"U"
_UNDONE = b"X"


class _Changed(OSError):
    """Someone changed a path while the apply was under way."""

    def __init__(self, path: str) -> None:
        super().__init__(errno.EBUSY, "it changed while the apply was under way", path)


@dataclass(frozen=True)
class _Record:
    """What the journal holds: all that is needed to finish an apply or take it back."""

    store: str
    folder: str
    prefix: str  # Of the temporary files
    writes: list[Change]
    permissions: dict[str, tuple[int, int, int]]  # Mode, owner and group of the files replaced
    folders: list[str]  # Those that were there before
    note: dict[str, Any]


def commit_plan(
    source: Source, store: Store, writes: Sequence[Change], journal: Path, note: dict[str, Any], *, synced: bool = True
) -> None:
    """Writes changes to the working tree, all or none. Unless `synced`, that holds for a crash but not a power cut.

    On success the journal stays, for the caller to remove once the apply is logged. A rollback removes it.
    """
    if unsafe := [write.path for write in writes if not is_safe(write.path)]:
        raise UsageError(f"Nothing was applied, because {unsafe[0]!r} is not a safe path; leave that change out.")
    if journal.exists() and journal.read_bytes()[:1] not in (_DONE, _UNDONE):
        raise UsageError(f"An earlier apply was interrupted and {journal} still records it; resume that session first.")
    try:
        disk = Disk(source.folder)
        record = _describe(disk, store, writes, note)
        if synced:
            store.sync(entry for write in record.writes for entry in (write.before, write.after) if entry)
        else:
            store.flush()
        _save(journal, record, synced)
    except OSError as error:
        raise _not_applied(error) from None
    run = _Transaction(disk, store, record, journal, synced=synced)
    try:
        run.forward(record.writes)
    except OSError as error:
        run.undo()
        journal.unlink()
        raise _not_applied(error) from None


def recover(journal: Path) -> dict[str, Any] | None:
    """Finishes an interrupted apply and returns its note, or else takes it back. The caller removes the journal."""
    if not journal.exists():
        _draft(journal).unlink(missing_ok=True)
        return None
    phase, record = _load(journal)
    if phase == _DONE:
        return record.note
    if phase == _UNDONE or not os.path.isdir(record.folder):
        return None
    with Store(Path(record.store)) as store:
        run = _Transaction(Disk(Path(record.folder)), store, record, journal, phase)
        if phase != _UNDOING:
            with suppress(OSError):  # Whatever stops the way forward, the way back is next.
                run.forward(run.remaining())
                return record.note
        run.undo()
    return None


class _Transaction:
    """Carries out one journal's writes, or takes them back."""

    def __init__(
        self, disk: Disk, store: Store, record: _Record, journal: Path, phase: bytes = _STAGING, *, synced: bool = True
    ) -> None:
        self._synced = synced
        self._disk = disk
        self._store = store
        self._record = record
        self._journal = journal
        self._touched = phase != _STAGING  # Whether any of the user's files may have been replaced
        self._numbers = {write.path: number for number, write in enumerate(record.writes)}

    def remaining(self) -> list[Change]:
        """Returns the writes still to do. Raises if the user has since edited a file that was waiting for its turn."""
        staged = {path.rpartition("/")[2] for path in self._temporaries()}
        todo = []
        for write in self._record.writes:
            now = self._disk.entry(write.path)
            if now == write.before:
                todo.append(write)
            elif now != write.after and (not self._touched or not write.after or self._temporary(write) in staged):
                raise _Changed(write.path)
        self._sweep()
        return todo

    def forward(self, writes: list[Change]) -> None:
        """Stages the new contents, then puts them in place."""
        staged = {write.path: self._stage(write, write.after) for write in writes if write.after}
        temporaries = [posixpath.join(staged[write.path], self._temporary(write)) for write in writes if write.after]
        self._sync([*temporaries, *set(staged.values())])
        for write in writes:
            self._expect(write)
        self._mark(_MOVING)
        self._touched = True
        for write in writes:
            if write.after is None:
                self._delete(write)
        self._prune({write.path for write in self._record.writes if write.after is None}, spare=set())
        for write in writes:
            if write.after:
                self._place(write, staged[write.path])
        self._sync_folders()
        self._mark(_DONE)

    def undo(self) -> None:
        """Takes back what was written, except where the user has edited it since."""
        try:
            if self._touched:
                self._mark(_UNDOING)
            self._sweep()
            if self._touched:
                self._restore()
            self._sync_folders()
            self._mark(_UNDONE)
        except OSError as error:
            raise UsageError(
                f"An apply to {self._record.folder} failed and is only partly taken back ({_cause(error)}); "
                "fix that and run the command again to finish."
            ) from None

    def _restore(self) -> None:
        writes = [Change(w.path, w.after, w.before) for w in self._record.writes if self._disk.entry(w.path) == w.after]
        for write in writes:
            if write.after is None:
                self._delete(write)
        self._prune({write.path for write in self._record.writes if not write.before}, spare=set(self._record.folders))
        for write in writes:
            if write.after:
                folder = self._stage(write, write.after)  # One at a time, since the disk may be full.
                self._sync([posixpath.join(folder, self._temporary(write))])
                with suppress(_Changed):  # The user has put something else there.
                    self._place(write, folder)
        self._sweep()

    def _stage(self, write: Change, entry: Entry) -> str:
        """Writes the content to the nearest folder that exists, and returns that folder."""
        folder = next(filter(self._disk.is_folder, parents(write.path)), "")
        with _naming(write.path), self._disk.folder(folder) as handle:
            if entry.kind == "link":
                os.symlink(self._store.get(entry.digest), self._temporary(write), dir_fd=handle)
            else:
                self._write_file(handle, write, entry)
        return folder

    def _write_file(self, folder: int, write: Change, entry: Entry) -> None:
        old = self._record.permissions.get(write.path)
        executable = entry.kind == "executable"
        mode = 0o777 if executable else 0o666
        if old:
            mode = 0o600  # private until it has the old file's owner and mode
        handle = os.open(self._temporary(write), os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        with open(handle, "wb") as file:
            hashed = hashlib.sha256()
            for chunk in self._store.chunks(entry.digest):
                hashed.update(chunk)
                file.write(chunk)
            if hashed.hexdigest() != entry.digest:  # A power cut before the apply can do that.
                raise OSError(errno.EIO, f"its content in {self._store.folder} is damaged")
            if old:
                with suppress(PermissionError):  # Only root may give a file away.
                    os.fchown(handle, old[1], old[2])
                os.fchmod(handle, _with_executable(old[0], executable))

    def _expect(self, write: Change) -> None:
        if self._disk.entry(write.path) != write.before:
            raise _Changed(write.path)

    def _delete(self, write: Change) -> None:
        self._expect(write)
        with _naming(write.path), self._disk.parent(write.path) as (handle, name):
            os.unlink(name, dir_fd=handle)

    def _place(self, write: Change, staged_in: str) -> None:
        self._expect(write)
        if write.before is None:
            self._make_room(write.path)
        with (
            _naming(write.path),
            self._disk.folder(staged_in) as origin,
            self._disk.parent(write.path, create=True) as (handle, name),
        ):
            if write.before is None and os.access(name, os.F_OK, dir_fd=handle, follow_symlinks=False):
                raise _Changed(write.path)  # Under another spelling
            os.replace(self._temporary(write), name, src_dir_fd=origin, dst_dir_fd=handle)

    def _make_room(self, path: str) -> None:
        if any(self._disk.stat(folder) and not self._disk.is_folder(folder) for folder in parents(path)):
            raise _Changed(path)
        if self._disk.is_folder(path):
            if any(self._disk.leaves(path)):
                raise _Changed(path)
            self._remove_empty_folders(path)

    def _remove_empty_folders(self, path: str) -> None:
        for child in self._disk.names(path):
            self._remove_empty_folders(f"{path}/{child}")
        with self._disk.parent(path) as (handle, name):
            os.rmdir(name, dir_fd=handle)

    def _prune(self, deleted: set[str], spare: set[str]) -> None:
        for folder in sorted(folders_of(deleted) - spare, reverse=True):
            if self._disk.is_folder(folder):
                with suppress(OSError), self._disk.parent(folder) as (handle, name):  # It isn't empty.
                    os.rmdir(name, dir_fd=handle)

    def _temporary(self, write: Change) -> str:
        return f"{self._record.prefix}{self._numbers[write.path]}"

    def _temporaries(self) -> list[str]:
        return [
            f"{folder}/{name}" if folder else name
            for folder in ["", *folders_of(self._numbers)]
            for name in self._disk.names(folder)
            if name.startswith(self._record.prefix)
        ]

    def _sweep(self) -> None:
        for path in self._temporaries():
            with self._disk.parent(path) as (handle, name):
                os.unlink(name, dir_fd=handle)

    def _mark(self, phase: bytes) -> None:
        with self._journal.open("r+b") as file:
            file.write(phase)
            file.flush()
            if self._synced:
                durable.barrier(file.fileno())

    def _sync_folders(self) -> None:
        self._sync(list(folders_of(self._numbers)))

    def _sync(self, paths: Sequence[str]) -> None:
        """Writes these paths and the top folder to the drive."""
        if self._synced:
            durable.sync_together(self._sync_one, paths)
            durable.sync_path(self._disk.root, durable.barrier)

    def _sync_one(self, path: str) -> None:
        with _naming(path), suppress(PermissionError):  # A mode may forbid reading it.
            self._disk.sync(path)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """Makes errors name the whole path, rather than its last part or a temporary file."""
    try:
        yield
    except OSError as error:
        error.filename = path
        raise


def _with_executable(mode: int, executable: bool) -> int:
    if bool(mode & stat.S_IXUSR) == executable:
        return mode
    if not executable:
        return mode & ~0o111
    return mode | stat.S_IXUSR | (mode & 0o044) >> 2  # whoever may read it may run it


def _describe(disk: Disk, store: Store, writes: Sequence[Change], note: dict[str, Any]) -> _Record:
    writes = [write for write in writes if write.before != write.after]
    permissions = {}
    for write in writes:
        # A rollback needs the old content.
        if write.before and not store.has(write.before.digest) and disk.entry(write.path, store) != write.before:
            raise _Changed(write.path)
        if (info := disk.stat(write.path)) and stat.S_ISREG(info.st_mode):
            permissions[write.path] = (info.st_mode & 0o777, info.st_uid, info.st_gid)
    folders = sorted(filter(disk.is_folder, folders_of(write.path for write in writes)))
    prefix = f"{TEMPORARY_PREFIX}{os.urandom(6).hex()}-"
    return _Record(
        store=str(store.folder),
        folder=str(disk.root),
        prefix=prefix,
        writes=list(writes),
        permissions=permissions,
        folders=folders,
        note=note,
    )


def _draft(journal: Path) -> Path:
    return journal.with_name(journal.name + ".new")


def _save(journal: Path, record: _Record, synced: bool) -> None:
    fields = vars(record) | {"writes": [(write.path, write.before, write.after) for write in record.writes]}
    draft = _draft(journal)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="ascii") as file:
            file.write(_STAGING.decode())
            json.dump(fields, file)  # piece by piece, since it may be tens of megabytes
            file.flush()
            if synced:
                durable.sync(file.fileno())
        draft.replace(journal)
        if synced:
            durable.sync_path(journal.parent.parent)  # The folder of journals may be new.
            durable.sync_path(journal.parent, durable.barrier)
    finally:
        draft.unlink(missing_ok=True)


def _load(journal: Path) -> tuple[bytes, _Record]:
    data = journal.read_bytes()
    try:
        fields = json.loads(data[1:])
        writes = [Change(path, old and Entry(*old), new and Entry(*new)) for path, old, new in fields["writes"]]
        return data[:1], _Record(**fields | {"writes": writes})
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{journal} is damaged; check the working tree for a half-done apply and delete it.") from None


def _cause(error: OSError) -> str:
    return f"{str(error.filename)!r}: {error.strerror}" if error.filename else str(error.strerror)


def _not_applied(error: OSError) -> UsageError:
    fix = "apply again to merge with it" if isinstance(error, _Changed) else "fix that and apply again"
    return UsageError(f"Nothing was applied ({_cause(error)}); {fix}.")
