"""Finds a session a base to start from, and makes one for the sessions to come."""

import asyncio
import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from agent_box import __version__
from agent_box.policies.settings import SandboxSettings
from agent_box.runner.environment.bases.build import Blueprint, Needs, build
from agent_box.runner.environment.bases.catalog import FORMAT, Base, Catalog
from agent_box.runner.environment.bases.clearing import clear_bases
from agent_box.runner.environment.setup.cache import Header
from agent_box.runner.log import events as ev
from agent_box.runner.log.file import parse_log
from agent_box.runner.log.ignoring import ignore_files
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.trees import Trees
from agent_box.runner.util.aio import in_thread
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.git import GitError
from agent_box.runner.workspace.tree import Tree, total_size
from agent_box.sandbox.engine import Engine, Layout, Overlays
from agent_box.sandbox.errors import GuestError, SandboxError
from agent_box.sandbox.locks import LockBusy, locked

_logger = logging.getLogger(__name__)

VARIABLE = "AGENT_BOX_OVERLAY"
# A repo with no set-up that is below both is copied in about the time that an overlay takes to make.
LEAST_FILES = 1000
LEAST_BYTES = 10 << 20
_HEAD_START = 2  # seconds for a session's first call, before a base takes a processor
_FAILURES = (SandboxError, GuestError, GitError, OSError)


@dataclass(frozen=True, kw_only=True)
class Laid:
    """A base under a session's new overlays."""

    base: Base
    tree: Tree


