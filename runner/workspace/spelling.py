"""Tracked names that the disk spells in another letter case or Unicode form, where the file system takes both."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection
from functools import cache

from agent_box.runner.workspace.disk import Disk
from agent_box.runner.workspace.paths import folders_of


class IndexSpelling:
    """How git's index spells each tracked file and folder. The sandbox's git knows them by no other name."""

    def __init__(self, tracked: Collection[str], key: Callable[[str], str]) -> None:
        """`key` is how the file system compares names."""
        self._key = key
        paths = folders_of(tracked).union(tracked)
        twins = Counter(map(key, paths))
        self._spellings = {key(path): path for path in paths if twins[key(path)] == 1}

    def of(self, path: str) -> str:
        """Returns a path on disk as the index spells it, as far as it knows it."""
        folder, _, name = path.rpartition("/")
        return self._spellings.get(self._key(path)) or (f"{self.of(folder)}/{name}" if folder else name)

    def on_disk(self, disk: Disk, paths: Collection[str]) -> dict[str, str]:
        """Returns the disk's spelling of each path that has another there, unless that is among `paths` too."""

        @cache
        def names_in(folder: str) -> dict[str, str]:
            found = (posixpath.join(folder, name) for name in disk.names(folder))
            return {self.of(path): path for path in found}

        @cache
        def find(path: str) -> str:
            folder, _, name = path.rpartition("/")
            folder = find(folder) if folder else ""
            return names_in(folder).get(path) or posixpath.join(folder, name)

        return {path: find(path) for path in paths if find(path) not in paths}
