"""A session's sandbox: a container that is started, filled from the checkpoints, and replaced if it dies."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from agent_box.runner.agent.prompt.facts import tell
from agent_box.runner.environment import git, known_images, transfer
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.aio import in_background, uninterrupted
from agent_box.runner.workspace.gitseed import GitFiles
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.tree import Change, Tree, advance, differences, reverse
from agent_box.sandbox.container import Container, Options, Tracking, launch
from agent_box.sandbox.egress.proxy import Egress, Judge
from agent_box.sandbox.engine import Engine, ImageSpec
from agent_box.sandbox.errors import GuestError, SandboxDied, SandboxError

if TYPE_CHECKING:
    from agent_box.runner.environment.setup.run import SetUp

MAX_RESTARTS = 2
_REBUILT = (
    "The sandbox was rebuilt from checkpoints. The repository's files are as they were, but ignored files, "
    "your commits, the home folder and /outputs may be gone."
)


@dataclass(frozen=True)
class EnvironmentSpec:
    image: ImageSpec = field(default_factory=ImageSpec)
    options: Options = field(default_factory=Options)
    guarded: Sequence[str] = ()
    secrets: Mapping[str, str] = field(default_factory=dict)  # given to each command, so never in the engine's records
    set_up: "SetUp | None" = None


class Environment:
    container: Container
    judge: Judge  # who decides on connections; set before `fill`

    def __init__(self, engine: Engine, log: SessionLog, source: Source | None, spec: EnvironmentSpec) -> None:
        self._engine, self._log, self._source, self._spec = engine, log, source, spec
        self.secrets = spec.secrets
        self.launched = self.filled = False
        self._egress: Egress | None = None
        self._made_from: tuple[ev.GitSet | None, ev.IgnoreRulesSet | None] = (None, None)
        self._deaths = 0
        self._lost = False  # whether volumes were found gone, and the model has yet to hear of it
        self._starting: asyncio.Task[None] | None = None
        self._proven = asyncio.Event()  # set once the image is one that has started like this before
        self._rebuild = bool(spec.set_up and spec.set_up.rebuild)

    async def launch(self) -> None:
        """Starts a container. This needs no files, so it can go on while the host reads them."""
        await self.close()
        session, options = self._log.history.session, replace(self._spec.options, read_only=False)
        image = await self._engine.image(self._spec.image, self._progress)
        proof = known_images.marker(await self._engine.image_id(image), options.caps)
        if proof.exists():
            # Later, so that the engine gets its request before the caller's own work takes the processor.
            asyncio.get_running_loop().call_later(0.01, self._proven.set)
        self.container = await launch(self._engine, session, self._spec.image, options, self._progress, image)
        self.launched = True
        self._note_loss()
        if self.container.image == image:
            known_images.note(proof)

    async def start(self, opened: Awaitable[object]) -> None:
        """Starts a new session's sandbox, once `opened` has logged its files.

        Where nothing is likely to go wrong it returns early, so that the rest goes on while the model thinks; `ready`
        waits for it. Otherwise a failed build or set-up must be found before any token is spent.
        """
        logged = asyncio.Event()

        async def work() -> None:
            await self.launch()
            await logged.wait()
            await self.catch_up([])

        self._starting = starting = asyncio.create_task(work())
        try:
            await opened
            logged.set()
            if not self._spec.set_up:
                async with in_background(self._proven.wait()) as proven_image:
                    either: list[asyncio.Future[Any]] = [starting, proven_image]
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if starting.done() or self._spec.set_up:
                await self.ready()
        except BaseException:  # an interrupt stops a build or set-up too
            await self.shut()
            raise

    async def ready(self) -> None:
        if starting := self._starting:
            await asyncio.wait([starting])  # a cancelled turn leaves it going, for the next
            self._starting = None
            starting.result()

    async def shut(self) -> None:
        """Closes it for good, even while it is starting."""
        if starting := self._starting:
            self._starting = None
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
        await self.close()

    async def fill(self, *, keep_changes: bool = False) -> None:
        """Makes the workspace what the log says. With `keep_changes`, `changes` reports what differs instead."""
        log, set_up = self._log, self._spec.set_up
        assert log.trees.git, "the workspace is opened first"
        try:
            if set_up and self._needs_set_up():
                await self._set_up(set_up, log.trees.git)
            else:
                await self._reconcile(log.trees.git, keep_changes)
            if self._spec.options.read_only:
                await self._take_over(read_only=True)
            self._egress = Egress(self.container, self.judge)
            await self._egress.start()
        except GuestError as error:
            raise _cannot("be filled", error) from None
        self.filled, self._made_from = True, (log.trees.git, log.trees.ignore_event)
        log.emit(ev.SandboxStarted(self.container.image))

    def note_if_rebuilt(self) -> None:
        """Tells the model, between turns, if a container found its volumes gone."""
        if self.take_loss():
            tell(self._log, _REBUILT)

    def take_loss(self) -> bool:
        """Whether volumes were lost since this was last asked. The caller tells the model."""
        lost, self._lost = self._lost, False
        return lost

    async def catch_up(self, changes: Sequence[Change]) -> None:
        """Brings the sandbox in line with what was logged without it, such as the user's edits or an undo."""
        trees = self._log.trees
        try:
            if not self.filled:
                await self.fill()
            elif self.container.options.read_only and (changes or self._made_from[0] != trees.git):
                await self._start(read_only=False)
                self._note_loss()
                await self.fill()
            elif not self.container.options.read_only:
                await self._update(changes)
        except SandboxDied:
            await self.restart(keep_changes=False)
        self.note_if_rebuilt()

    async def restart(self, *, keep_changes: bool = True) -> None:
        """Replaces a dead container. Its volumes may have gone with it, as a pod's do."""
        self._deaths += 1
        death = self.container.death
        if self._deaths > MAX_RESTARTS:
            raise SandboxError(
                f"{death} That makes {self._deaths} times, so the run was given up; check the engine's memory and logs."
            )
        self._log.emit(ev.Notice(f"{death} Starting another."))
        try:
            await self._start(read_only=False)
            self._note_loss()
            await self.fill(keep_changes=keep_changes)
        except SandboxDied:
            await self.restart(keep_changes=keep_changes)

    async def changes(self, report: transfer.Report, *, scan: bool = False) -> None:
        """Adds what changed to `report`. The caller must log each change, or undo it with `place`."""
        if self.container.options.read_only:
            return
        try:
            await transfer.receive(self.container, self._log.store, self._log.trees.current, report, scan=scan)
        except GuestError as error:
            raise _cannot("be read", error) from None

    async def place(self, changes: Sequence[Change]) -> None:
        if not changes:
            return
        try:
            await uninterrupted(self.container.put(transfer.changed_files(self._log.store, changes)))
        except GuestError as error:
            raise _cannot("be written", error) from None

    async def close(self) -> None:
        self.filled = False
        if egress := self._egress:
            self._egress = None
            await egress.close()
        if self.launched:
            await self.container.close()

    async def _start(self, *, read_only: bool) -> None:
        await self.close()
        options = replace(self._spec.options, read_only=read_only)
        self.container = await Container.start(self._engine, self._log.history.session, self.container.image, options)

    async def _take_over(self, *, read_only: bool) -> None:
        """Starts a container on volumes that were just filled. Were they gone, every file would seem deleted."""
        await self._start(read_only=read_only)
        if self.container.hello.empty:
            raise self.container.abandon("its volumes were lost")

    def _note_loss(self) -> None:
        self._lost |= bool(self.container.hello.empty and self._log.history.head)

    async def _reconcile(self, seed: ev.GitSet, keep_changes: bool) -> None:
        hello, tree = self.container.hello, self._log.trees.current
        if hello.empty:
            return await self._put_all(tree, seed)
        await self.container.track(self._tracking(), tree)
        if not (keep_changes and hello.filled):
            await self._restore()
        if hello.filled != git.fingerprint(seed):
            await self._seed(seed)

    async def _put_all(self, tree: Tree, seed: ev.GitSet) -> None:
        async with in_background(git.gather(seed, self._source, self._log.store)) as history:
            await self.container.track(self._tracking(), {})
            await self.container.put(transfer.tree_files(self._log.store, tree))
            await self._seed(seed, await history)

    def _needs_set_up(self) -> bool:
        set_up, hello = self._spec.set_up, self.container.hello
        return bool(set_up and (hello.empty or hello.set_up != set_up.recipe or self._rebuild))

    async def _set_up(self, set_up: "SetUp", seed: ev.GitSet) -> None:
        """Set-up has secrets and the network, so it runs on new volumes, with none of the agent's unapplied work."""
        log, replacing = self._log, not self.container.hello.empty
        self._lost |= replacing and bool(log.history.step)
        if replacing or log.history.head:
            await self.close()
            await self._engine.remove(log.history.session)
            await self._start(read_only=False)
        await self._put_all(log.trees.shared, seed)
        image = await self._engine.image_id(self.container.image)
        changes, cached = await set_up.perform(self.container, log, image, log.trees.shared)
        self._rebuild = False
        if replacing or not log.trees.set_up:  # else the log has its products, as in a replay
            log.emit(ev.FilesChanged(log.history.step, "setup", log.trees.untouched(changes)))
        advance(tree := dict(log.trees.shared), changes)
        if not cached:
            await self._take_over(read_only=False)  # which ends whatever set-up left running, with its variables
            await self.container.track(self._tracking(), tree)
        await self.place(differences(tree, log.trees.current))

    async def _update(self, changes: Sequence[Change]) -> None:
        trees = self._log.trees
        (seeded, rules), self._made_from = self._made_from, (trees.git, trees.ignore_event)
        if rules != trees.ignore_event:
            await self.container.track(self._tracking(), None)
        await self.place(changes)
        if trees.git and seeded != trees.git:
            await self._seed(trees.git)
        await self._restore_head()

    async def _restore(self) -> None:
        await self.changes(stray := transfer.Report(), scan=True)
        await self.place(reverse(stray.changes))
        await self._restore_head()

    async def _restore_head(self) -> None:
        logged, actual = self._log.history.head, await self.container.head()
        if logged and logged.commit and (logged.branch, logged.commit) != (actual.branch, actual.commit):
            await git.move_head(self.container, logged)

    async def _seed(self, seed: ev.GitSet, made: GitFiles | None = None) -> None:
        await git.seed(self.container, seed, made or await git.gather(seed, self._source, self._log.store))
        head = await self.container.head()
        self._log.emit(ev.HeadMoved("user", head.branch, head.commit))

    def _tracking(self) -> Tracking:
        trees = self._log.trees
        ignore_case = bool(trees.ignore_event and trees.ignore_event.ignore_case)
        return Tracking(trees.ignore_rules(), ignore_case, self._spec.guarded, transfer.LIMITS)

    def _progress(self, line: str) -> None:
        self._log.show(ev.Preparing(line))


def _cannot(what: str, error: GuestError) -> SandboxError:
    fix = "free some space on the engine's disk" if error.code in ("ENOSPC", "EDQUOT") else "try `agent-box doctor`"
    return SandboxError(f"The sandbox's workspace could not {what} ({error}); {fix}.")