class Bases:
    """One invocation's dealings with the bases. Whatever goes wrong here, the session can still have a copy."""

    def __init__(self, home: Home, engine: Engine, log: SessionLog, sandbox: Callable[[], SandboxSettings]) -> None:
        """`sandbox` gives the settings that are in force."""
        self._home = home
        self._sandbox = sandbox
        self._catalog = Catalog(home)
        self._engine = engine
        self._log = log
        self._wanted = _read_variable()
        # Empty while the overlays hold only the base's files. Then it has what `note_claim` writes.
        self._claim = home.session(log.session) / "base"
        self._making: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    async def prepare(self, needs: Needs) -> Laid | None:
        """Readies a session's volumes for a container. If it has none, they are laid over the likeliest base.

        That needs no files, so it is a guess: it may have another set-up than the session turns out to need.
        """
        if not self._catalog.exists or not (overlays := await self._engine.overlays()):
            return None
        if self._claim.exists() and not self._claim.stat().st_size:
            await self.lift()
        layout = await in_thread(overlays.layout, self._log.session)
        if layout is Layout.WHOLE or (layout is Layout.NO_BASE and await self._mend(overlays, needs)):
            return None
        set_up = needs.spec.set_up
        if not await self._usable() or (set_up and set_up.ignores_cache(self._log)):
            return None
        return await in_thread(self._lay_first, overlays, self._catalog.of_family(self._family(needs)))

    def cached_set_up(self, needs: Needs, laid: Laid) -> Header | None:
        """Returns the cached set-up that the session would get, if any."""
        set_up = needs.spec.set_up
        tree = self._log.trees.shared
        if not set_up or set_up.ignores_cache(self._log):
            return None
        # To match every path of a large repo would take longer than the rest of the start.
        unjudged = tree.keys() - laid.tree.keys()
        may_count = {path: tree[path] for path in unjudged.union(laid.base.inputs) if path in tree}
        return set_up.cache_entry(self._log, needs.image_id, may_count).header(tree)

    async def exchange(self, needs: Needs, set_up: Header | None) -> Laid | None:
        """Lays the volumes over the base that has this set-up, in place of one that does not; or else removes them."""
        await self.lift()
        overlays = await self._engine.overlays()
        fitting = [base for base in self._catalog.of_family(self._family(needs)) if set_up and base.set_up == set_up.id]
        return await in_thread(self._lay_first, overlays, fitting) if overlays else None

    async def lift(self) -> None:
        """Removes overlays that were never the session's own."""
        if overlays := await self._engine.overlays():
            await in_thread(overlays.lift, self._log.session)
        self._claim.unlink(missing_ok=True)

    def note_claim(self, laid: Laid) -> None:
        """Notes that the overlays hold the session's files, with what it takes to make their base again."""
        added = sorted(self._log.trees.shared.keys() - laid.tree.keys())
        self._claim.write_text(json.dumps({"log_size": self._log.size, "added": added}))

    async def blame(self, base: Base, error: Exception) -> None:
        """Takes note that a container could start on a copy, but not on this base."""
        _logger.debug("the overlay on %s failed: %s", base.name, error)
        overlays = await self._engine.overlays()
        self._catalog.withdraw(base.name)
        damaged = isinstance(error, GuestError) and error.code != "EXDEV"
        if overlays and not damaged and base.name in await in_thread(overlays.bases):
            self._catalog.note_failure(overlays)
            await clear_bases(self._home, self._engine)
            self._log.emit(ev.Notice("This engine can't mount overlays, so each session gets a copy of the files."))

    def make_for_others(self, needs: Needs) -> None:
        """Starts to make a base in the background, from the files that a new session has just been given."""
        tree = self._log.trees.shared
        is_large = len(tree) >= LEAST_FILES or total_size(tree) >= LEAST_BYTES
        if not self._making and self._wanted is not False and (self._wanted or is_large or needs.spec.set_up):
            known = self._catalog.of_family(self._family(needs))
            self._making = asyncio.create_task(
                self._make(_blueprint(self._family(needs), needs, self._log.trees), known)
            )

    async def aclose(self, *, wait: bool) -> None:
        """Ends the making of a base. With `wait` it is finished, since short sessions would otherwise never get one."""
        if not (making := self._making):
            return
        self._closing.set()
        try:
            if wait and not (await asyncio.wait([making], timeout=1))[0]:
                self._log.show(ev.Preparing("Saving a base, so that this repo's next sessions start at once"))
                await asyncio.wait([making])
        finally:
            making.cancel()
            await asyncio.gather(making, return_exceptions=True)

    async def _make(self, plan: Blueprint, known: Sequence[Base]) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._closing.wait(), _HEAD_START)
        try:
            if not await self._usable():
                return
            with locked(self._catalog.lock(plan.family), timeout=0):
                if any(base not in known for base in self._catalog.of_family(plan.family)):
                    return  # another session has just made one
                base, tree = await build(self._engine, self._log, plan)
                await in_thread(self._catalog.add, base, tree)
        except LockBusy:
            return
        except _FAILURES as error:
            _logger.debug("no base was made: %s", error)
        with contextlib.suppress(*_FAILURES):
            await clear_bases(self._home, self._engine)

    async def _mend(self, overlays: Overlays, needs: Needs) -> bool:
        """Makes a lost base again, from the files that the session started with, so that all it has done stays."""
        self._log.show(ev.Preparing("Making the sandbox's base again, since it is gone from the engine"))
        session = self._log.session
        try:
            claim = json.loads(self._claim.read_text())
            with self._home.log(session).open("rb") as file:
                lines = file.read(claim["log_size"]).splitlines(keepends=True)
            plan = _blueprint(session, needs, Trees.of(self._log.store, (e for _, e in parse_log(lines, session))))
            # An overlay records the deletion only of a file that its base has, so the others would come back.
            added = set(claim["added"])
            plan = replace(plan, tree={path: entry for path, entry in plan.tree.items() if path not in added})
            with locked(self._catalog.lock(session)):  # a family of its own, so that no other session is offered it
                base, _ = await build(self._engine, self._log, plan)
                await in_thread(overlays.relay, session, base.name)
        except (*_FAILURES, ValueError) as error:
            _logger.debug("the lost base was not made again: %s", error)
            return False
        return True

    def _lay_first(self, overlays: Overlays, bases: Sequence[Base]) -> Laid | None:
        """Lays the session's volumes over the first of `bases` that is still there."""
        for base in bases:
            if (tree := self._catalog.tree(base)) is not None:
                self._claim.write_text("")
                if overlays.lay(self._log.session, base.name, home=bool(base.set_up)):
                    return Laid(base=base, tree=tree)
                self._claim.unlink()
            self._catalog.withdraw(base.name)
        return None

    async def _usable(self) -> Overlays | None:
        overlays = await self._engine.overlays() if self._wanted is not False else None
        return overlays if overlays and (self._wanted or not self._catalog.has_failed(overlays)) else None

    def _family(self, needs: Needs) -> str:
        """Returns a digest of all that decides what a base holds, apart from the working tree."""
        sandbox = self._sandbox()
        rules = [sandbox.hidden, sorted(sandbox.include), needs.spec.guarded]
        set_up = [sandbox.setup, sandbox.cache_inputs, sandbox.workspace_aliases]
        parts = [FORMAT, __version__, self._log.store.folder.name, needs.image_id, set_up, rules]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def _blueprint(family: str, needs: Needs, trees: Trees) -> Blueprint:
    assert trees.git, "the workspace is opened before a container is filled"
    rules = replace(trees.ignored, files=ignore_files(trees.shared))
    return Blueprint(family=family, needs=needs, tree=dict(trees.shared), rules=rules, git=trees.git)


def _read_variable() -> bool | None:
    """Says whether overlays are wanted always or never; None for wherever they pay."""
    value = os.environ.get(VARIABLE, "").strip()
    if value not in ("", "0", "1"):
        raise UsageError(f"{VARIABLE} is {value!r}; set it to 0 to always copy or 1 to always share, or unset it.")
    return value == "1" if value else None
