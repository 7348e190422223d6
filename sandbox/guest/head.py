"""Where the workspace's git HEAD points. Read from its files, since starting git after every call would be slow."""

from __future__ import annotations

import os
import re
from typing import Any

_COMMIT = re.compile(r"[0-9a-f]{40,64}")


def head(*_: object) -> dict[str, Any]:
    """Returns HEAD's branch and commit, each empty if there is none."""
    branch = ""
    commit = read_small(".git/HEAD")
    if commit.startswith("ref: refs/heads/"):
        branch = commit[len("ref: refs/heads/") :][:255]
        commit = read_small(f".git/refs/heads/{branch}") or _packed(branch)
    return {"branch": branch, "commit": commit if _COMMIT.fullmatch(commit) else ""}


def read_small(path: str, most: int = 4096) -> str:
    """Returns a file's start as text; empty if it can't be read."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            data = os.pread(fd, most, 0)  # which takes nothing from a pipe, should a link lead to our own input
        finally:
            os.close(fd)
    except (OSError, ValueError):
        return ""
    return data.decode(errors="replace").strip()


def _packed(branch: str) -> str:
    found = re.search(rf"^(\w+) refs/heads/{re.escape(branch)}$", read_small(".git/packed-refs", 1 << 16), re.MULTILINE)
    return found[1] if found else ""
