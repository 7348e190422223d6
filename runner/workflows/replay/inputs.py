"""Fits what a recording was given to the replay's own session and policy."""

from dataclasses import asdict, replace

from agent_box.policies.policy import Policy
from agent_box.runner.log import events as ev
from agent_box.runner.workflows.replay.recording import Input
from agent_box.runner.workspace.gitseed import GitSeed
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change


def fitted(event: Input, policy: Policy, store: Store) -> Input:
    """A replay applies nothing, and a path that its policy hides stays out even if the recording saw it."""
    match event:
        case ev.Undone():
            return ev.Undone(event.to, visible(event.changes, policy))
        case ev.FilesChanged():
            return replace(event, changes=visible(event.changes, policy), shared=visible(event.shared, policy))
        case ev.WorkspaceOpened() if policy.hides_anything:
            tree = {path: entry for path, entry in store.get_tree(event.tree).items() if not policy.hides(path)}
            return replace(event, tree=store.put_tree(tree))
        case ev.GitSet() if policy.hides_anything:
            return ev.GitSet(
                asdict(
                    replace(
                        GitSeed(**event.seed),
                        head=None,
                        tags={},
                        shallow=[],
                        progress=GitSeed().progress,
                        submodules={},
                    )
                ),
                event.hidden,
            )
    return event


def visible(changes: tuple[Change, ...] | list[Change], policy: Policy) -> tuple[Change, ...]:
    return tuple(change for change in changes if not policy.hides(change.path))
