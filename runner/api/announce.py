"""Says which settings are in force: to the session's log, the audit log and the user."""

from dataclasses import replace

from agent_box.policies.policy import Policy
from agent_box.runner.api.audit import AuditTrail
from agent_box.runner.api.resolve import RecordedSettings, ResolvedSettings
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util import debug_log


def announce(log: SessionLog, audit: AuditTrail, resolved: ResolvedSettings, *, switched: bool) -> None:
    """Records the settings that hold from here on, and gives their notices."""
    log.mask.add(resolved.secrets)
    debug_log.hide(resolved.secrets)
    run = replace(resolved.as_event(), switched=switched)
    log.emit(run)
    audit.run_started(run, resolved.source, resolved.models.name, resolved.loaded.waiting)
    for notice in resolved.notices:
        log.emit(ev.Notice(notice))


def announce_offline(log: SessionLog, audit: AuditTrail, recorded: RecordedSettings) -> Policy:
    """Returns a stored session's policy as it now stands, and records any change in it."""
    loaded, run = recorded.followed()
    if run and run != log.position.run:
        log.emit(run)
        audit.run_started(run, recorded.source, None, loaded.waiting)
    for notice in (*loaded.news, *loaded.waiting_notices):
        log.notify_once(notice)
    return loaded.policy
