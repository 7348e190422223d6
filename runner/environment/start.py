"""What runs each time a container starts: the services, and the commands of `sandbox.start`."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from agent_box.runner.environment.services import Services, last_lines
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.tools.diagnosis import what_stopped
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.text import shorten
from agent_box.runner.workspace.tree import Change
from agent_box.sandbox.answers import Finished
from agent_box.sandbox.container import Capture, Container
from agent_box.sandbox.engine import OUTPUTS
from agent_box.sandbox.errors import GuestError

WAIT_SECONDS = 10  # for all commands together, since a server never returns
_SHOWN_LINES = 5
_CAPTURE = Capture(keep=4000, eager=True)


class StartCommands:
    """Runs the services and the start commands in each container, and knows which changes to files are theirs."""

    def __init__(
        self, commands: Sequence[str], services: Services, secrets: Mapping[str, str], log: SessionLog
    ) -> None:
        self._commands = commands
        self._services = services
        self._secrets = secrets
        self._log = log
        self._container: Container | None = None  # the last that they ran in
        self._tasks: set[asyncio.Task[Finished]] = set()
        self._alone = False
        self._news: list[str] = []

    @property
    def has_work(self) -> bool:
        """Whether there is anything to start."""
        return bool(self._commands or self._services.all)

    @property
    def alone(self) -> bool:
        """Whether nothing but these commands can have changed a file since they began."""
        return self._alone

    def have_run_in(self, container: Container) -> bool:
        """Says whether the commands were started in this container."""
        return container is self._container

    async def run(self, container: Container, *, insist: bool) -> None:
        """Starts the sidecars, the commands, which may migrate a database, and then the services in the sandbox."""
        self._container = container
        self._alone = True
        try:
            await self._services.start(container, self.report, sidecars=True, insist=insist)
            await self._run_commands(container)
            await self._services.start(container, self.report, sidecars=False, insist=insist)
        except BaseException:
            if self._services.all:  # the next turn tries again
                self._container = None
                await uninterrupted(self._services.stop())
            raise

    async def _run_commands(self, container: Container) -> None:
        """Starts each command once the one before has ended. When the time is up, the rest go on in the background."""
        deadline = time.monotonic() + WAIT_SECONDS
        for number, command in enumerate(self._commands, 1):
            capture = replace(_CAPTURE, path=f"{OUTPUTS}/start{number}.txt")
            shown = shorten(self._log.mask(command), 200)
            self._log.show(ev.Preparing(f"$ {shown}"))
            task = asyncio.create_task(container.run(command, None, capture, env=self._secrets))
            self._tasks.add(task)
            task.add_done_callback(partial(self._ended, shown, capture))
            await asyncio.wait([task], timeout=max(deadline - time.monotonic(), 0))
            if not task.done():
                self.report(f"The start command `{shown}` goes on in the background, with output in {capture.path}.")

    def hand_over(self) -> None:
        """Notes that something else is about to change files."""
        self._alone = False

    def claim(self, changes: Sequence[Change]) -> tuple[Change, ...]:
        """Returns the changes that are the commands' own.

        Once they are not alone, that is only the growth of a file that is all by-product, such as a server's log,
        and that the running call or command does not name.
        """
        if not self._commands and all(service.sidecar for service in self._services.all):
            return ()
        if self._alone:
            return tuple(changes)
        call = self._log.history.running
        command = self._log.position.command
        target = f"{call.target if call else ''} {command.command if command else ''}"
        unnamed = [each for each in changes if each.before and each.path.rpartition("/")[2] not in target]
        users_files = self._log.trees.without_by_products(each.path for each in unnamed)
        return tuple(each for each in unnamed if each.path not in users_files and self._has_grown(each))

    def report(self, text: str) -> None:
        """Tells the user something now, and keeps it for the model."""
        self._log.emit(ev.Notice(text))
        self._news.append(text)

    def take_news(self) -> list[str]:
        """Returns what the model has yet to hear, and forgets it."""
        news = self._news
        self._news = []
        return news

    def _has_grown(self, change: Change) -> bool:
        get = self._log.store.get
        return bool(change.before and change.after and get(change.after.digest).startswith(get(change.before.digest)))

    def _ended(self, shown: str, capture: Capture, task: asyncio.Task[Finished]) -> None:
        """Reports a failure, however late it comes. The end of the container is none."""
        self._tasks.discard(task)
        if task.cancelled():
            return
        if error := task.exception():
            if isinstance(error, GuestError):
                self.report(f"The start command `{shown}` did not run: {error}")
            return
        done = task.result()
        if done.exit_code == 0:
            return
        reasons = "; ".join(what_stopped(done, capture, 0) or [f"exit code {done.exit_code}"])
        lines = last_lines(done.output, _SHOWN_LINES, self._log.mask)
        summary = f"The start command `{shown}` failed ({reasons}), and the session goes on without it."
        self.report("\n".join([f"{summary} {capture.path} ends with:", *lines]) if lines else summary)
