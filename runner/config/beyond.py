"""Which of a git repo's files are hidden from a session, including those outside its workspace."""

import copy
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from agent_box.policies.layers import combine
from agent_box.policies.policy import Policy
from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.config.project import project_layers
from agent_box.runner.workspace.source import Source


def hidden_in_repo(loaded: LoadedPolicy, source: Source) -> Callable[[str], bool]:
    """Returns a test of whether a `read` rule denies a path, which is given from the top of the repo.

    The session's rules end at its workspace. A file outside it is also judged by the policies of the folders above.
    The test raises `PolicyError` if one of those is broken.
    """
    top = loaded.files.top

    @cache
    def seen_from(folder: Path) -> Policy:
        files = copy.copy(loaded.files)
        files.folder = folder
        return combine(project_layers(Source(folder, source.git_top), files))

    def hides(path: str) -> bool:
        folder = Path(os.path.commonpath([top / path, source.folder]))
        inside = (top / path).relative_to(folder).as_posix()
        return loaded.policy.hides(inside) or (folder != source.folder and seen_from(folder).hides(inside))

    return hides
