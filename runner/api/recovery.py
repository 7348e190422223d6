"""Finishes the changes to working trees that a crash cut short, before anything else looks at them."""

import contextlib

from agent_box.runner.api.audit import AuditTrail
from agent_box.runner.config.organisation import organisations_audit_logs
from agent_box.runner.sync.delivery import Recovered, recover_interrupted
from agent_box.runner.util.home import Home


def finish_interrupted(home: Home) -> list[str]:
    """Completes or takes back each interrupted apply or undo, and audits it. Returns what to tell the user."""
    notes: list[str] = []

    def settled(each: Recovered) -> None:
        if each.event:
            with contextlib.closing(AuditTrail(each.session)) as audit:
                audit.open(organisations_audit_logs(), each.repo)
                audit(each.event)
        done = "Finished" if each.event else "Took back"
        notes.append(f"{done} an interrupted change to the working tree by session {each.session}.")

    recover_interrupted(home, settled)
    return notes
