"""Copies commits and tags without some of their files. The copies are kept in the store, never in the user's repo."""

import hashlib
import os
import re
import struct
import zlib
from collections.abc import Callable, Collection, Container, Mapping
from pathlib import Path

from agent_box.runner.workspace.git import as_lines, borrowing, existing, git
from agent_box.runner.workspace.sandbox_git.history import History
from agent_box.runner.workspace.store import Store

_BATCH_COMMITS = 100
_FOLDER = b"40000"
_TYPE_CODES = {"commit": 1, "tree": 2, "tag": 4}
# What names other objects, and the signatures that a copy would not match.
_STALE_HEADER = re.compile(rb"^(?:tree|parent|gpgsig|gpgsig-sha256|mergetag) .*\n(?: .*\n)*", re.MULTILINE)
_SIGNATURE = re.compile(rb"^-----BEGIN [A-Z]+ (?:SIGNATURE|MESSAGE)-----\n.*", re.MULTILINE | re.DOTALL)

_Place = tuple[bytes, str]  # A folder's path, empty or with a last slash, and its tree


def with_rewritten(top: Path, store: Store, object_format: str) -> dict[str, str]:
    """Returns the environment for a git that sees the copies as well as the repo's own objects."""
    return borrowing(top, store.folder / f"rewritten-{object_format}")


class Rewriter:
    """Leaves hidden paths, and some contents at any path, out of a history. What holds neither keeps its id."""

    def __init__(
        self, top: Path, env: Mapping[str, str], object_format: str, hides: Callable[[str], bool], blobs: Container[str]
    ) -> None:
        """`env` comes from `with_rewritten`."""
        self._top = top
        self._env = env
        self._format = object_format
        self._hides = hides
        self._blobs = blobs
        self._entry = re.compile(rb"(\d+) ([^\0]*)\0(.{%d})" % hashlib.new(object_format).digest_size, re.DOTALL)
        self._trees: dict[_Place, str | None] = {}  # None: nothing is left of it
        self._unsaved: dict[str, bytes] = {}  # As entries of a pack

    def commits(self, history: History, done: Mapping[str, str]) -> dict[str, str]:
        """Returns the new id of each commit. `done` has those that an earlier call returned."""
        renamed = {commit: done[commit] for commit in history.depths if commit in done}
        todo = [commit for commit in history.oldest_first() if commit not in renamed]
        for start in range(0, len(todo), _BATCH_COMMITS):
            texts = self._read(todo[start : start + _BATCH_COMMITS])
            roots = {commit: (b"", _first_value(text)) for commit, text in texts.items()}
            self._rewrite_trees(set(roots.values()))
            for commit, text in texts.items():
                tree = self._trees[roots[commit]] or self._add("tree", b"")
                parents = [renamed[parent] for parent in history.parents(commit)]
                same = (tree, parents) == (roots[commit][1], history.parents(commit))
                renamed[commit] = commit if same else self._add("commit", _commit(text, tree, parents))
        self._save()
        return renamed

    def tags(self, tags: Mapping[str, str], renamed: Mapping[str, str]) -> dict[str, str]:
        """Returns the new object of each tag whose commit is among `renamed`."""
        objects = dict(renamed)
        annotated = [name for name, kind in existing(self._top, tags.values(), self._env).items() if kind == "tag"]
        for name, text in self._read(annotated).items():
            target = _first_value(text)
            if target in renamed:
                copy = _SIGNATURE.sub(b"", text.replace(target.encode(), renamed[target].encode(), 1))
                objects[name] = name if renamed[target] == target else self._add("tag", copy)
        self._save()
        return {name: objects[target] for name, target in tags.items() if target in objects}

    def _rewrite_trees(self, places: set[_Place]) -> None:
        """Rewrites trees a level at a time, so that one call of git reads each level."""
        places = {place for place in places if place not in self._trees}
        if not places:
            return
        texts = self._read({tree for _, tree in places})
        entries = {tree: self._entry.findall(text) for tree, text in texts.items()}
        below = {
            (folder + name + b"/", target.hex())
            for folder, tree in places
            for mode, name, target in entries[tree]
            if mode.lstrip(b"0") == _FOLDER
        }
        self._rewrite_trees(below)
        for folder, tree in places:
            text = b"".join(self._kept_entry(folder, *entry) for entry in entries[tree])
            if text == texts[tree]:
                self._trees[folder, tree] = tree
            else:
                self._trees[folder, tree] = self._add("tree", text) if text else None

    def _kept_entry(self, folder: bytes, mode: bytes, name: bytes, target: bytes) -> bytes:
        if mode.lstrip(b"0") == _FOLDER:
            tree = self._trees[folder + name + b"/", target.hex()]
            return b"%s %s\0%s" % (mode, name, bytes.fromhex(tree)) if tree else b""
        if target.hex() in self._blobs or self._hides(os.fsdecode(folder + name)):
            return b""
        return b"%s %s\0%s" % (mode, name, target)

    def _read(self, names: Collection[str]) -> dict[str, bytes]:
        """Returns the content of each object, in the order given."""
        if not names:
            return {}
        data = git(self._top, "cat-file", "--batch=%(objectsize)", stdin=as_lines(names), env=self._env).stdout
        texts = {}
        place = 0
        for name in names:
            start = data.index(b"\n", place) + 1
            end = start + int(data[place:start])
            texts[name] = data[start:end]
            place = end + 1
        return texts

    def _add(self, kind: str, text: bytes) -> str:
        name = hashlib.new(self._format, b"%s %d\0%s" % (kind.encode(), len(text), text)).hexdigest()
        # The type and the size, seven bits a byte: see gitformat-pack(5).
        header = bytearray([_TYPE_CODES[kind] << 4 | len(text) & 0xF])
        rest = len(text) >> 4
        while rest:
            header[-1] |= 0x80
            header.append(rest & 0x7F)
            rest >>= 7
        self._unsaved[name] = bytes(header) + zlib.compress(text, 1)
        return name

    def _save(self) -> None:
        if self._unsaved:
            pack = struct.pack(">4sII", b"PACK", 2, len(self._unsaved)) + b"".join(self._unsaved.values())
            git(
                self._top, "index-pack", "--stdin", stdin=pack + hashlib.new(self._format, pack).digest(), env=self._env
            )
            self._unsaved = {}


def _first_value(text: bytes) -> str:
    """Returns a commit's tree, or a tag's target."""
    return text.partition(b"\n")[0].partition(b" ")[2].decode()


def _commit(text: bytes, tree: str, parents: list[str]) -> bytes:
    headers, _, message = text.partition(b"\n\n")
    links = as_lines([f"tree {tree}", *(f"parent {parent}" for parent in parents)])
    return links + _STALE_HEADER.sub(b"", headers + b"\n") + b"\n" + message
