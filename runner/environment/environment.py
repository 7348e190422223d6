"""A session's container: started, filled from the checkpoints, and replaced if it dies."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, TypeVar

from agent_box.runner.environment import known_images
from agent_box.runner.environment.mirror import Mirror, workspace_error
from agent_box.runner.environment.setup.run import SetUpJudge
from agent_box.runner.environment.spec import EnvironmentSpec
from agent_box.runner.environment.start import StartCommands
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.aio import in_background
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.tree import Change, advance, differences
from agent_box.sandbox.container import Container, launch
from agent_box.sandbox.egress.proxy import Egress, Judge
from agent_box.sandbox.engine import Engine
from agent_box.sandbox.errors import GuestError, SandboxDied, SandboxError

T = TypeVar("T")

MAX_RESTARTS = 2


class State(Enum):
    """How far the container has come. One that dies keeps its state until `recover` replaces it."""

    STOPPED = auto()
    LAUNCHED = auto()  # it runs, but its workspace may not match the log
    FILLED = auto()  # it is ready for calls


class Loss(Enum):
    """What the agent lost when its container was replaced."""

    PROCESSES = auto()  # and /tmp
    VOLUMES = auto()  # so also all that no checkpoint holds


@dataclass(frozen=True, kw_only=True)
class Oversight:
    """What the environment needs from those who hold its commands to the policy."""

    judge: Judge  # of the commands' connections
    set_up_judge: Callable[[], SetUpJudge]  # makes one for each run of set-up
    running_call: Callable[[], str | None]  # gives the id of the call that a restart happens in


class Environment:
    """Owns a session's container. Every start, fill and restart happens here."""

    def __init__(
        self, engine: Engine, log: SessionLog, source: Source, spec: EnvironmentSpec, oversight: Oversight
    ) -> None:
        self._engine = engine
        self._log = log
        self._source = source
        self._spec = spec
        self._oversight = oversight
        self.start_commands = StartCommands(spec.start, spec.secrets, log)
        self._state = State.STOPPED
        self._mirror: Mirror | None = None
        self._egress: Egress | None = None
        self._starting: asyncio.Task[None] | None = None  # a new session's start, while the model thinks
        self._deaths = 0
        self._loss: Loss | None = None  # that the model has yet to hear of

    @property
    def filled(self) -> bool:
        """Whether a container was made ready for calls. It may have died since."""
        return self._state is State.FILLED

    @property
    def mirror(self) -> Mirror:
        """The current container's workspace."""
        assert self._mirror, "a container is launched first"
        return self._mirror

    @property
    def container(self) -> Container:
        """The current container."""
        return self.mirror.container

    @property
    def secrets(self) -> Mapping[str, str]:
        """The host's variables that commands see."""
        return self._spec.secrets

    async def start(self, opened: Awaitable[object]) -> None:
        """Starts a new session's container, and fills it once `opened` has logged its files.

        Where nothing is likely to go wrong it returns early, so that the rest goes on while the model thinks; `ready`
        waits for it. Otherwise a failed build or set-up must be found before any token is spent.
        """
        logged = asyncio.Event()
        image_is_known = asyncio.Event()

        async def work() -> None:
            await self.launch(image_is_known.set)
            await logged.wait()
            await self.catch_up([])

        starting = self._starting = asyncio.create_task(work())
        try:
            await opened
            logged.set()
            if not self._spec.set_up:
                async with in_background(image_is_known.wait()) as known:
                    either: list[asyncio.Future[Any]] = [starting, known]
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if starting.done() or self._spec.set_up:
                await self.ready()
        except BaseException:  # an interrupt stops a build or set-up too
            await self.close()
            raise

    async def ready(self) -> None:
        """Waits for a start that is still going on, and raises its failure."""
        if starting := self._starting:
            await asyncio.wait([starting])  # a cancelled turn leaves it going, for the next
            self._starting = None
            starting.result()

    async def launch(self, on_known_image: Callable[[], None] | None = None) -> None:
        """Starts a container. This needs no files, so it can go on while the host reads them."""
        await self._stop()
        options = replace(self._spec.options, read_only=False)
        image = await self._engine.image(self._spec.image, self._progress)
        marker = known_images.marker(await self._engine.image_id(image), options.caps)
        if on_known_image and marker.exists():
            on_known_image()
        self._adopt(await launch(self._engine, self._log.session, self._spec.image, options, self._progress, image))
        self._note_if_volumes_are_gone()
        if self.container.image == image:
            known_images.note(marker)

    async def catch_up(self, changes: Sequence[Change], *, keep_changes: bool = False) -> None:
        """Brings the container in line with what was logged without it, such as the user's edits or an undo.

        With `keep_changes`, a workspace that an earlier container left is not restored: its changes are reported.
        """
        try:
            if not self.filled:
                await self._fill(keep_changes)
            elif not self.container.options.read_only:
                if self.mirror.has_old_rules:  # which may uncover the agent's ignored files
                    self.start_commands.hand_over()
                await self.mirror.update(changes)
            elif changes or self.mirror.has_old_git:
                await self._refill(keep_changes)  # a read-only workspace can't take them
        except SandboxDied:
            await self._restart(keep_changes)

    async def recover(self) -> None:
        """Makes sure that there is a live container, with whatever a dead one left in its volumes."""
        await self.ready()
        if self.container.death:
            await self._restart(keep_changes=True)

    async def surviving(self, work: Callable[[Container], Awaitable[T]]) -> T:
        """Does `work`, and again in a new container if this one dies. It must be safe to repeat."""
        await self.recover()
        while True:
            try:
                return await work(self.container)
            except SandboxDied:
                await self._restart(keep_changes=True)

    @property
    def loss(self) -> Loss | None:
        """What was lost with a container, that the model has yet to hear of."""
        return self._loss

    def take_loss(self) -> Loss | None:
        """Returns `loss`, and forgets it. The caller tells the model."""
        loss = self._loss
        self._loss = None
        return loss

    async def close(self) -> None:
        """Ends the container, even while it is starting. Its volumes stay."""
        if starting := self._starting:
            self._starting = None
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
        await self._stop()

    async def _restart(self, keep_changes: bool) -> None:
        """Replaces a dead container. Its volumes may have gone with it, as a pod's do."""
        while True:
            self._deaths += 1
            death = self.container.death
            if self._deaths > MAX_RESTARTS:
                raise SandboxError(
                    f"{death} That makes {self._deaths} times, so the run was given up; "
                    "check the engine's memory and logs."
                )
            self._log.emit(ev.Notice(f"{death} Starting another.", call_id=self._oversight.running_call()))
            self._loss = self._loss or Loss.PROCESSES
            try:
                return await self._refill(keep_changes)
            except SandboxDied:
                continue

    async def _refill(self, keep_changes: bool) -> None:
        await self._replace_container(read_only=False)
        self._note_if_volumes_are_gone()
        await self._fill(keep_changes)

    async def _fill(self, keep_changes: bool) -> None:
        """Makes a launched container's workspace what the log says, and opens its way to the network."""
        try:
            if self._needs_set_up():
                await self._set_up()
            elif self.container.hello.empty:
                await self.mirror.put_all(self._log.trees.current)
            else:
                await self.mirror.reconcile(keep_changes=keep_changes)
            if self._spec.options.read_only:
                await self._take_over(read_only=True)
            if self._spec.set_up:
                await self.container.export(self._log.trees.exports)
            self._egress = Egress(self.container, self._oversight.judge)
            await self._egress.start()
        except GuestError as error:
            raise workspace_error("be filled", error) from None
        self._state = State.FILLED
        self._log.emit(ev.SandboxStarted(self.container.image))

    def _needs_set_up(self) -> bool:
        set_up = self._spec.set_up
        hello = self.container.hello
        return bool(set_up and (hello.empty or hello.set_up != set_up.recipe or set_up.ignores_cache(self._log)))

    async def _set_up(self) -> None:
        """Runs set-up. It has secrets and the network, so it gets new volumes, without the agent's unapplied work."""
        log = self._log
        set_up = self._spec.set_up
        assert set_up, "`_needs_set_up` has looked"
        replacing = not self.container.hello.empty
        if replacing and log.position.step:
            self._loss = Loss.VOLUMES
        if replacing or log.position.head:
            await self._stop()
            await self._engine.remove(log.session)
            await self._replace_container(read_only=False)
        await self.mirror.put_all(log.trees.shared)
        image = await self._engine.image_id(self.container.image)
        judge = self._oversight.set_up_judge()
        changes, cached = await set_up.perform(self.container, log, judge, image, log.trees.shared)
        if replacing or not log.trees.set_up:  # else the log has its products, as in a replay
            log.emit(ev.FilesChanged(log.position.step, "setup", log.trees.untouched(changes)))
        tree = dict(log.trees.shared)
        advance(tree, changes)
        if not cached:
            await self._take_over(read_only=False)  # which ends whatever set-up left running, with its variables
        await self.mirror.note_set_up(tree, tracked=cached)
        await self.mirror.place(differences(tree, log.trees.current))

    async def _take_over(self, *, read_only: bool) -> None:
        """Starts a container on volumes that were just filled. Were they gone, every file would seem deleted."""
        await self._replace_container(read_only=read_only)
        if self.container.hello.empty:
            raise self.container.abandon("its volumes were lost")

    async def _replace_container(self, *, read_only: bool) -> None:
        await self._stop()
        options = replace(self._spec.options, read_only=read_only)
        self._adopt(await Container.start(self._engine, self._log.session, self.container.image, options))

    def _adopt(self, container: Container) -> None:
        self._mirror = Mirror(container, self._log, self._source, self._spec.guarded)
        self._state = State.LAUNCHED

    async def _stop(self) -> None:
        self._state = State.STOPPED
        if egress := self._egress:
            self._egress = None
            await egress.close()
        if self._mirror:
            await self._mirror.container.close()

    def _note_if_volumes_are_gone(self) -> None:
        if self.container.hello.empty and self._log.position.head:
            self._loss = Loss.VOLUMES

    def _progress(self, line: str) -> None:
        self._log.show(ev.Preparing(line))
