"""Notices the user's edits to the working tree, so that a step need not look at every file."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from agent_box.sandbox.guest.watch import Watch


class TreeWatch:
    """Watches the folders of a working tree that count. Only Linux can; elsewhere anything may have changed."""

    def __init__(self, root: Path, is_ignored: Callable[[str], bool], known_folders: Iterable[str]) -> None:
        """`is_ignored` is asked about folders. The `known_folders` are watched whatever it says."""
        self._prefix = os.path.join(root, "")
        self._is_ignored = is_ignored
        self._watch = Watch(lambda _: None, lambda _: None) if sys.platform == "linux" else None
        self._add("")
        for folder in known_folders if self._watch else ():
            self._add(folder, below=False)

    def touched(self) -> set[str] | None:
        """Returns the paths that may have changed since the last call, with all in new folders; None if any may."""
        absolute = self._watch.touched() if self._watch else None
        if absolute is None:
            return None
        paths = {os.path.relpath(path, self._prefix) for path in absolute} - {".", ".git"}
        for path in list(paths):
            if os.path.isdir(self._prefix + path) and not os.path.islink(self._prefix + path):
                paths.remove(path)
                paths.update(self._add(path))
        return paths

    def close(self) -> None:
        """Stops watching."""
        if self._watch:
            self._watch.close()

    def _add(self, top: str, *, below: bool = True) -> list[str]:
        """Watches a folder and those below it, and returns their files."""
        files: list[str] = []
        todo = [top]
        while self._watch and todo:
            folder = todo.pop()
            if below and folder and (folder.endswith("/.git") or folder == ".git" or self._is_ignored(folder)):
                continue
            self._watch.add((self._prefix + folder).rstrip("/"))
            try:
                with os.scandir(self._prefix + folder) as entries:
                    for entry in entries if below else ():
                        path = os.path.join(folder, entry.name)
                        (todo if entry.is_dir(follow_symlinks=False) else files).append(path)
            except OSError:  # it has gone again, or is not ours to read
                continue
        return files
