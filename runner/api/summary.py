"""Sums a session up from its log: where it stands, and what its turns came to."""

import json
from collections.abc import Sequence

from agent_box.runner.api.invocation import Invocation
from agent_box.runner.api.resolve import ResolvedSettings
from agent_box.runner.api.status import SessionStatus
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.workspace.tree import Change


def status_of(invocation: Invocation, resolved: ResolvedSettings, *, window: int, busy: bool) -> SessionStatus:
    """Returns the status of a session under these settings."""
    log = invocation.log
    policy = invocation.approvals.policy
    return SessionStatus(
        session=log.session,
        repo=resolved.repo,
        mode=policy.mode,
        approve=policy.approve,
        modes=policy.modes,
        ways_to_approve=policy.ways_to_approve,
        changes=resolved.settings.changes or "apply",
        ports=invocation.ports.urls(),
        services=tuple(policy.sandbox.services),
        model=resolved.models.name,
        busy=busy,
        step=log.position.step,
        context_tokens=log.history.tokens,
        context_window=window,
        usage=log.totals.tokens,
        cost_usd=log.totals.cost_usd,
    )


def result_of(log: SessionLog, end: ev.TurnFinished, pending: Sequence[Change]) -> ev.Result:
    """Returns the result of the turns since the log was opened. `end` is the last one's."""
    totals = log.totals
    changed = totals.applied.union(change.path for change in pending)
    return ev.Result(
        session=log.session,
        status=end.status,
        text=totals.text,
        steps=totals.steps,
        error=end.error and log.mask(end.error),
        usage=totals.tokens,
        cost_usd=totals.cost_usd,
        changed_files=tuple(sorted(changed)),
        denials=tuple(ev.Denial(each.tool, each.target, each.reason) for each in totals.refusals),
        branch=totals.branched.branch if totals.branched else None,
        commit=totals.branched.commit if totals.branched else None,
        check=totals.check,
        data=None if end.data is None else json.loads(end.data),
        has_data=end.data is not None,
    )
