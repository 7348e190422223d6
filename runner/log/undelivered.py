"""Finds the agent's work that exists only in the session."""

from collections.abc import Sequence

from agent_box.runner.log import events as ev
from agent_box.runner.log.trees import Trees
from agent_box.runner.workspace.store import Store


def undelivered(store: Store, events: Sequence[ev.Event]) -> list[str]:
    """Returns the paths whose changes are neither in the working tree nor in the last commit to a branch."""
    branched = max((place for place, event in enumerate(events) if isinstance(event, ev.Branched)), default=0)
    trees = Trees.of(store, events[:branched])
    committed = {(change.path, change.after) for change in trees.pending()}
    for event in events[branched:]:
        trees.take(event)
    return [change.path for change in trees.pending() if (change.path, change.after) not in committed]
