"""The repo's instructions for agents. They are read from the checkpoint, so never from a hidden or outside file."""

import os
import posixpath
from collections.abc import Mapping
from itertools import accumulate

from agent_box.runner.agent.prompt.template import fenced
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Entry

NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_BYTES = 32 << 10
_MAX_LINKS = 5


def repo_instructions(store: Store, tree: Mapping[str, Entry], room: int, folder: str = "") -> str:
    """Returns the instructions file of `folder`, in about `room` bytes at most; empty if it has none."""
    for name in NAMES:
        for spelling in (name, name.lower(), name.title().replace(".Md", ".md"), name.upper()):
            path = posixpath.join(folder, spelling)
            if text := read_text(store, tree, path, min(room, MAX_BYTES)):
                scope = f"for work under {folder}/" if folder else "for agents"
                return f"# The repository's instructions {scope} ({path})\n{fenced(text, 'markdown')}"
    return ""


def read_text(store: Store, tree: Mapping[str, Entry], path: str, room: int) -> str:
    """Returns the start of a checkpoint's file as text, with a note if it was cut; empty if there is none."""
    entry = tree.get(real_path(store, tree, path))
    if entry is None:
        return ""
    text = next(store.chunks(entry.digest))[:room].decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()
    return text + (f"\n[Cut here. Read {path} for the rest.]" if entry.size > room else "")


def real_path(store: Store, tree: Mapping[str, Entry], path: str) -> str:
    """Returns a path with the tree's links followed. One that leads outside gives a path that the tree lacks."""
    for _ in range(_MAX_LINKS):
        prefixes = accumulate(path.split("/"), posixpath.join)
        link = next((each for each in prefixes if each in tree and tree[each].kind == "link"), None)
        if link is None:
            return path
        target = posixpath.join(posixpath.dirname(link), os.fsdecode(store.get(tree[link].digest)))
        path = posixpath.normpath(target + path[len(link) :])
    return "/"
