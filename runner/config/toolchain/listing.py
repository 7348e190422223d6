"""The names of a workspace's files, as deep as manifests are looked for."""

import fnmatch
import os
import posixpath

from agent_box.runner.workspace.excludes import Excludes
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.guest.ignore import is_dependency_folder

MAX_DEPTH = 4


class Listing:
    """The files in each folder that is neither hidden, nor ignored by git, nor one of installed packages."""

    def __init__(self, source: Source) -> None:
        self._excludes = Excludes(source.folder, source.git_top)
        self.folders: dict[str, list[str]] = {}  # parents come before their children
        for place, folders, files in os.walk(source.folder):
            inside = os.path.relpath(place, source.folder) if self.folders else ""
            if inside and is_dependency_folder(posixpath.basename(inside), files):
                folders.clear()
                continue
            self._excludes.enter(inside)
            self.folders[inside] = sorted(filter(str.isprintable, files))
            below = (name for name in folders if not name.startswith(".") and depth(inside) < MAX_DEPTH)
            folders[:] = sorted(name for name in below if not self.ignores(posixpath.join(inside, name), True))

    def ignores(self, path: str, is_dir: bool = False) -> bool:
        """Says whether git ignores the path, which need not exist."""
        return self._excludes.rules.covers(path, is_dir)

    def names(self, folder: str, *globs: str) -> list[str]:
        """Lists the files that match any of the globs, such as `*.sln` or `requirements/*.txt`, from one folder."""
        found = []
        for glob in globs:
            below, slash, pattern = glob.rpartition("/")
            names = self.folders.get(posixpath.join(folder, below) if below else folder, ())
            found += [below + slash + name for name in fnmatch.filter(names, pattern)]
        return found

    def paths(self, *globs: str, under: str = "") -> list[str]:
        """Lists the files in and below a folder whose names match any of the globs."""
        folders = (folder for folder in self.folders if is_within(folder, under))
        return [posixpath.join(folder, name) for folder in folders for name in self.names(folder, *globs)]


def depth(folder: str) -> int:
    """Counts the levels from the workspace down to the folder."""
    return folder.count("/") + 1 if folder else 0


def is_within(folder: str, other: str) -> bool:
    """Says whether a folder is `other` or lies below it."""
    return not other or f"{folder}/".startswith(f"{other}/")
