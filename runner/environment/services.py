"""Starts a container's services, waits until each is ready, and says when one ends."""

import asyncio
import contextlib
import re
import shlex
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent_box.runner.environment.service_spec import Service
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.tools.printed import clean
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.masking import Masker
from agent_box.runner.util.text import shorten
from agent_box.sandbox.answers import Output
from agent_box.sandbox.container import Capture, Container
from agent_box.sandbox.engine import Detail, Engine, Progress, Sidecar
from agent_box.sandbox.errors import GuestError, SandboxDied, SandboxError
from agent_box.sandbox.watchdog import awake_timeout

MAX_RESTARTS = 3  # of a sidecar, beside one container
MAX_LOG_BYTES = 1 << 30
_GRACE_SECONDS = 1  # in which one with no sign of being ready may yet fail
_EXPOSED_SECONDS = 30  # to wait for a port that only its image names
_LISTEN_SECONDS = 10  # for the same, once its check has passed
_RETRY_SECONDS = 0.3
_TRY_SECONDS = 30
_SHOWN_LINES = 20
_TAIL_BYTES = 4000


@dataclass(frozen=True)
class _Running:
    """One start of a service."""

    service: Service
    container: Container
    sidecar: Sidecar | None
    ended: asyncio.Task[int | None]  # gives its exit code


