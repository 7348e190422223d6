"""Takes files from the host, and tells it which ones changed since."""

import hashlib
import pickle
import posixpath
import re

from agent_box.sandbox.engine import HOME, WORKSPACE
from agent_box.sandbox.guest import frames
from agent_box.sandbox.guest.ignore import Rules, is_dependency_folder
from tests.support.fake_engine.disk import FOLDER, Node, absolute

_UNSURE = ("file", "", 0)  # differs from every file, and from none being there
_PRODUCTS = f"{HOME}/.agent-box-products"


class Tracker:
    """Compares every file on every report, where the real one watches. It has no limits, and sees no renames."""

    def __init__(self, disk):
        self._disk = disk
        self._known = {}  # the kind, digest and size of each file, as the host believes
        self._reported = []
        self._ignored = self._guarded = Rules({})
        self._forced = set()
        self._left = set()  # the ignored files that the host has heard of

    async def track(self, _, ignore, ignore_case, guarded, forced, limits, files, inherits_work):
        if files is not None:
            self._known = {path: tuple(entry) for path, entry in files.items()}
            self._reported = []
            self._left = set()
        self._forced = set(forced)
        self._ignored = Rules(ignore, ignore_case)
        self._guarded = Rules({"": "\n".join(guarded)}, ignore_case=True)

    async def note_products(self, _):
        self._disk.write(_PRODUCTS, "\0".join(self._left).encode())
        self._left = set()

    async def put(self, stream, tracked, unused):
        content = b""
        for payload in await stream.receive():
            for path, kind, piece, last in frames.unpack_pieces(payload):
                content += piece
                if not last:
                    continue
                if kind == "deleted":
                    self._delete(absolute(path))
                else:
                    self._disk.place(absolute(path), Node(kind, content))
                if tracked:
                    self._note(path, None if kind == "deleted" else Node(kind, content))
                content = b""

    async def changes(self, stream, scan, again):
        if again:
            self._known |= dict.fromkeys(self._reported, _UNSURE)
        every = {path: node for path, node in self._files().items() if path in self._known or self._is_seen(path)}
        gone = {entry[1] for path, entry in self._known.items() if path not in every and entry[2]}
        moved = {path for path, node in every.items() if path not in self._left and _entry(node)[1] in gone}
        files = {
            path: node for path, node in every.items() if path in self._known or path in moved or self._counts(path)
        }
        left = every.keys() - files.keys()
        report = [(path, "unseen", []) for path in self._left - left]
        report += [(path, "ignored", []) for path in sorted(left if again else left - self._left)]
        self._left = left
        changed = {path: None for path in self._known if path not in files}
        changed |= {path: node for path, node in files.items() if _entry(node) != self._known.get(path)}
        self._reported = list(changed)
        for path, node in changed.items():
            self._note(path, node)
        report += [(path, node.kind, [node.data]) if node else (path, "deleted", []) for path, node in changed.items()]
        for payload in frames.pack_files(report):
            await stream.send(payload)
        return await self.head()

    async def head(self, _=None):
        branch, commit = "", self._git_file("HEAD").strip()
        if commit.startswith("ref: refs/heads/"):
            branch = commit.removeprefix("ref: refs/heads/")
            found = re.search(rf"^(\w+) refs/heads/{re.escape(branch)}$", self._git_file("packed-refs"), re.MULTILINE)
            commit = found[1] if found else ""
        return {"branch": branch, "commit": commit}

    async def pack(self, stream, changed):
        """Sends what set-up made: the home folder, and the workspace's files that are unknown or `changed`."""
        products = {absolute(path): node for path, node in self._files().items() if self._is_product(path, changed)}
        products |= {path: node for path, node in self._disk.below(HOME).items() if node != FOLDER}
        await stream.send(pickle.dumps(products))

    async def unpack(self, stream, changed):
        for path, node in pickle.loads(b"".join(await stream.receive())).items():
            if self._is_product(path.removeprefix(f"{WORKSPACE}/"), changed):
                self._disk.place(path, node)

    def _is_product(self, path, changed):
        return path in changed or path not in self._known

    def _files(self):
        """The workspace's files outside any `.git`, by relative path."""
        nodes = {path.removeprefix(f"{WORKSPACE}/"): node for path, node in self._disk.below(WORKSPACE).items()}
        return {path: node for path, node in nodes.items() if node != FOLDER and ".git" not in path.split("/")}

    def _is_seen(self, path):
        """Whether a new file is reported at all, if only as ignored."""
        folder = path
        while folder := posixpath.dirname(folder):
            if is_dependency_folder(posixpath.basename(folder), self._disk.names(absolute(folder))):
                return self._guarded.covers(folder, True)
        products = self._disk.read(_PRODUCTS).decode().split("\0") if self._disk.get(_PRODUCTS) else ()
        return self._guarded.covers(path) or path not in products

    def _counts(self, path):
        return path in self._forced or self._guarded.covers(path) or not self._ignored.covers(path)

    def _note(self, path, node):
        if node:
            self._known[path] = _entry(node)
        else:
            self._known.pop(path, None)

    def _delete(self, path):
        """Also removes the folders that this empties."""
        if self._disk.get(path):
            self._disk.remove(path)
        folder = posixpath.dirname(path)
        if folder != WORKSPACE and self._disk.get(folder) == FOLDER and not self._disk.names(folder):
            self._delete(folder)

    def _git_file(self, name):
        node = self._disk.get(absolute(f".git/{name}"))
        return node.data.decode() if node else ""


def _entry(node):
    return node.kind, hashlib.sha256(node.data).hexdigest(), len(node.data)
