"""Turns a new overlay into a session's workspace, as if it had been copied and set up from the cache."""

from collections.abc import Mapping, Sequence

from agent_box.runner.environment.bases import base_git
from agent_box.runner.environment.bases.build import Needs
from agent_box.runner.environment.bases.sharing import LEAST_BYTES, Laid
from agent_box.runner.environment.mirror import Mirror
from agent_box.runner.environment.setup.cache import Header
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.workspace.tree import Change, Entry, advance, differences, total_size

# A base is made anew once a session had to be sent this share of it, and more than a few files or `LEAST_BYTES`.
_DRIFT = 0.05
_FEW_FILES = 50


async def claim(laid: Laid, mirror: Mirror, log: SessionLog, needs: Needs, cached: Header | None) -> bool:
    """Sends what the base lacks, and logs the set-up that it holds. Returns whether the base has drifted."""
    trees = log.trees
    assert trees.git, "the workspace is opened before a container is filled"
    set_ups_paths = cached.before if cached else {}
    made = [Change(path, trees.shared.get(path), laid.tree.get(path)) for path in set_ups_paths]
    edits = [change for change in differences(laid.tree, trees.shared) if change.path not in set_ups_paths]
    await mirror.track_base()
    await mirror.place(edits)
    edited = [change.path for change in edits]
    git_bytes = await base_git.adopt(mirror.container, laid.base, trees.git, edited, needs.source, log.store)
    await mirror.note_git()
    if needs.spec.set_up and cached:
        await needs.spec.set_up.finish(mirror.container, log, ev.SetUpFinished(True, 0, exports=cached.exports))
        needs.spec.set_up.log_products(log, made)
    tree = dict(trees.shared)
    advance(tree, made)
    await mirror.place(differences(tree, trees.current))
    return has_drifted(laid.tree, edits, git_bytes)


def has_drifted(base: Mapping[str, Entry], changes: Sequence[Change], git_bytes: int | None) -> bool:
    """Whether a session had to be sent so much that its base is worth making anew."""
    if git_bytes is None:
        return True
    sent = git_bytes + sum(change.after.size for change in changes if change.after)
    too_many = len(changes) > max(_DRIFT * len(base), _FEW_FILES)
    return too_many or (sent > LEAST_BYTES and sent > _DRIFT * total_size(base))
