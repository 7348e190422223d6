"""Runs set-up in a container that no agent has touched, or restores its products from the cache."""

import contextlib
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from agent_box.policies.layers import combine
from agent_box.policies.settings import SandboxSettings
from agent_box.runner.environment import transfer
from agent_box.runner.environment.setup import profile
from agent_box.runner.environment.setup.cache import CacheEntry
from agent_box.runner.environment.setup.exposure import exposed_paths, renewed_products
from agent_box.runner.environment.setup.hosts import advice_on_hosts
from agent_box.runner.environment.setup.key import cache_key, recipe
from agent_box.runner.log import events as ev
from agent_box.runner.log.policy import recorded_layers
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.tools.diagnosis import missing_program, what_stopped
from agent_box.runner.util.masking import MIN_MASKED
from agent_box.runner.util.text import name_list, shorten
from agent_box.runner.workspace.tree import Change, Entry, reverse
from agent_box.sandbox.container import SET_UP, Capture, Container
from agent_box.sandbox.egress.proxy import Egress, Judge
from agent_box.sandbox.engine import WORKSPACE
from agent_box.sandbox.errors import GuestError, SandboxError

SECONDS = 3600  # for each command
_SHOWN_LINES = 25
_CAPTURE = Capture("/tmp/set-up.txt")  # not in a volume, since it may show a secret


class SetUpJudge(Judge, Protocol):
    """Decides on set-up's connections, and remembers those that it refused."""

    @property
    def denied(self) -> Mapping[str, str]:
        """The hosts that were refused, each with the reason."""

    @property
    def denied_as_private(self) -> Sequence[str]:
        """Those among them that `setup_hosts` would open."""


