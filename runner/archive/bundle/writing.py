"""Exports a stored session. It takes no lock: a log only grows, and names only content that is already stored."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from agent_box import __version__
from agent_box.runner.archive.bundle import layout
from agent_box.runner.archive.bundle.checking import Checker
from agent_box.runner.archive.bundle.history import with_history
from agent_box.runner.archive.bundle.leaks import Leaks
from agent_box.runner.log import events as ev
from agent_box.runner.log.file import to_json
from agent_box.runner.log.stored import Stored
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store


def write_bundle(home: Home, session: str, path: Path, environ: Mapping[str, str]) -> list[str]:
    """Writes a session to one file, and returns notes for the user. If it fails, `path` is as it was."""
    name = f"Session {session}"
    layout.check_log_size(name, home.log(session).stat().st_size)
    stored = Stored.read(home, session)
    leaks = Leaks(stored.events, environ)
    with stored.open_store() as store, _replacing(path) as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            notes = _Export(stored, store, leaks, archive).write()
        layout.check_limits(name, archive.infolist(), file.tell())
    return notes


class _Export:
    """Writes a bundle's members."""

    def __init__(self, stored: Stored, store: Store, leaks: Leaks, archive: zipfile.ZipFile) -> None:
        self._stored = stored
        self._store = store
        self._leaks = leaks
        self._archive = archive
        self._place = ""

    def write(self) -> list[str]:
        events = self._with_histories()
        self._write_log(events)
        checker = Checker(self._store, self._write_blob, lambda path: self._leaks.check_path(path, self._place))
        for number, event in enumerate(events, 1):
            self._place = f"The checkpoint of step {getattr(event, 'step', getattr(event, 'to', 0))}"
            with self._naming(number):
                checker.take(event)
                self._leaks.check_event(event, f"The log, in event {number} ({event.type}),")
        lost = [each for each in events if isinstance(each, ev.GitSet) and each.seed.get("head") and not each.files]
        return [
            f"{self._stored.repo} no longer has the commit {head}, so a replay gets its files without their history."
            for head in dict.fromkeys(each.seed.get("original") or each.seed["head"] for each in lost)
        ]

    def _with_histories(self) -> list[ev.Event]:
        repo, events = self._stored.repo, list(self._stored.events)
        source = Source.locate(repo) if repo.is_dir() else None
        for index, event in enumerate(events):
            if isinstance(event, ev.GitSet):
                with self._naming(index + 1):
                    events[index] = with_history(event, source, self._store, self._leaks)
        return events

    def _write_log(self, events: list[ev.Event]) -> None:
        """The manifest goes first, so that a file which was cut short can still be told for a bundle."""
        with tempfile.TemporaryFile(dir=self._store.folder / "tmp") as log:
            for when, event in zip(self._stored.times, events, strict=True):
                log.write(to_json(event, type=event.type, time=when).encode() + b"\n")
            log.seek(0)
            digest = hashlib.file_digest(log, "sha256").hexdigest()
            manifest = {"kind": layout.KIND, "format": layout.FORMAT, "version": __version__, "log": digest}
            with self._archive.open(layout.MANIFEST, "w") as member:
                member.write(json.dumps(manifest, indent=2).encode() + b"\n")
            log.seek(0)
            with self._archive.open(layout.LOG, "w") as member:
                shutil.copyfileobj(log, member)

    def _write_blob(self, digest: str, what: str) -> int:
        hashed, size = hashlib.sha256(), 0
        place = f"{self._place}, in {name_list([what])},"
        opened = self._archive.open(layout.BLOBS + digest, "w", force_zip64=what.endswith(".pack"))
        with opened as member, contextlib.suppress(FileNotFoundError):
            for chunk in self._leaks.checked(self._store.chunks(digest), place):
                hashed.update(chunk)
                size += member.write(chunk)
        if hashed.hexdigest() != digest:
            raise layout.Damage(f"the content of {name_list([what])} is missing from {self._store.folder}, or altered")
        return size

    @contextlib.contextmanager
    def _naming(self, number: int) -> Iterator[None]:
        try:
            yield
        except layout.Damage as damage:
            raise UsageError(
                f"Session {self._stored.id} is damaged at event {number} ({damage}); restore it, or run the task again."
            ) from None


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise UsageError(f"{path} is not a file; give -o a name such as run.bundle.")
    try:
        handle, draft = tempfile.mkstemp(dir=target.parent, prefix=".agent-box-", suffix=".part")
    except OSError as error:
        raise UsageError(f"{path} can't be written ({error.strerror}); give -o a file in a writable folder.") from None
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(handle)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
