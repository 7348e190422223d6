"""What becomes of set-up's products when a later `read` rule denies a file that they could hold."""

from collections.abc import Sequence

from agent_box.policies.settings import SandboxSettings
from agent_box.runner.environment.setup.key import hidden_in
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.trees import Trees
from agent_box.runner.workspace.tree import Change, differences


def exposed_paths(log: SessionLog, sandbox: SandboxSettings) -> list[str]:
    """Returns the denied files that the session's last set-up could see.

    There are none until the checkpoints have dropped them, since a new set-up would see them too.
    """
    if not (sandbox.hidden and log.trees.set_up) or hidden_in(sandbox, log.trees.shared):
        return []
    events = log.events()
    last = max((place for place, event in enumerate(events) if isinstance(event, ev.SetUpFinished)), default=0)
    return hidden_in(sandbox, Trees.of(log.store, events[:last]).shared)


def renewed_products(trees: Trees, made: Sequence[Change]) -> tuple[Change, ...]:
    """Returns the changes that replace the earlier set-up's files in the checkpoints by those just `made`.

    A file that the agent has changed too only loses the earlier set-up's part.
    """
    new = {change.path: change.after for change in made}
    changes = []
    for old in differences(trees.current, trees.deliverable()):
        untouched = old.after == trees.shared.get(old.path)
        after = new.get(old.path, old.after) if untouched else old.after
        if after != old.before:
            changes.append(Change(old.path, old.before, after))
    return tuple(changes)
