"""The repo's instructions for agents. They are read from the checkpoint, so never from a hidden or outside file."""

import os
import posixpath

from agent_box.runner.prompt.template import fenced
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Entry, Tree

NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_BYTES = 32 << 10
_MAX_LINKS = 5


def repo_instructions(store: Store, tree: Tree, room: int, folder: str = "") -> str:
    """The instructions file of `folder`, in at most about `room` bytes; empty if it has none."""
    for name in NAMES:
        for spelling in (name, name.lower(), name.title().replace(".Md", ".md"), name.upper()):
            path = posixpath.join(folder, spelling)
            if text := read_text(store, tree, path, min(room, MAX_BYTES)):
                scope = f"for work under {folder}/" if folder else "for agents"
                return f"# The repository's instructions {scope} ({path})\n{fenced(text, 'markdown')}"
    return ""


def read_text(store: Store, tree: Tree, path: str, room: int) -> str:
    entry = _follow(store, tree, path)
    if entry is None:
        return ""
    text = next(store.chunks(entry.digest))[:room].decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()
    return text + (f"\n[Cut here. Read {path} for the rest.]" if entry.size > room else "")


def _follow(store: Store, tree: Tree, path: str) -> Entry | None:
    for _ in range(_MAX_LINKS):
        entry = tree.get(path)
        if entry is None or entry.kind != "link":
            return entry
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(store.get(entry.digest))))
    return None
