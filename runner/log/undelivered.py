"""Finds the agent's work that exists only in the session."""

from collections.abc import Sequence

from agent_box.runner.log import events as ev
from agent_box.runner.log.trees import Trees
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.store import Store


def describe_side_work(work: ev.SideWorkSet) -> str:
    """Words the agent's stashes and side branches as a phrase; empty if it has none."""
    parts = []
    if work.branches:
        parts.append(
            f"commits on {'the branch' if len(work.branches) == 1 else 'the branches'} {name_list(work.branches)}"
        )
    if work.stashes:
        parts.append("1 stash" if work.stashes == 1 else f"{work.stashes} stashes")
    return " and ".join(parts)


def undelivered(store: Store, events: Sequence[ev.Event]) -> list[str]:
    """Returns the paths whose changes are neither in the working tree nor in the last commit to a branch."""
    branched = max((place for place, event in enumerate(events) if isinstance(event, ev.Branched)), default=0)
    trees = Trees.of(store, events[:branched])
    committed = {(change.path, change.after) for change in trees.pending()}
    for event in events[branched:]:
        trees.take(event)
    return [change.path for change in trees.pending() if (change.path, change.after) not in committed]
