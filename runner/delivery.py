"""The way between the working tree and the checkpoints. No container is involved."""

import json
from dataclasses import asdict

from agent_box.policies.policy import Policy
from agent_box.runner.home import Home
from agent_box.runner.phrases import some
from agent_box.runner.session import events as ev
from agent_box.runner.session.record import Record
from agent_box.runner.workspace import gitseed
from agent_box.runner.workspace.apply import plan_apply
from agent_box.runner.workspace.journal import commit_plan
from agent_box.runner.workspace.source import Source, snapshot
from agent_box.runner.workspace.store import Store


def read_source(source: Source, store: Store, policy: Policy) -> list[ev.Event]:
    """The events that open a workspace with the working tree's files. Safe to call in a thread."""
    found = snapshot(source, store, hidden=policy.hides if policy.hides_anything else None)
    seed = gitseed.describe(source, synthetic=policy.hides_anything)  # history would give a hidden file away
    events: list[ev.Event] = [
        ev.WorkspaceOpened(store.put_tree(found.tree), asdict(seed)),
        ev.IgnoreRulesSet(store.put(json.dumps(found.ignore, sort_keys=True).encode()), found.ignore_case),
    ]
    if found.withheld:
        events.append(
            ev.Notice(f"Kept out of the sandbox, as untracked files that look like secrets: {some(found.withheld)}")
        )
    return events


def apply(record: Record, source: Source, home: Home, policy: Policy) -> list[str]:
    """Merges the agent's changes into the working tree, whole or not at all. Returns the paths in conflict."""
    pending = record.trees.pending()
    if not pending:
        return []
    plan = plan_apply(source, record.store, pending, denied=policy.forbids)
    if plan.conflicts:
        return plan.conflicts
    for reason in sorted(set(plan.skipped.values())):
        record.emit(
            ev.Notice(f"Not applied ({reason}): {some([p for p, why in plan.skipped.items() if why == reason])}")
        )
    delivered = tuple(change for change in pending if change.path not in plan.skipped)
    if delivered:
        journal = home.journal(record.history.session)
        commit_plan(source, record.store, plan.writes, journal, {})
        record.emit(ev.Applied(delivered, tuple(plan.writes)))
        journal.unlink(missing_ok=True)
    return []
