"""A container's files, in a dictionary."""

import errno
import os
import posixpath
from typing import NamedTuple

from agent_box.sandbox.engine import HOME, OUTPUTS, WORKSPACE
from tests.support.fake_engine.errors import Unsupported

MOUNTS = (WORKSPACE, OUTPUTS, HOME, "/tmp")


class Node(NamedTuple):
    kind: str  # "folder", "file", "executable" or "link"
    data: bytes = b""


FOLDER = Node("folder")


def absolute(path, folder=WORKSPACE):
    return posixpath.normpath(posixpath.join(folder, path))


class Disk:
    """Takes absolute paths, and raises `OSError` as Linux would. Links are stored, but never followed."""

    def __init__(self, nodes, *, read_only):
        """Mounts `nodes`, the session's volumes, with an empty /tmp."""
        self._nodes = nodes
        self._read_only = read_only
        for path in self.below("/tmp"):
            del nodes[path]
        nodes.update(dict.fromkeys(MOUNTS, FOLDER))

    def get(self, path):
        """The node at `path`, or None."""
        if not any(f"{path}/".startswith(f"{mount}/") for mount in MOUNTS):
            raise Unsupported(f"{path}, which is outside {MOUNTS}")
        return self._nodes.get(path)

    def below(self, folder):
        """Every node under `folder`, at any depth, by path."""
        return {path: node for path, node in self._nodes.items() if path.startswith(f"{folder}/")}

    def names(self, folder):
        return sorted(posixpath.basename(path) for path in self.below(folder) if posixpath.dirname(path) == folder)

    def read(self, path):
        node = self._file(path)
        if node is None:
            raise _error(errno.ENOENT, path)
        return node.data

    def write(self, path, data, *, append=False):
        self._require_place(path)
        old = self._file(path) or Node("file")
        self._nodes[path] = Node(old.kind, old.data + data if append else data)

    def make_folder(self, path):
        if self.get(path):
            raise _error(errno.EEXIST, path)
        self._require_place(path)
        self._nodes[path] = FOLDER

    def make_folders(self, path):
        if self.get(path) != FOLDER:
            self.make_folders(posixpath.dirname(path))
            self.make_folder(path)

    def remove(self, path):
        """Removes a file, or a folder with all that it holds."""
        self._require_place(path)
        if not self.get(path):
            raise _error(errno.ENOENT, path)
        for each in (path, *self.below(path)):
            del self._nodes[each]

    def place(self, path, node):
        """Puts `node` at `path`, whatever is in its way."""
        folder = posixpath.dirname(path)
        if self.get(folder) != FOLDER:
            self.place(folder, FOLDER)
        self._require_place(path)
        if self.get(path):
            self.remove(path)
        self._nodes[path] = node

    def _file(self, path):
        node = self.get(path)
        if node == FOLDER:
            raise _error(errno.EISDIR, path)
        if node and node.kind == "link":
            raise Unsupported(f"following the link {path}")
        return node

    def _require_place(self, path):
        parent = self.get(posixpath.dirname(path))
        if parent and parent.kind == "link":
            raise Unsupported(f"following a link to {path}")
        if parent != FOLDER:
            raise _error(errno.ENOTDIR if parent else errno.ENOENT, path)
        if self._read_only and path.startswith(f"{WORKSPACE}/"):
            raise _error(errno.EROFS, path)


def _error(number, path):
    return OSError(number, os.strerror(number), path)