@dataclass(frozen=True)
class SetUp:
    """A project's set-up: its commands, the secrets that only they see, and where their products are cached."""

    sandbox: SandboxSettings
    secrets: Mapping[str, str]
    cache: Path
    rebuild: bool = False  # whether to ignore the cache, once in the invocation
    file: str = field(default="the policy", compare=False)  # where the user would change it, for messages

    @property
    def recipe(self) -> str:
        """The digest of this set-up, which a workspace's marker holds once it has been set up."""
        return recipe(self.sandbox)

    def ran_on(self, marker: str, log: SessionLog) -> SandboxSettings | None:
        """Returns the session's settings under which these very commands made the workspace that has `marker`."""
        if marker == self.recipe:
            return self.sandbox
        runs = (event for event in log.events() if isinstance(event, ev.RunStarted))
        earlier = (combine(recorded_layers(run)).sandbox for run in runs)
        return next((each for each in earlier if (each.setup, recipe(each)) == (self.sandbox.setup, marker)), None)

    def ignores_cache(self, log: SessionLog) -> bool:
        """Whether set-up must run afresh: a rebuild is still to come, or the last one saw a file that is now denied."""
        return (self.rebuild and not log.totals.set_up) or bool(exposed_paths(log, self.sandbox))

    def cache_entry(self, log: SessionLog, image_id: str, tree: Mapping[str, Entry]) -> CacheEntry:
        """Returns the place in the cache of this set-up's products, for an image and the files that it would see."""
        return CacheEntry(self.cache, log.store.folder.name, cache_key(self.sandbox, image_id, tree))

    async def perform(
        self, container: Container, log: SessionLog, judge: SetUpJudge, image_id: str, tree: Mapping[str, Entry]
    ) -> tuple[list[Change], bool]:
        """Sets up a workspace that holds `tree`. Returns how that changed it, and whether it came from the cache."""
        started = time.monotonic()
        entry = self.cache_entry(log, image_id, tree)
        may_restore = not self.ignores_cache(log)
        if exposed := exposed_paths(log, self.sandbox):
            why = f"it may have copied files that a read rule now denies: {name_list(exposed)}"
            log.emit(ev.Notice(f"Set-up runs again in new volumes, since {why}"))
        cached = await entry.restore(container, tree) if may_restore else None
        if not cached:
            async with entry.making():
                cached = await entry.restore(container, tree) if may_restore else None  # another may have just made it
                if not cached:
                    changes, exports = await self._make(container, log, judge, tree, entry)
        if cached:
            changes = await find_changes(container, log, tree)
            exports = cached.exports
        if exposed and (renewed := renewed_products(log.trees, changes)):
            log.emit(ev.FilesChanged(log.position.step, "setup", renewed))
        seconds = round(time.monotonic() - started, 2)
        await self.finish(container, log, ev.SetUpFinished(bool(cached), seconds, exports=exports))
        return changes, bool(cached)

    async def finish(self, container: Container, log: SessionLog, finished: ev.SetUpFinished) -> None:
        """Logs that set-up is done, and marks the workspace so."""
        log.emit(finished)
        await container.write(SET_UP, self.recipe.encode())  # last, or a killed runner could leave it without `exports`

    def log_products(self, log: SessionLog, made: Sequence[Change], *, rebuilt: bool = False) -> None:
        """Logs what set-up has `made` of the shared files. A replay keeps the recorded products, unless `rebuilt`."""
        if log.trees.set_up and log.started.replays and not rebuilt:
            return
        changes = log.trees.fitted_products(made)
        if changes or not log.trees.set_up:
            log.emit(ev.FilesChanged(log.position.step, "setup", changes))

    async def _make(
        self, container: Container, log: SessionLog, judge: SetUpJudge, tree: Mapping[str, Entry], entry: CacheEntry
    ) -> tuple[list[Change], profile.Exports]:
        started = time.monotonic()
        egress = Egress(container, judge)
        await egress.start()
        try:
            for command in self.sandbox.setup:
                await self._run(container, log, command, judge)
        except SandboxError:  # its volumes stay, and a resume may do without set-up
            with contextlib.suppress(SandboxError, GuestError):
                await self._scrub(container)
            raise
        finally:
            await egress.close()
        if advice := self._advice_on_hosts(judge):
            log.emit(ev.Notice("\n".join(advice)))
        if strays := await container.find_strays(time.monotonic() - started):
            fix = "install into the workspace or the home folder, or put it in the image"
            log.emit(ev.Notice(f"What set-up wrote in these folders does not last; {fix}: {name_list(strays)}"))
        if scrubbed := await self._scrub(container):
            names = name_list(scrubbed)
            log.emit(ev.Notice(f"Removed after set-up, for holding a value of sandbox.setup_env: {names}"))
        exports = await self._read_profile(container, log)
        changes = await find_changes(container, log, tree)
        spoilt = [change for change in changes if f"{WORKSPACE}/{change.path}" in scrubbed]
        await container.put(transfer.changed_files(log.store, reverse(spoilt)))
        changes = [change for change in changes if change not in spoilt]
        try:
            await entry.save(container, changes, exports)
        except (OSError, GuestError) as error:
            log.emit(ev.Notice(f"Set-up could not be cached ({error}), so it will run again next time."))
        return changes, exports

    async def _read_profile(self, container: Container, log: SessionLog) -> profile.Exports:
        try:
            exports, withheld = await profile.capture(container, self._secret_values())
        except (profile.ProfileError, GuestError) as error:
            fix = "set the variables that commands need in sandbox.env"
            log.emit(ev.Notice(f"The shell's profile that set-up left was not used, since {error}; {fix}."))
            return {}
        if withheld:
            why = "for holding a value of sandbox.setup_env"
            log.emit(ev.Notice(f"Not taken from the shell's profile, {why}: {name_list(withheld)}"))
        return exports

    def _advice_on_hosts(self, judge: SetUpJudge) -> list[str]:
        return advice_on_hosts(judge.denied, judge.denied_as_private, self.sandbox.setup_hosts, self.file)

    def _secret_values(self) -> list[str]:
        values = (value.strip() for value in self.secrets.values())  # a shell often drops a last line end
        return [value for value in values if len(value) >= MIN_MASKED]

    async def _scrub(self, container: Container) -> list[str]:
        """Deletes the files that hold a secret, and returns their paths."""
        secrets = self._secret_values()
        return await container.scrub(secrets) if secrets else []

    async def _run(self, container: Container, log: SessionLog, command: str, judge: SetUpJudge) -> None:
        lines = _Lines(log)
        lines.show(f"$ {command}")
        done = await container.run(command, SECONDS, _CAPTURE, env=self.secrets, on_output=lines.take, follow=True)
        lines.take(b"\n")
        if done.exit_code == 0:
            return
        reasons = what_stopped(done, _CAPTURE, SECONDS) or [f"exit code {done.exit_code}"]
        program = missing_program(done)
        fix = f"Add the package with {program} to sandbox.packages." if program else "Correct it in sandbox.setup."
        summary = f"The set-up command `{log.mask(command)}` failed ({'; '.join(reasons)})."
        output = (f"  {line}" for line in lines.last)
        advice = self._advice_on_hosts(judge) or [fix]  # last, where the output can't push it off the screen
        raise SandboxError("\n".join([summary, *output, *advice]))


async def find_changes(container: Container, log: SessionLog, tree: Mapping[str, Entry]) -> list[Change]:
    """Returns what set-up has changed in a workspace that held `tree`."""
    report = transfer.Report()
    await transfer.receive(container, log, tree, report, scan=True)
    return report.changes


class _Lines:
    """Shows output by whole lines, so that a secret can't slip through in two halves."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._rest = b""
        self.last: deque[str] = deque(maxlen=_SHOWN_LINES)

    def take(self, data: bytes) -> None:
        """Takes more output, and shows the lines that it completes."""
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[-(1 << 16) :]
        for line in lines:
            if text := line.rstrip().rpartition(b"\r")[2].decode(errors="replace"):
                self.last.append(self.show(text))

    def show(self, text: str) -> str:
        """Shows a line, masked and cut to size, and returns it so."""
        line = shorten(self._log.mask(text), 500)
        self._log.show(ev.Preparing(line))
        return line
