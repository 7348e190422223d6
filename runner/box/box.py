"""A session's sandbox: a container that is started, filled from the checkpoints, and replaced if it dies."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from agent_box.runner.box import transfer
from agent_box.runner.session import events as ev
from agent_box.runner.session.record import Record
from agent_box.runner.tasking import whole
from agent_box.runner.workspace import gitseed
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.tree import Change, reverse
from agent_box.sandbox.container import FILLED, Capture, Container, Options, Tracking, launch
from agent_box.sandbox.egress.proxy import Egress, Judge
from agent_box.sandbox.engine import Engine, ImageSpec
from agent_box.sandbox.errors import GuestError, SandboxError

MAX_RESTARTS = 2
_SEED_SECONDS = 1800


@dataclass(frozen=True)
class BoxSpec:
    image: ImageSpec = field(default_factory=ImageSpec)
    options: Options = field(default_factory=Options)
    guarded: Sequence[str] = ()
    secrets: Mapping[str, str] = field(default_factory=dict)  # given to each command, so never in the engine's records


class Box:
    container: Container
    judge: Judge  # who decides on connections; set before `fill`

    def __init__(self, engine: Engine, record: Record, source: Source | None, spec: BoxSpec) -> None:
        self._engine, self._record, self._source, self._spec = engine, record, source, spec
        self.secrets = spec.secrets
        self._egress: Egress | None = None
        self._started = False
        self._deaths = 0

    async def launch(self) -> None:
        """Starts a container. This needs no files, so it can go on while the host reads them."""
        session, options = self._record.history.session, replace(self._spec.options, read_only=False)
        self.container = await launch(self._engine, session, self._spec.image, options, self._progress)
        self._started = True

    async def fill(self, *, keep_changes: bool = False) -> None:
        """Makes the workspace what the log says. With `keep_changes`, `changes` reports what differs instead."""
        try:
            if self.container.hello.empty:
                await self.container.track(self._tracking(), {})
                await self.container.put(transfer.tree_files(self._record.store, self._record.trees.current))
            else:
                await self.container.track(self._tracking(), self._record.trees.current)
                if not (keep_changes and self.container.hello.filled):
                    await self.changes(stray := transfer.Report(), scan=True)
                    await self.place(reverse(stray.changes))
            if not self.container.hello.filled:
                await self._seed_git()
            if self._spec.options.read_only:
                await self._start(read_only=True)
            self._egress = Egress(self.container, self.judge)
            await self._egress.start()
        except GuestError as error:
            raise _cannot("be filled", error) from None
        self._record.emit(ev.SandboxStarted(self.container.image))

    async def restart(self) -> None:
        """Replaces a dead container. Its files are in the volume, so nothing of them is lost."""
        self._deaths += 1
        death = self.container.death
        if self._deaths > MAX_RESTARTS:
            raise SandboxError(
                f"{death} That makes {self._deaths} times, so the run was given up; check the engine's memory and logs."
            )
        self._record.emit(ev.Notice(f"{death} Starting another."))
        await self._start(read_only=False)
        await self.fill(keep_changes=True)

    async def changes(self, report: transfer.Report, *, scan: bool = False) -> None:
        """Adds what changed to `report`. The caller must log each change, or undo it with `place`."""
        if self.container.options.read_only:
            return
        try:
            await transfer.receive(self.container, self._record.store, self._record.trees.current, report, scan=scan)
        except GuestError as error:
            raise _cannot("be read", error) from None

    async def place(self, changes: Sequence[Change]) -> None:
        if not changes:
            return
        try:
            await whole(self.container.put(transfer.changed_files(self._record.store, changes)))
        except GuestError as error:
            raise _cannot("be written", error) from None

    async def close(self) -> None:
        if egress := self._egress:
            self._egress = None
            await egress.close()
        if self._started:
            await self.container.close()

    async def _start(self, *, read_only: bool) -> None:
        await self.close()
        options = replace(self._spec.options, read_only=read_only)
        self.container = await Container.start(
            self._engine, self._record.history.session, self.container.image, options
        )

    async def _seed_git(self) -> None:
        assert self._record.trees.opened
        seed = gitseed.GitSeed(**self._record.trees.opened.git)
        git = await asyncio.to_thread(gitseed.materialise, seed, self._source, self._record.store)
        await self.container.put(transfer.plain_files(git.files), tracked=False)
        # Without the workspace's own folders on PATH, where a repo could have put a `git`.
        script = f"set -e\nPATH=${{PATH#*/.local/bin:}}\n(\n{git.script}\n)\n: > {FILLED}"
        done = await self.container.run(script, _SEED_SECONDS, Capture(keep=2000))
        if done.exit_code != 0:
            said = (done.output.tail or done.output.head).decode(errors="replace").strip()
            raise SandboxError(
                f"The sandbox's git repository could not be made ({said}); try an image with a newer git."
            )

    def _tracking(self) -> Tracking:
        trees = self._record.trees
        ignore_case = bool(trees.ignore_event and trees.ignore_event.ignore_case)
        return Tracking(trees.ignore_rules(), ignore_case, self._spec.guarded, transfer.LIMITS)

    def _progress(self, line: str) -> None:
        self._record.show(ev.Preparing(line))


def _cannot(what: str, error: GuestError) -> SandboxError:
    fix = "free some space on the engine's disk" if error.code in ("ENOSPC", "EDQUOT") else "try `agent-box doctor`"
    return SandboxError(f"The sandbox's workspace could not {what} ({error}); {fix}.")
