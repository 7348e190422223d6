"""Fits what a recording was given to the replay's own session and policy."""

from collections.abc import Container, Iterable
from dataclasses import asdict, replace

from agent_box.policies.policy import Policy
from agent_box.runner.archive.bundle.history import redacted
from agent_box.runner.log import events as ev
from agent_box.runner.sync.git_intake import hiding_of
from agent_box.runner.workflows.replay.recording import Input
from agent_box.runner.workspace.sandbox_git.gitseed import GitSeed
from agent_box.runner.workspace.sandbox_git.hidden_content import Hiding
from agent_box.runner.workspace.sandbox_git.redact import redact
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change


def fitted(event: Input, policy: Policy, files: Container[str], store: Store, source: Source) -> Input:
    """Returns an input as the replay logs it: with nothing applied, and without the paths that its policy hides.

    `files` are in the sandbox. One that came in before a rule hid it must still be taken out.
    """

    def kept(changes: Iterable[Change]) -> tuple[Change, ...]:
        return tuple(c for c in changes if not policy.hides(c.path) or (c.after is None and c.path in files))

    match event:
        case ev.Undone():
            return ev.Undone(event.to, visible(event.changes, policy), oversize=event.oversize)
        case ev.FilesChanged():
            return replace(event, changes=kept(event.changes), shared=kept(event.shared))
        case ev.WorkspaceOpened() if policy.hides_anything:
            tree = {path: entry for path, entry in store.get_tree(event.tree).items() if not policy.hides(path)}
            return replace(event, tree=store.put_tree(tree))
        case ev.GuidanceAboveSet():
            return replace(event, files=visible(event.files, policy))
        case ev.GitSet() if policy.hides_anything:
            return _fitted_git(event, hiding_of(policy, store), source)
    return event


def visible(changes: Iterable[Change], policy: Policy) -> tuple[Change, ...]:
    """Returns the changes to paths that the policy does not hide."""
    return tuple(change for change in changes if not policy.hides(change.path))


def _fitted_git(event: ev.GitSet, hiding: Hiding, source: Source) -> ev.GitSet:
    """Returns the event without what the replay hides and the recording did not."""
    if set(hiding.patterns) <= set(event.hidden):
        return event
    event = replace(event, hidden=tuple(sorted({*event.hidden, *hiding.patterns})))
    if event.files:
        return redacted(event, hiding)
    seed = GitSeed(**event.seed)
    top = source.git_top if source.git_top == source.folder else None
    return replace(event, seed=asdict(redact(seed, top, hiding) if top else seed.without_history()))
