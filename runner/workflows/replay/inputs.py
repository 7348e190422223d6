"""Fits what a recording was given to the replay's own session and policy."""

from collections.abc import Iterable
from dataclasses import asdict, replace

from agent_box.policies.policy import Policy
from agent_box.runner.log import events as ev
from agent_box.runner.workflows.replay.recording import Input
from agent_box.runner.workspace.gitseed import GitSeed
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change


def fitted(event: Input, policy: Policy, store: Store) -> Input:
    """Returns an input as the replay logs it: with nothing applied, and without the paths that its policy hides."""
    match event:
        case ev.Undone():
            return ev.Undone(event.to, visible(event.changes, policy), oversize=event.oversize)
        case ev.FilesChanged():
            return replace(event, changes=visible(event.changes, policy), shared=visible(event.shared, policy))
        case ev.WorkspaceOpened() if policy.hides_anything:
            tree = {path: entry for path, entry in store.get_tree(event.tree).items() if not policy.hides(path)}
            return replace(event, tree=store.put_tree(tree))
        case ev.GitSet() if policy.hides_anything:
            # History would give a hidden file away, so the sandbox gets one synthetic commit.
            bare = GitSeed()
            seed = replace(GitSeed(**event.seed), head=None, tags={}, shallow=[], progress=bare.progress, submodules={})
            return ev.GitSet(asdict(seed), event.hidden)
    return event


def visible(changes: Iterable[Change], policy: Policy) -> tuple[Change, ...]:
    """Returns the changes to paths that the policy does not hide."""
    return tuple(change for change in changes if not policy.hides(change.path))
