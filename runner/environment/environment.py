"""A session's container: started, filled from the checkpoints, and replaced if it dies."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from agent_box.runner.environment import known_images
from agent_box.runner.environment.bases.build import Needs
from agent_box.runner.environment.bases.claiming import claim
from agent_box.runner.environment.bases.sharing import Bases, Laid
from agent_box.runner.environment.mirror import Mirror, workspace_error
from agent_box.runner.environment.ports import Ports
from agent_box.runner.environment.preload import Preload
from agent_box.runner.environment.services import Services
from agent_box.runner.environment.setup.run import SetUp, SetUpJudge
from agent_box.runner.environment.spec import EnvironmentSpec
from agent_box.runner.environment.start import StartCommands
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.source import OnRead, Source
from agent_box.runner.workspace.tree import Change, advance, differences
from agent_box.sandbox.container import SET_UP, Container, launch
from agent_box.sandbox.egress.proxy import Egress, Judge
from agent_box.sandbox.engine import Detail, Engine, ImageSpec
from agent_box.sandbox.errors import GuestError, SandboxDied, SandboxError

T = TypeVar("T")

MAX_RESTARTS = 2
SLOW_SECONDS = 1  # after which a stage of the start is named
_STARTING = "Starting the sandbox"
_COPYING = "Copying the files to the sandbox"
_NEW_IMAGE = (
    "The image has changed. The home folder and ignored files stay, with what set-up made on the former one; "
    "if that no longer works, resume with --rebuild."
)
_SET_UP_AGAIN = (
    "Set-up has changed, so it runs again in new volumes, without the home folder, ignored files and /outputs."
)
_NOT_SET_UP = "The changed set-up has not run. Save what you need with `agent-box cp`, then resume with --rebuild."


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
    may_empty: Callable[[], Awaitable[bool]]  # asks whether the volumes may go, for the sake of a changed set-up


class Environment:
    """Owns a session's container. Every start, fill and restart happens here."""

    def __init__(
        self,
        engine: Engine,
        log: SessionLog,
        source: Source,
        spec: EnvironmentSpec,
        oversight: Oversight,
        ports: Ports,
        bases: Bases,
    ) -> None:
        self._engine = engine
        self._log = log
        self._source = source
        self._spec = spec
        self._oversight = oversight
        self._ports = ports
        self._bases = bases
        self._needs: Needs | None = None  # of the latest launch
        self._laid: Laid | None = None  # while the volumes hold only a base's files
        self._services = Services(spec.services, engine, log, spec.secrets, self._progress)
        self.start_commands = StartCommands(spec.start, self._services, spec.secrets, log)
        self.defers_set_up = False  # whether volumes that are in use stay for now, even if set-up is due
        self.owes_set_up = False  # whether that was so when this container was filled
        self._keeps_volumes = False  # whether the user has turned a changed set-up down
        self._state = State.STOPPED
        self._mirror: Mirror | None = None
        self._egress: Egress | None = None
        self._starting: asyncio.Task[None] | None = None  # a new session's start, while the model thinks
        self._unproven: Path | None = None  # the image's marker, which is made once a container of it is filled
        self._lacks_base = True  # whether its files came from no base, or from one that has drifted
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

    async def start(self, open_workspace: Callable[[OnRead], Awaitable[object]]) -> None:
        """Starts a new session's container, and fills it once `open_workspace` has read and logged its files.

        Where nothing is likely to go wrong it returns early, so that the rest goes on while the model thinks; `ready`
        waits for it. Otherwise a failed build or set-up must be found before any token is spent.
        """
        logged = asyncio.Event()
        image_is_known = asyncio.Event()
        preload = Preload()

        async def work() -> None:
            await self.launch(image_is_known.set)
            if self.container.hello.empty:
                await preload.send(self.mirror, logged)
            await logged.wait()
            await self.catch_up([])
            if self._lacks_base:  # only now, since no later start is sure to have nothing of the agent's
                self._bases.make_for_others(await self._current_needs())

        starting = self._starting = asyncio.create_task(work())
        try:
            with self._stage("Reading the working tree"):
                await open_workspace(preload.offer)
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
        spec = await self._image_spec()
        image = await self._engine.image(spec, self._progress)
        image_id = await self._engine.image_id(image)
        marker = known_images.marker(image_id, options.caps)
        self._needs = Needs(spec=self._spec, source=self._source, image=image, image_id=image_id)
        laid = await self._bases.prepare(self._needs)
        if on_known_image and marker.exists():
            on_known_image()  # no sooner, since the imports for the first request would hold up the start
        with self._stage(_STARTING):
            start = partial(launch, self._engine, self._log.session, spec, options, self._progress, image)
            await self._start_on(laid, start)
        self._note_if_volumes_are_gone()
        self._unproven = marker if self.container.image == image else None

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

    async def add_packages(self, names: Sequence[str], call_id: str) -> bool:
        """Goes on, with the same volumes, in an image that also has these packages. Says whether any was new.

        Raises `GuestError`, and leaves the container as it is, if there can be no such image.
        """
        known = set(self._spec.image.packages).union(*self._log.position.packages)
        new = tuple(name for name in names if name not in known)
        if not new:
            return False
        try:
            base = await self._engine.image(await self._image_spec(), self._progress)
            await self._engine.image(ImageSpec(base, new), self._progress)
        except SandboxError as error:
            raise GuestError(f"Nothing was installed. {error}") from None
        self._log.emit(ev.PackagesAdded(new, call_id=call_id))
        await self.launch()
        await self.catch_up([], keep_changes=True)
        return True

    def cut_forbidden_connections(self) -> None:
        """Cuts the open connections that a changed policy no longer allows, and tells the user."""
        if self._egress and (hosts := self._egress.cut_forbidden()):
            text = f"The policy no longer allows {name_list(hosts)}, so the sandbox's open connections there were cut."
            self._log.emit(ev.Notice(text))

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
            if not await self._fill_from_base():
                await self._fill_own_volumes(keep_changes)
            if self._spec.options.read_only:
                await self._take_over(read_only=True)
            if self._spec.set_up:
                await self.container.export(self._log.trees.exports)
            self._egress = Egress(self.container, self._oversight.judge)
            await self._egress.start()
        except GuestError as error:
            raise workspace_error("be filled", error) from None
        if self._unproven:  # only now has it run a command
            known_images.note(self._unproven)
        self._state = State.FILLED
        self._ports.attach(self.container, self._services.own_ports)
        self._log.emit(ev.SandboxStarted(self.container.image))

    async def _fill_own_volumes(self, keep_changes: bool) -> None:
        if self._spec.set_up and await self._needs_set_up(self._spec.set_up):
            await self._set_up(self._spec.set_up)
        elif self.container.hello.empty:
            with self._stage(_COPYING):
                await self.mirror.put_all(self._log.trees.current)
        else:
            with self._stage("Checking the sandbox's files"):
                await self.mirror.reconcile(keep_changes=keep_changes)

    async def _fill_from_base(self) -> bool:
        """Makes a new overlay the session's own, and says whether it did. One on the wrong base is given up."""
        if not self._laid:
            return False
        log = self._log
        needs = await self._current_needs()
        cached = self._bases.cached_set_up(needs, self._laid)
        if self._spec.set_up and not (cached and cached.id == self._laid.base.set_up):
            await self._stop()
            start = partial(Container.start, self._engine, log.session, needs.image, self.container.options)
            with self._stage(_STARTING):
                await self._start_on(await self._bases.exchange(needs, cached), start)
        if not (laid := self._laid):
            return False
        self._lacks_base = await claim(laid, self.mirror, log, needs, cached)
        self._bases.note_claim(laid)
        self._laid = None
        return True

    async def _start_on(self, laid: Laid | None, start: Callable[[], Awaitable[Container]]) -> None:
        """Starts a container. That is the test of a new overlay: if it fails, the session gets empty volumes."""
        self._laid = None
        try:
            self._adopt(await start())
            if laid:
                await self.container.take_base()
        except (SandboxError, GuestError) as error:
            if not laid:
                raise
            await self._stop()
            await self._bases.lift()
            self._adopt(await start())
            await self._bases.blame(laid.base, error)
        else:
            self._laid = laid

    async def _current_needs(self) -> Needs:
        """Returns what the container was made from. Its image is not the launch's if that lacked a program."""
        assert self._needs, "a container is launched first"
        if (image := self.container.image) != self._needs.image:
            self._needs = replace(self._needs, image=image, image_id=await self._engine.image_id(image))
        return self._needs

    async def _needs_set_up(self, set_up: SetUp) -> bool:
        """Says whether set-up is to run. Another image is no reason, and a user who would lose files is asked."""
        hello = self.container.hello
        self.owes_set_up = (
            self.defers_set_up
            and not hello.empty
            and (hello.set_up != set_up.recipe or set_up.ignores_cache(self._log))
        )
        if self.owes_set_up:
            return False
        if hello.empty or set_up.ignores_cache(self._log):
            return True
        if former := set_up.ran_on(hello.set_up, self._log):
            if (former.image, former.dockerfile) != (set_up.sandbox.image, set_up.sandbox.dockerfile):
                self._log.emit(ev.Notice(_NEW_IMAGE))
            if hello.set_up != set_up.recipe:
                await self.container.write(SET_UP, set_up.recipe.encode())
            return False
        if self._log.position.step and not self._keeps_volumes:
            self._keeps_volumes = not await self._oversight.may_empty()
            self._log.emit(ev.Notice(_NOT_SET_UP if self._keeps_volumes else _SET_UP_AGAIN))
        return not self._keeps_volumes

    async def _set_up(self, set_up: SetUp) -> None:
        """Runs set-up. It has secrets and the network, so it gets new volumes, without the agent's unapplied work."""
        log = self._log
        replacing = not self.container.hello.empty
        if replacing and log.position.step:
            self._loss = Loss.VOLUMES
        if replacing or log.position.head:
            await self._stop()
            await self._engine.remove(log.session, keep_data=not set_up.rebuild)
            await self._replace_container(read_only=False)
        with self._stage(_COPYING):
            await self.mirror.put_all(log.trees.shared)
        image = (await self._current_needs()).image_id
        judge = self._oversight.set_up_judge()
        changes, cached = await set_up.perform(self.container, log, judge, image, log.trees.shared)
        set_up.log_products(log, changes, rebuilt=replacing)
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
        if self._laid:  # the container died while it took a base over, whose index it has used up
            self._laid = None
            await self._bases.lift()
        options = replace(self._spec.options, read_only=read_only)
        with self._stage(_STARTING):
            self._adopt(await Container.start(self._engine, self._log.session, self.container.image, options))

    async def _image_spec(self) -> ImageSpec:
        """Returns the policy's image, with a layer for each `install`, so that none has to repeat the others' work."""
        spec = self._spec.image
        for packages in self._log.position.packages:
            spec = ImageSpec(await self._engine.image(spec, self._progress), packages, no_builds=spec.no_builds)
        return spec

    def _adopt(self, container: Container) -> None:
        self._mirror = Mirror(container, self._log, self._source, self._spec.guarded)
        self._state = State.LAUNCHED

    async def _stop(self) -> None:
        self._state = State.STOPPED
        await self._services.stop()
        if egress := self._egress:
            self._egress = None
            await egress.close()
        if self._mirror:
            await self._mirror.container.close()

    def _note_if_volumes_are_gone(self) -> None:
        if (self.container.hello.empty or self._laid) and self._log.position.head:
            self._loss = Loss.VOLUMES

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        """Says what is going on, if it turns out to be slow."""
        timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, self._progress, Detail(name))
        try:
            yield
        finally:
            timer.cancel()

    def _progress(self, line: str) -> None:
        self._log.show(ev.Preparing(str(line), transient=isinstance(line, Detail)))
