"""Removes old sessions, expired and stray volumes, and the stored contents that nothing needs."""

import contextlib
import re
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Literal

from agent_box.runner.archive.collect import collect, folder_size
from agent_box.runner.archive.expiry import DAY, VOLUME_DAYS, expire, stale, unused_for
from agent_box.runner.archive.removal import remove_session, unapplied
from agent_box.runner.environment.bases.clearing import clear_bases
from agent_box.runner.environment.engines import VolumeAdmin
from agent_box.runner.log.stored import InUse, in_use, session_ids, writing
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.sandbox.engine import Volumes
from agent_box.sandbox.errors import SandboxError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
_NONE = Volumes(mounted=False, size=0)


def parse_age(text: str) -> float:
    """Turns an age such as `30d` into seconds."""
    if text.strip() == "0":
        return 0
    if found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text.strip().lower()):
        return float(found[1]) * _UNITS[found[2]]
    raise UsageError(f"--older-than {text!r} is not an age; give a number and s, m (minutes), h, d or w, such as 30d.")


@dataclass(frozen=True)
class Old:
    """A session that is old enough to remove. `loses` describes any work that would go with it."""

    session: str
    log_size: int
    written: int  # the log's time when it was looked at
    loses: str | None


@dataclass(frozen=True)
class Freed:
    """One thing that pruning removed, with the bytes that this freed on disk and in volumes."""

    what: Literal["session", "expired", "stray", "base", "stores", "setups"]
    session: str = ""
    disk: int = 0
    volumes: int | None = 0  # None: the engine can't tell


@dataclass
class Pruning:
    """One run of `agent-box prune`.

    Choosing and removing are apart, so that the user can be asked in between, with no lock held.
    """

    home: Home
    engine: VolumeAdmin
    seconds: float
    dry_run: bool
    note: Callable[[str], None]
    failure: SandboxError | None = None  # why some volumes are left
    _volumes: dict[str, Volumes] = field(default_factory=dict)

    async def run(self, old: list[Old]) -> AsyncIterator[Freed]:
        """Removes the `old` sessions, then unused volumes, bases, content and set-ups, and yields each as it goes."""
        try:
            self._volumes = await self.engine.volumes()
            going = {each.session for each in old}
            if any(session in going or self._why_free(session) for session in self._volumes):
                self._volumes = await self.engine.volumes(sizes=True)
        except SandboxError as error:
            self.failure = error
        gone = set()
        freed_volumes = set()
        for each in old:
            if self.dry_run or await self._remove(each):
                gone.add(each.session)
                yield Freed("session", each.session, each.log_size, self._volumes.pop(each.session, _NONE).size)
        for session, volumes in self._volumes.items():
            try:
                if (what := self._why_free(session)) and (self.dry_run or await self._free(session, what)):
                    freed_volumes.add(session)
                    yield Freed(what, session, volumes=volumes.size)
            except SandboxError as error:
                self.failure = error
        for size in await self._clear_bases(gone | freed_volumes):
            yield Freed("base", volumes=size)
        collected = collect(self.home, without=gone, dry_run=self.dry_run)
        if gone:
            for note in collected.notes:
                self.note(note)
        if collected.size:
            yield Freed("stores", disk=collected.size)
        for freed in prune_setups(self.home, self.seconds, self.dry_run):
            yield freed

    async def _remove(self, old: Old) -> bool:
        with contextlib.suppress(InUse, FileNotFoundError), writing(self.home, old.session):
            if self.home.log(old.session).stat().st_mtime_ns == old.written:
                self.failure = await remove_session(self.home, self.engine, old.session) or self.failure
                return True
        self.note(f"Session {old.session} was left alone, since another process has just used it.")
        return False

    async def _clear_bases(self, without: set[str]) -> list[int | None]:
        age = min(self.seconds, VOLUME_DAYS * DAY)
        try:
            return await clear_bases(
                self.home, self.engine, unused_for=age, without=without, dry_run=self.dry_run, sizes=True
            )
        except SandboxError as error:
            self.failure = error
            return []

    def _why_free(self, session: str) -> Literal["expired", "stray"] | None:
        # A log is made before its volumes. Those of `doctor` have none, but are mounted while it needs them.
        if not self.home.log(session).exists():
            return None if self._volumes[session].mounted else "stray"
        return "expired" if stale(self.home, [session]) and not in_use(self.home, session) else None

    async def _free(self, session: str, why: str) -> bool:
        if why == "expired":
            return await expire(self.home, self.engine, session)
        await self.engine.remove(session)
        return True


def prune_setups(home: Home, seconds: float, dry_run: bool) -> list[Freed]:
    """Removes cached set-ups that have gone unused for `seconds`. One that is being read stays whole for its reader."""
    size = 0
    for path in home.folder.glob("setups/*-*.*"):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if time.time() - status.st_mtime >= max(seconds, DAY if path.suffix == ".draft" else 0):
                size += status.st_size
                if not dry_run:
                    path.unlink()
    return [Freed("setups", disk=size)] if size else []


def old_sessions(home: Home, seconds: float) -> list[Old]:
    """Lists the sessions that have gone unused for `seconds`, oldest first."""
    found = []
    for session in reversed(session_ids(home)):
        if unused_for(home, session, seconds) and not in_use(home, session):
            with contextlib.suppress(FileNotFoundError):
                written = home.log(session).stat().st_mtime_ns
                found.append(Old(session, folder_size(home.session(session)), written, unapplied(home, session)))
    return found
