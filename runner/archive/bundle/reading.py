"""Reads a bundle, which may come from anyone. Content goes to the store by its hash, never by a member's name."""

import hashlib
import io
import json
import os
import stat
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_box.runner.archive.bundle import layout
from agent_box.runner.archive.bundle.checking import Checker
from agent_box.runner.archive.bundle.layout import BLOBS, LOG, MANIFEST, Damage
from agent_box.runner.archive.bundle.seeds import self_contained
from agent_box.runner.log import events as ev
from agent_box.runner.log.file import TORN, parse_event
from agent_box.runner.log.upgrade import Upgrade
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.store import CHUNK_BYTES, Store

# OSError is here because a damaged offset makes a seek fail.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, RuntimeError, OSError)
_JSON_ERRORS = (ValueError, LookupError, TypeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Bundle:
    """A bundle that has been read and checked."""

    events: list[ev.Event]
    digest: str  # of the whole file


def read_bundle(path: Path, store: Store) -> Bundle:
    """Returns a bundle's events, and puts its content in `store`.

    Raises `UsageError` for anything but a whole bundle of a known format.
    """
    with _open(path) as file:
        archive = _Archive(str(path), file)
        events = _events(archive, archive.manifest(), store)
        archive.refuse_unread()
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    store.flush()
    return Bundle(events, digest)


class _File(io.BufferedReader):
    """A bundle's file, with a cap on the size of one read.

    `zipfile` reads and parses the whole directory before its members can be counted, so that read is capped.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > layout.MAX_DIRECTORY_BYTES:
            raise layout.too_many_members(str(self.name))
        return super().read(size)


def _open(path: Path) -> _File:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise UsageError(f"{path} is not a file; name one that `agent-box export` wrote.")
        return _File(io.FileIO(path))
    except OSError as error:
        problem = "does not exist" if isinstance(error, FileNotFoundError) else f"can't be read ({error.strerror})"
        raise UsageError(f"{path} {problem}; name a file that `agent-box export` wrote.") from None


class _Archive:
    """A bundle's zip file, which keeps track of the members that have not been read."""

    def __init__(self, name: str, file: _File) -> None:
        self.name = name
        try:
            self._zip = zipfile.ZipFile(file)
        except _ZIP_ERRORS:
            file.seek(0)
            if MANIFEST.encode() in file.read(100):
                raise self.damaged("its directory of members", "the file is cut short or altered") from None
            raise self._not_a_bundle() from None
        self._size = os.fstat(file.fileno()).st_size
        self._unread = {member.filename: member for member in self._zip.infolist()}

    def manifest(self) -> dict[str, Any]:
        """Reads the manifest, and checks the bundle's limits.

        The format comes first, since a newer one may have other members and limits.
        """
        if MANIFEST not in self._unread and LOG not in self._unread:
            raise self._not_a_bundle()
        if MANIFEST in self._unread and self._unread[MANIFEST].file_size > layout.MAX_MANIFEST_BYTES:
            raise self.damaged(MANIFEST, "it is too large")
        try:
            manifest = dict(json.loads(b"".join(self.chunks(MANIFEST))))
            if manifest.get("kind") != layout.KIND:
                raise self._not_a_bundle()
            self.check_format(manifest["format"], layout.FORMAT)
            if not layout.DIGEST.fullmatch(manifest["log"]):
                raise ValueError("no digest")
        except _JSON_ERRORS:
            raise self.damaged(MANIFEST, "it is not a manifest") from None
        layout.check_limits(self.name, self._zip.infolist(), self._size)
        if len(self._unread) + 1 != len(self._zip.infolist()):
            raise self.damaged("its directory of members", "a name is there twice")
        return manifest

    def check_format(self, found: object, known: int) -> None:
        """Refuses a format number that is malformed or newer than `known`."""
        if type(found) is not int or not 0 < found < 10**6:
            raise ValueError("no format")
        if found > known:
            raise UsageError(f"{self.name} is in format {found}, from a newer agent-box; upgrade to open it.")

    def chunks(self, name: str, digest: str | None = None) -> Iterator[bytes]:
        """Yields a member's content. Raises before it ends, if the content is not what `digest` says."""
        if (member := self._unread.pop(name, None)) is None:
            raise self.damaged(name, "that member is missing")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self.damaged(name, "its compression is not deflate")  # the others unpack without a bound
        hashed = hashlib.sha256()
        try:
            with self._zip.open(member) as content:
                while chunk := content.read(CHUNK_BYTES):
                    hashed.update(chunk)
                    yield chunk
        except _ZIP_ERRORS:
            raise self.damaged(name, "it can't be unpacked") from None
        if digest and hashed.hexdigest() != digest:
            raise self.damaged(name, "its content does not match its hash")

    def refuse_unread(self) -> None:
        """Refuses the bundle if it has members that nothing has asked for."""
        if self._unread:
            raise self.damaged(name_list(self._unread), "the log does not name that member")

    def damaged(self, place: str, problem: str) -> UsageError:
        """Makes the error for damage at `place`."""
        return UsageError(f"{self.name} is damaged at {place} ({problem}); get another copy, or export it again.")

    def _not_a_bundle(self) -> UsageError:
        return UsageError(f"{self.name} is not a bundle; name a file that `agent-box export` wrote.")


def _events(archive: _Archive, manifest: dict[str, Any], store: Store) -> list[ev.Event]:
    checker = Checker(store, lambda digest, _: store.put_chunks(archive.chunks(BLOBS + digest, digest))[1])
    data = b"".join(archive.chunks(LOG))
    upgrade = Upgrade()
    events: list[ev.Event] = []
    for number, line in enumerate(io.BytesIO(data), 1):
        try:
            event = _parse(archive, line, upgrade, first=number == 1)
            checker.take(event)
            events.append(self_contained(event, store) if isinstance(event, ev.GitSet) else event)
        except Damage as damage:
            raise archive.damaged(f"{LOG}:{number}", str(damage)) from None
    # Last, since a line's number says more than a hash does.
    if not events or hashlib.sha256(data).hexdigest() != manifest["log"]:
        raise archive.damaged(LOG, "its content does not match its hash" if events else "it is empty")
    return events


def _parse(archive: _Archive, line: bytes, upgrade: Upgrade, *, first: bool) -> ev.Event:
    if not line.endswith(b"\n") or line.endswith(TORN):
        raise Damage("the line is cut short")
    try:
        fields = json.loads(line)
        if first or "format" in fields:
            archive.check_format(fields["format"], ev.FORMAT)
        event = upgrade.take(parse_event(fields), fields.get("format"))
    except _JSON_ERRORS:
        raise Damage("the line is not an event") from None
    if first != isinstance(event, ev.SessionStarted):
        raise Damage("a log starts with its one session_started")
    return event