class Services:
    """A session's services. They last as long as the container that they were started for."""

    def __init__(
        self,
        services: Sequence[Service],
        engine: Engine,
        log: SessionLog,
        secrets: Mapping[str, str],
        progress: Progress,
    ) -> None:
        self.all = services
        self._engine = engine
        self._log = log
        self._secrets = secrets
        self._progress = progress
        self._have_started = False  # in this invocation
        self._sidecars: set[Sidecar] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def own_ports(self) -> set[int]:
        """The ports that sidecars are known to listen on, such as a database's, which nobody opens in a browser."""
        return {each.ready for each in self.all if each.sidecar and isinstance(each.ready, int)}

    async def start(self, container: Container, report: Callable[[str], None], *, sidecars: bool, insist: bool) -> None:
        """Starts those with a sidecar, or the others, each once the one before is ready.

        With `insist`, one that does not come up raises `SandboxError`, unless the agent may have broken it and so
        must be let in to mend it. `report` hears of all other trouble.
        """
        for service in self.all:
            if bool(service.sidecar) == sidecars:
                self._progress(f"Starting the service {service.name}")
                try:
                    self._spawn(self._supervise(await self._come_up(service, container, report), report))
                except SandboxError as error:
                    may_be_agents = self._have_started or (self._log.position.step and not sidecars)
                    if container.death or (insist and not may_be_agents):
                        raise
                    report(str(error))
        self._have_started |= not sidecars

    async def stop(self) -> None:
        """Ends them all. A sidecar is given a moment to save its data."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*(sidecar.close() for sidecar in self._sidecars))
        self._sidecars.clear()

    async def _come_up(self, service: Service, container: Container, report: Callable[[str], None]) -> _Running:
        sidecar = None
        if service.sidecar:
            sidecar = await self._engine.start_sidecar(self._log.session, service.sidecar, self._progress)
            self._sidecars.add(sidecar)
        work = _record(sidecar, service, container) if sidecar else self._run(service, container)
        running = _Running(service, container, sidecar, self._spawn(work))
        self._progress(Detail(f"Waiting for the service {service.name}"))
        if problem := await self._problem(running, report):
            summary = f"The service {service.name} {problem}; correct it in sandbox.services or the Compose file."
            raise SandboxError("\n".join([summary, *await self._end_of_log(running)]))
        self._log.emit(ev.ServiceStarted(service.name, service.sidecar.image if service.sidecar else None))
        return running

    async def _problem(self, running: _Running, report: Callable[[str], None]) -> str | None:
        """Waits until a service is ready. If it never is, says why."""
        service = running.service
        try:
            async with in_background(self._ready(running, report)) as ready, awake_timeout(service.timeout):
                either: list[asyncio.Future[Any]] = [ready, running.ended]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if running.ended.done():
                    exit_code = running.ended.result()
                    # A command may well start a daemon and return. A sidecar's daemon would end with it.
                    if exit_code != 0 or (running.sidecar and service.ready):
                        return f"{_ending(exit_code)} before it was ready"
                    if not service.ready:
                        return None
                await ready
        except TimeoutError:
            sign = f"nothing listened on port {service.ready}" if isinstance(service.ready, int) else "it was not ready"
            return f"did not come up: {sign} after {service.timeout:g} seconds, which its `timeout` sets"
        except GuestError as error:
            return f"did not start ({error})"
        return None

    async def _ready(self, running: _Running, report: Callable[[str], None]) -> None:
        service = running.service
        if isinstance(service.ready, int):
            await running.container.await_port([service.ready])
        elif service.ready:
            while not await self._succeeds(running, service.ready):
                await asyncio.sleep(_RETRY_SECONDS)
            if running.sidecar and running.sidecar.ports:  # PostgreSQL passes its check before it first listens
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(running.container.await_port(running.sidecar.ports), _LISTEN_SECONDS)
        elif running.sidecar and running.sidecar.ports:
            try:
                await asyncio.wait_for(running.container.await_port(running.sidecar.ports), _EXPOSED_SECONDS)
            except TimeoutError:
                report(f"The service {service.name} listens on none of its image's ports; give it `ready`.")
        else:
            await asyncio.sleep(_GRACE_SECONDS)

    async def _succeeds(self, running: _Running, command: str) -> bool:
        if not running.sidecar:
            env = {**self._secrets, **running.service.env}
            done = await running.container.run(command, _TRY_SECONDS, Capture("/tmp/ready.txt"), env=env)
            return done.exit_code == 0
        is_plain = re.fullmatch(r"[\w./-]+( [\w =:,./@%+-]*)?", command)  # so that an image needs no shell
        return await running.sidecar.succeeds(shlex.split(command) if is_plain else ["sh", "-c", command])

    async def _run(self, service: Service, container: Container) -> int | None:
        capture = Capture(service.log_path, keep=_TAIL_BYTES, cap=MAX_LOG_BYTES, eager=True)
        return (await container.run(service.command, None, capture, env={**self._secrets, **service.env})).exit_code

    async def _supervise(self, running: _Running, report: Callable[[str], None]) -> None:
        """Reports a service's failure. A sidecar is then started again, since the agent can't do that."""
        service = running.service
        for restarts_left in range(MAX_RESTARTS, -1, -1):
            exit_code = await running.ended
            if exit_code == 0 and not (running.sidecar and service.ready):
                return
            to_restart = running.sidecar if restarts_left else None
            plan = "It is being started again" if to_restart else "It starts again with the next resume"
            summary = f"The service {service.name} {_ending(exit_code)}. {plan}."
            report("\n".join([summary, *await self._end_of_log(running)]))
            if not to_restart:
                return
            await to_restart.close()
            try:
                running = await self._come_up(service, running.container, report)
            except SandboxError as error:
                if not running.container.death:
                    report(str(error))
                return

    async def _end_of_log(self, running: _Running) -> list[str]:
        path = running.service.log_path
        try:
            output = await running.container.read_since(path, 0, _TAIL_BYTES)
        except GuestError:
            return []
        lines = last_lines(output, _SHOWN_LINES, self._log.mask)
        return [f"{path} ends with:", *lines] if lines else []

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        with contextlib.suppress(asyncio.CancelledError, SandboxDied, GuestError):  # which others hear of too
            task.result()


def last_lines(output: Output, count: int, mask: Masker) -> list[str]:
    """Returns the end of an output for a notice: without escapes or secrets, and with long lines cut."""
    end = mask.part(clean(output.tail or output.head)[0], cut_before=bool(output.tail))
    return [shorten(line, 300) for line in end.decode(errors="replace").splitlines()[-count:]]


async def _record(sidecar: Sidecar, service: Service, container: Container) -> int | None:
    """Copies a sidecar's output to its log in the sandbox, and returns its exit code."""
    async with container.stream("record", path=service.log_path, cap=MAX_LOG_BYTES) as stream:
        while data := await sidecar.read():
            with contextlib.suppress(GuestError):  # with no log, it must still not wait for a reader
                await stream.send(data)
        await stream.end()
        with contextlib.suppress(GuestError):
            await stream.result()
    return await sidecar.exit_code()


def _ending(exit_code: int | None) -> str:
    return "ended" if exit_code is None else f"exited with code {exit_code}"
