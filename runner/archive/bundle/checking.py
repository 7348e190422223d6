"""Walks a log, and makes sure that nothing in it or in the content that it names can do harm later."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import get_args

from agent_box.runner.archive.bundle import seeds
from agent_box.runner.archive.bundle.layout import DIGEST, MAX_BYTES, Damage
from agent_box.runner.archive.bundle.order import Order
from agent_box.runner.archive.bundle.values import within
from agent_box.runner.log import events as ev
from agent_box.runner.log.trees import Trees
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace import limits
from agent_box.runner.workspace.git import OBJECT_ID
from agent_box.runner.workspace.paths import MAX_PATH_BYTES, is_safe, parents
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change, Entry, Kind

MAX_TREE_BYTES = 128 * 1024**2
MAX_RULES_BYTES = 16 * 1024**2
_RECORD = re.compile(rb"([^\0]*)\0([a-z]+)\0[0-9a-f]{64}\0[0-9]{1,12}\0")
_KINDS = {kind.encode() for kind in get_args(Kind)}

# Takes a digest and what it is the content of, sees to it that the store has it, and returns its size.
Fetch = Callable[[str, str], int]


class Checker:
    """Checks a log's events in turn. Export and import both use it, so whatever is written can be read."""

    def __init__(self, store: Store, fetch: Fetch, on_path: Callable[[str], None] = lambda _: None) -> None:
        self._store = store
        self._fetch = fetch
        self._on_path = on_path
        self._order = Order()
        self._trees = Trees(store)
        self._blobs: dict[str, int] = {}
        self._files: dict[str, int] = {}  # the size of each file in the current checkpoint
        self._folders: Counter[str] = Counter()  # how many files each holds
        self._bytes = 0

    def take(self, event: ev.Event) -> None:
        """Checks the next event, and the content that it names. Raises `Damage`."""
        self._order.take(event)
        changes = list(within(event, Change))
        for change in changes:
            self._file(change.path, change.before, change.after)
        for image in within(event, ev.Image):
            self._blob(image.digest, "a picture", limits.MAX_FILE_BYTES)
        paths = [change.path for change in changes]
        match event:
            case ev.WorkspaceOpened():
                paths += self._tree(event.tree)
            case ev.IgnoreRulesSet():
                self._rules(event.rules)
            case ev.GitSet():
                seeds.checked_seed(event)
                if sum(self._blob(digest, path) for path, digest in event.files.items()) > MAX_BYTES:
                    raise Damage("its git history is too large")
            case ev.HeadMoved() if event.commit and not OBJECT_ID.fullmatch(event.commit):
                raise Damage("its commit is no object id")
        self._trees.take(event)
        self._checkpoint(paths)

    def _blob(self, digest: str, what: str, most: int = MAX_BYTES) -> int:
        if digest not in self._blobs:
            if not DIGEST.fullmatch(digest):
                raise Damage(f"{name_list([what])} has a malformed digest")
            self._blobs[digest] = self._fetch(digest, what)
        if self._blobs[digest] > most:
            raise Damage(f"{name_list([what])} is larger than {most:,} bytes")
        return self._blobs[digest]

    def _file(self, path: str, *entries: Entry | None) -> None:
        if not is_safe(path):
            raise Damage(f"the path {name_list([repr(path)])} is not one inside a workspace")
        self._on_path(path)
        for kind, digest, size in filter(None, entries):
            if self._blob(digest, path, MAX_PATH_BYTES if kind == "link" else limits.MAX_FILE_BYTES) != size:
                raise Damage(f"{name_list([path])} is not of the size that is stated")
            if kind == "link" and (not size or b"\0" in self._store.get(digest)):
                raise Damage(f"the link {name_list([path])} has no possible target")

    def _tree(self, digest: str) -> list[str]:
        self._blob(digest, "the list of files", MAX_TREE_BYTES)
        data = self._store.get(digest)
        place = 0
        count = 0
        while place < len(data):
            record = _RECORD.match(data, place)
            if not record or record[2] not in _KINDS:
                raise Damage(f"record {count + 1} in its list of files is malformed")
            place = record.end()
            count += 1
            if count > limits.MAX_FILES:
                raise Damage(f"it lists more than {limits.MAX_FILES:,} files")
        tree = self._store.get_tree(digest)
        if len(tree) != count:
            raise Damage("its list of files has a path twice")
        for path, entry in tree.items():
            self._file(path, entry)
        return list(tree)

    def _rules(self, digest: str) -> None:
        self._blob(digest, "the ignore rules", MAX_RULES_BYTES)
        try:
            rules = json.loads(self._store.get(digest))
            for folder, text in rules.items():
                os.fsencode(text)
                if folder and not is_safe(folder.removesuffix("/")):
                    raise ValueError(folder)
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise Damage("its ignore rules are not gitignore text by folder") from None

    def _checkpoint(self, paths: Iterable[str]) -> None:
        """Looks only at the paths that an event names, so a long log over a large tree stays quick."""
        current = self._trees.current
        added = []
        for path in paths:
            entry = current.get(path)
            old = self._files.pop(path, None)
            self._bytes += (entry.size if entry else 0) - (old or 0)
            if entry:
                self._files[path] = entry.size
            if entry and old is None:
                added.append(path)
                self._folders.update(parents(path))
            elif not entry and old is not None:
                self._folders.subtract(parents(path))
        for path in added:
            if self._folders[path] or any(parent in current for parent in parents(path)):
                raise Damage(f"{name_list([path])} would make a file and a folder share a name")
        if len(current) > limits.MAX_FILES or self._bytes > limits.MAX_WORKSPACE_BYTES:
            raise Damage("its checkpoint is larger than a workspace may be")
