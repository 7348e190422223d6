"""The settings that a session is under, and every change to them."""

from agent_box.policies.policy import Policy
from agent_box.runner.api.announce import announce, announce_offline
from agent_box.runner.api.audit import AuditTrail
from agent_box.runner.api.invocation import Invocation
from agent_box.runner.api.resolve import RecordedSettings, ResolvedSettings
from agent_box.runner.api.runtime import Runtime
from agent_box.runner.config.audit_log import auditing_refusals
from agent_box.runner.config.organisation import organisations_audit_logs
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.errors import UsageError


class InForce:
    """A session's current settings, and the runtime made from them. Both logs hear of each change."""

    def __init__(self, log: SessionLog, audit: AuditTrail, settings: ResolvedSettings | RecordedSettings) -> None:
        self._log = log
        self._audit = audit
        self.settings = settings
        self.runtime: Runtime | None = None  # None if the session was opened offline

    def go_online(self, invocation: Invocation, resolved: ResolvedSettings) -> None:
        """Makes the first runtime, and announces the session and its settings."""
        self.runtime = Runtime(invocation, resolved)
        self._log.show(self._log.started)
        announce(self._log, self._audit, resolved, switched=False)

    def online(self) -> Runtime:
        """Returns the runtime, or raises `UsageError` if there is none."""
        if self.runtime is None:
            raise UsageError(
                f"Session {self._log.session} was opened only for diff, apply and undo; resume it to go on."
            )
        return self.runtime

    def resolved(self) -> ResolvedSettings:
        """Returns an online session's settings. After an apply, they can be newer than the runtime's."""
        return self.settings if isinstance(self.settings, ResolvedSettings) else self.online().resolved

    async def switch_to(self, resolved: ResolvedSettings, *, as_resume: bool) -> None:
        """Replaces the settings and the runtime."""
        runtime = self.online()
        self._audit.open(resolved.loaded.audit_logs, resolved.repo)
        await runtime.make_way_for(resolved, as_resume=as_resume)
        # With no await from here on, so that both logs say what is in force, whatever interrupts this.
        self._put(resolved, switched=not as_resume)
        self.runtime = runtime.successor(resolved, as_resume=as_resume)

    async def follow_policy(self) -> None:
        """Switches to the policies as they now stand. One that is broken raises, and changes nothing."""
        before = self.online()
        with auditing_refusals(self.settings.repo, self._log.session):
            resolved = self.resolved().followed()
        if resolved is before.resolved:
            return
        was_running = before.environment.filled
        await self.switch_to(resolved, as_resume=False)
        if was_running and not self.online().environment.filled:
            self.online().tell_of_restart()

    def policy_for_apply(self) -> Policy:
        """Follows the repo's policy without touching the container, which the next turn switches over."""
        if isinstance(self.settings, RecordedSettings):
            self.audit_offline_work()
            return announce_offline(self._log, self._audit, self.settings)
        resolved = self.settings.followed()
        if resolved is not self.settings:
            self._audit.open(resolved.loaded.audit_logs, resolved.repo)
            self._put(resolved, switched=True)
            self.online().enforce(resolved.policy)  # for what runs in the background
        return resolved.policy

    def audit_offline_work(self) -> None:
        """Opens the audit logs before a write to the working tree, if no run has."""
        if self.runtime is None:
            self._audit.open(organisations_audit_logs(), self.settings.repo)

    def _put(self, resolved: ResolvedSettings, *, switched: bool) -> None:
        if resolved is not self.settings:
            announce(self._log, self._audit, resolved, switched=switched)
            self.settings = resolved
