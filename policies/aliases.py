"""Which paths of a container can show the workspace, beside /workspace."""

import posixpath
import re
from collections.abc import Sequence

from agent_box.policies.spelling import quoted

# Nothing is mounted at, above or inside these. Inside a volume, a mount would show up among the volume's own files.
_CLOSED = (
    "/workspace", "/outputs", "/home/agent", "/root", "/proc", "/sys", "/dev", "/etc", "/run", "/var/run",
    "/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/local/bin", "/usr/local/lib",
)  # fmt: skip
_NEEDED = ("/tmp", "/usr/share")  # a mount inside these hides nothing


def check_alias(text: str) -> str:
    """Returns a path in its plain form. Raises `ValueError` if the workspace can't be mounted there."""
    if not re.fullmatch(r"/[^:\x00-\x1f\x7f]{0,1000}", text):
        raise ValueError(f"{quoted(text)} is not a path in the container; write one such as /workspaces/shop.")
    path = posixpath.normpath("/" + text.lstrip("/"))
    if any(overlap(path, each) for each in _CLOSED) or any(holds(path, each) for each in _NEEDED):
        raise ValueError(f"{quoted(text)} overlaps a folder that the sandbox needs; write one such as /srv/shop.")
    return path


def nested(paths: Sequence[str]) -> tuple[str, str] | None:
    """Returns two of the paths, of which the first holds the second, if there are any."""
    return next(((outer, inner) for outer in paths for inner in paths if outer != inner and holds(outer, inner)), None)


def holds(folder: str, path: str) -> bool:
    """Says whether a path is the folder, or lies in it."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def overlap(one: str, other: str) -> bool:
    """Says whether either path holds the other."""
    return holds(one, other) or holds(other, one)
