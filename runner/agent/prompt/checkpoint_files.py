"""Reads the repo's text for the prompt from the checkpoint, so never from a file that is kept out of the sandbox."""

import codecs
import os
import posixpath
from collections.abc import Iterable
from itertools import accumulate, chain

from agent_box.runner.log.trees import Trees
from agent_box.runner.workspace.guidance import ABOVE
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Entry

_MAX_LINKS = 5
_NOWHERE = "/"


class NotText(Exception):
    """A file that is not UTF-8."""


class CheckpointFiles:
    """The workspace's files and the guidance above it, all by their paths from the top of the repo.

    Readers add to `problems` a sentence for the user about each file that they can't use.
    """

    def __init__(self, store: Store, trees: Trees) -> None:
        self._store = store
        self._workspace = trees.current
        self._prefix = trees.above.prefix
        self._above = {change.path: change.after for change in trees.above.files}
        self.problems: list[str] = []

    def folders(self) -> list[str]:
        """Returns the workspace's folder, and then each one above it."""
        inside = accumulate(self._prefix.split("/")[:-1], posixpath.join)
        return ["", *inside][::-1]

    def from_top(self, path: str) -> str:
        """Turns a path in the workspace into one from the top of the repo."""
        return self._prefix + path

    def in_sandbox(self, path: str) -> str:
        """Returns the path under which the model can read a file."""
        return path.removeprefix(self._prefix) if path.startswith(self._prefix) else f"{ABOVE}/{path}"

    def for_user(self, path: str) -> str:
        """Returns a path as seen from the workspace's folder on the host."""
        return posixpath.relpath(f"/{path}", f"/{self._prefix}")

    def is_link(self, path: str) -> bool:
        """Whether there is a link at a path, wherever it leads."""
        entry = self._entry(path)
        return bool(entry and entry.kind == "link")

    def find(self, path: str) -> Entry | None:
        """Returns the file that a path leads to, if any."""
        return self._entry(self.real_path(path))

    def holds_any(self, folder: str, names: Iterable[str]) -> bool:
        """Whether a folder has a file or link at one of these paths. Only the way to the folder is followed."""
        prefix = posixpath.join(self.real_path(folder), "")
        return any(self._entry(prefix + name) for name in names)

    def names_in(self, folder: str) -> list[str]:
        """Lists a folder."""
        root = self.real_path(folder) + "/"
        inner = root.removeprefix(self._prefix)
        own = (path[len(inner) :] for path in self._workspace if path.startswith(inner))
        above = (path[len(root) :] for path in self._above if path.startswith(root))
        paths = chain(above, own) if root.startswith(self._prefix) else above
        return sorted({path.partition("/")[0] for path in paths})

    def read(self, path: str, room: int) -> str:
        """Returns up to `room` bytes of a file, with a note if it was cut; empty if there is none. Raises `NotText`."""
        entry = self.find(path)
        if entry is None:
            return ""
        data = next(self._store.chunks(entry.digest))[: max(room, 0)]
        is_cut = entry.size > len(data)
        try:
            text = codecs.getincrementaldecoder("utf-8-sig")().decode(data, final=not is_cut)
        except UnicodeDecodeError:
            text = None
        if text is None or "\0" in text:  # UTF-16 without a byte order mark can pass for UTF-8
            self.problems.append(f"{self.for_user(path)} was not read, since it is not UTF-8 text; save it as UTF-8.")
            raise NotText
        text = text.replace("\r\n", "\n").strip()
        return f"{text}\n[Cut here. Read {self.in_sandbox(path)} for the rest.]" if is_cut else text

    def real_path(self, path: str) -> str:
        """Returns a path with its links followed. One that leads outside gives a path at which there is nothing."""
        for _ in range(_MAX_LINKS):
            for link in accumulate(path.split("/"), posixpath.join):
                if (entry := self._entry(link)) and entry.kind == "link":
                    break
            else:
                return path
            target = posixpath.join(posixpath.dirname(link), os.fsdecode(self._store.get(entry.digest)))
            path = posixpath.normpath(target + path[len(link) :])
            if path.startswith("/"):
                break
        return _NOWHERE

    def _entry(self, path: str) -> Entry | None:
        if path.startswith(self._prefix):
            return self._workspace.get(path.removeprefix(self._prefix))
        return self._above.get(path)
