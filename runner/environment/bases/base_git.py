"""Turns the `.git` that came with a base into the session's own, and sends only what differs."""

import os
from collections.abc import Sequence
from pathlib import Path

from agent_box.runner.environment import git, transfer
from agent_box.runner.environment.bases.catalog import Base
from agent_box.runner.log import events as ev
from agent_box.runner.workspace.git import shell_word
from agent_box.runner.workspace.sandbox_git import gitfiles
from agent_box.runner.workspace.sandbox_git.gitfiles import GitFiles, Present
from agent_box.runner.workspace.sandbox_git.gitseed import GitSeed
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store
from agent_box.sandbox.container import FILLED, Container

# In bash alone, since an image need not have `find`.
_CLEAR = """\
shopt -s nullglob dotglob
mv .git/index {index}
kept={kept}
for path in .git/objects/pack/* .git/objects/* .git/*; do
  [[ " $kept" = *" $path"[/\\ ]* || " $kept" = *" $path" ]] || going+=("$path")
done
rm -rf "${{going[@]}}"
"""


async def adopt(
    container: Container, base: Base, wanted: ev.GitSet, edited: Sequence[str], source: Source, store: Store
) -> int | None:
    """Makes the `.git` that `wanted` describes, and marks the workspace as filled.

    Returns the bytes that were sent for it; None if git had to read every file again.
    `edited` has the working tree's paths that differ from the base's, and that are already in place.
    """
    had = ev.GitSet(base.git["seed"], tuple(base.git["hidden"]), base.git["files"])
    mark = git.fingerprint(wanted)
    if mark == git.fingerprint(had):
        if edited and not base.git_history:
            paths = b"".join(os.fsencode(path) + b"\0" for path in edited)
            await container.put([(gitfiles.AMENDED, "file", (paths,))], tracked=False)
            await git.run(container, gitfiles.AMEND, "be made")
        await container.put([(FILLED, "file", (mark.encode(),))], tracked=False)
        return 0
    old = GitSeed(**had.seed)
    made = await git.gather(wanted, source, store, Present(old, tuple(base.git_history)))
    keeps_index = bool(base.git_history and made.history) and _index_carries_over(old, GitSeed(**wanted.seed))
    await git.run(container, _clearing(made, keeps_index=keeps_index), "be made")
    nested = {*base.git_folders, *made.folders} - {".git"}
    await container.put([(folder, "deleted", ()) for folder in sorted(nested)], tracked=False)
    files = [*made.files, *made.extras]
    await container.put(transfer.plain_files(files), tracked=False)
    await git.finish(container, wanted, made.script, used=bool(base.set_up))
    if not keeps_index:
        return None
    return sum(content.stat().st_size if isinstance(content, Path) else len(content) for _, content in files)


def _index_carries_over(old: GitSeed, new: GitSeed) -> bool:
    """Whether a file that was clean by the old index is clean by the same entry in the new one."""
    is_plain = not (old.progress.skipped or old.progress.intended)
    facts = ("config", "attributes", "lfs", "filters", "object_format")
    return is_plain and all(getattr(old, name) == getattr(new, name) for name in facts)


def _clearing(made: GitFiles, *, keeps_index: bool) -> str:
    """Returns a script that empties `.git` but for what is kept. Those files stay in place, since a move would copy."""
    kept = [*made.kept, *([gitfiles.FORMER_INDEX] if keeps_index else [])]
    return _CLEAR.format(index=gitfiles.FORMER_INDEX, kept=shell_word(" ".join(kept)))
