"""Runs set-up in a container that no agent has touched, or restores its products from the cache."""

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agent_box.policies import hosts
from agent_box.policies.decision import Verdict
from agent_box.policies.policy import Policy
from agent_box.runner.environment import transfer
from agent_box.runner.environment.setup.cache import Entry
from agent_box.runner.environment.setup.key import cache_key, recipe
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.tools.shell import missing_program, what_stopped
from agent_box.runner.util.masking import MIN_MASKED
from agent_box.runner.util.text import name_list, shorten
from agent_box.runner.workspace.tree import Change, Tree, reverse
from agent_box.sandbox.container import SET_UP, Capture, Container
from agent_box.sandbox.egress.proxy import Egress, Permit
from agent_box.sandbox.engine import WORKSPACE
from agent_box.sandbox.errors import GuestError, SandboxError

SECONDS = 3600  # for each command
_SHOWN_LINES = 25
_CAPTURE = Capture("/tmp/set-up.txt")  # not in a volume, since it may show a secret


@dataclass(frozen=True)
class SetUp:
    policy: Policy
    secrets: Mapping[str, str]
    cache: Path
    rebuild: bool = False

    @property
    def recipe(self) -> str:
        return recipe(self.policy.sandbox)

    async def perform(
        self, container: Container, log: SessionLog, image_id: str, tree: Tree
    ) -> tuple[list[Change], bool]:
        """Returns how it changed `tree`, which the workspace holds, and whether that came from the cache."""
        started = time.monotonic()
        entry = Entry(self.cache, log.store.folder.name, cache_key(self.policy.sandbox, image_id, tree))
        cached = not self.rebuild and await entry.restore(container, tree)
        if not cached:
            async with entry.making():
                cached = not self.rebuild and await entry.restore(container, tree)  # another may have just made it
                changes = [] if cached else await self._make(container, log, tree, entry)
        if cached:
            changes = await _changes(container, log, tree)
        await container.write(SET_UP, self.recipe.encode())
        log.emit(ev.SetUpFinished(cached, round(time.monotonic() - started, 2)))
        return changes, cached

    async def _make(self, container: Container, log: SessionLog, tree: Tree, entry: Entry) -> list[Change]:
        egress = Egress(container, judge := _Judge(self.policy, log))
        await egress.start()
        try:
            for command in self.policy.sandbox.setup:
                await self._run(container, log, command, judge.denied)
        finally:
            await egress.close()
        secrets = [value for value in self.secrets.values() if len(value) >= MIN_MASKED]
        scrubbed = await container.scrub(secrets) if secrets else []
        if scrubbed:
            log.emit(
                ev.Notice(f"Removed after set-up, for holding a value of sandbox.setup_env: {name_list(scrubbed)}")
            )
        changes = await _changes(container, log, tree)
        spoilt = [change for change in changes if f"{WORKSPACE}/{change.path}" in scrubbed]
        await container.put(transfer.changed_files(log.store, reverse(spoilt)))
        changes = [change for change in changes if change not in spoilt]
        try:
            await entry.save(container, changes)
        except (OSError, GuestError) as error:
            log.emit(ev.Notice(f"Set-up could not be cached ({error}), so it will run again next time."))
        return changes

    async def _run(self, container: Container, log: SessionLog, command: str, denied: list[str]) -> None:
        lines = _Lines(log)
        lines.show(f"$ {command}")
        done = await container.run(command, SECONDS, _CAPTURE, env=self.secrets, on_output=lines.take, follow=True)
        lines.take(b"\n")
        if done.exit_code == 0:
            return
        reasons = what_stopped(done, _CAPTURE, SECONDS) or [f"exit code {done.exit_code}"]
        program = missing_program(done)
        fix = f"add the package with {program} to sandbox.packages" if program else "correct it in sandbox.setup"
        if denied:
            fix = f"it was denied {name_list(denied)}, which may need an allow rule such as net({denied[0]})"
        summary = f"The set-up command `{log.mask(command)}` failed ({'; '.join(reasons)}); {fix}. It ended with:"
        raise SandboxError("\n".join([summary, *list(lines.last)[-_SHOWN_LINES:]]))


async def _changes(container: Container, log: SessionLog, tree: Tree) -> list[Change]:
    await transfer.receive(container, log.store, tree, report := transfer.Report(), scan=True)
    return report.changes


class _Lines:
    """Shows output by whole lines, so that a secret can't slip through in two halves."""

    def __init__(self, log: SessionLog) -> None:
        self._log, self._rest = log, b""
        self.last: deque[str] = deque(maxlen=_SHOWN_LINES)

    def take(self, data: bytes) -> None:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[-(1 << 16) :]
        for line in lines:
            if text := line.rstrip().rpartition(b"\r")[2].decode(errors="replace"):
                self.last.append(self.show(text))

    def show(self, text: str) -> str:
        self._log.show(ev.Preparing(line := shorten(self._log.mask(text), 500)))
        return line


class _Judge:
    """Set-up may reach any public host that no rule denies, and the private ones that an allow rule names."""

    def __init__(self, policy: Policy, log: SessionLog) -> None:
        self._policy, self._log = policy, log
        self.denied: list[str] = []
        self._logged: set[tuple[str, str]] = set()

    async def permit(self, host: str, port: int) -> Permit:
        decision = self._policy.decide_host(host, port)
        if decision.rule and decision.verdict == "deny":
            self.refused(host, port, decision.reason)
            return Permit(False, decision.reason)
        self._note(host, port, "allow", "set-up may reach any public host")
        return Permit(
            True, private=bool(decision.rule and decision.verdict == "allow" and hosts.names_exactly(decision.rule))
        )

    def refused(self, host: str, port: int, reason: str) -> None:
        if self._note(host, port, "deny", reason):
            self.denied.append(hosts.pattern_for(host, port))
            self._log.emit(ev.Notice(f"Set-up was denied a connection to {hosts.pattern_for(host, port)}: {reason}."))

    def _note(self, host: str, port: int, verdict: Verdict, reason: str) -> bool:
        name = hosts.pattern_for(host, port)
        if new := (name, verdict) not in self._logged:
            self._logged.add((name, verdict))
            self._log.emit(ev.Decided(self._log.history.step, "net", name, verdict, reason))
        return new
