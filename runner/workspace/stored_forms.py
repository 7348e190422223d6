"""Recognises content that one of the user's filters has already converted, such as git-crypt's ciphertext.

The sandbox can't convert it back, so that is what a filtered file holds there if it comes from another commit.
"""

import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from agent_box.runner.workspace.disk import Disk
from agent_box.runner.workspace.excludes import holds_repo
from agent_box.runner.workspace.git import GitError, blob_id, existing, git, git_text, index_entries, read_config
from agent_box.runner.workspace.paths import parents
from agent_box.runner.workspace.sandbox_git.filters import configured, filtered_paths
from agent_box.runner.workspace.sandbox_git.history import additions
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Entry


def in_stored_form(source: Source, store: Store, files: Mapping[str, Entry]) -> set[str]:
    """Returns the paths of those `files` that have a filter with a smudge step, and hold one of its stored forms."""
    if not source.git_top:
        return set()
    is_repo = cache(holds_repo)
    by_repo: dict[Path, dict[str, str]] = {}  # The workspace's path, by the path in the repo or submodule
    for path in files:
        repos = [source.folder / folder for folder in parents(path) if is_repo(source.folder / folder)]
        top = max(repos, default=source.git_top)
        by_repo.setdefault(top, {})[(source.folder / path).relative_to(top).as_posix()] = path
    found: set[str] = set()
    for top, paths in by_repo.items():
        inner = {name: files[path] for name, path in paths.items()}
        found.update(paths[name] for name in StoredForms(top, store).among(inner))
    return found


class StoredForms:
    """What one repo has stored through filters with a smudge step. No filter is run."""

    def __init__(self, top: Path, store: Store) -> None:
        self._top = top
        self._store = store
        config = read_config(top)
        self._format = config.get("extensions.objectformat", "sha1")
        self._filters = {name for name, readable in configured(config).items() if not readable}

    def among(self, files: Mapping[str, Entry]) -> set[str]:
        """Returns the paths of those `files` that have such a filter, and hold a stored form."""
        if not self._filters:
            return set()
        # Attributes that come with the files may put any of them under a filter.
        brings_attributes = any(path.rpartition("/")[2] == ".gitattributes" for path in files)
        paths = set(files) if brings_attributes else filtered_paths(self._top, files, self._filters)
        regular = (path for path in paths if files[path].kind != "link" and files[path].size)
        blobs = {path: blob_id(self._store.get(files[path].digest), self._format) for path in regular}
        known = existing(self._top, blobs.values()) if blobs else {}
        places = list(self._filtered_places(known)) if known else []
        # A filter may leave some files as they are. Such content is on the user's disk too.
        disk = Disk(self._top)
        digests = {blob: files[path].digest for path, blob in blobs.items()}
        unconverted = {blob for path, blob in places if (entry := disk.entry(path)) and entry.digest == digests[blob]}
        stored = {blob for _, blob in places} - unconverted
        return {path for path, blob in blobs.items() if blob in stored}

    def _filtered_places(self, blobs: Collection[str]) -> Iterator[tuple[str, str]]:
        """Yields the path and object wherever the index or a commit has one of these objects under such a filter."""
        staged = {path: blob for path, blob in index_entries(self._top) if blob in blobs}
        yield from ((path, staged[path]) for path in filtered_paths(self._top, staged, self._filters))
        # A partial clone may lack the trees, and then the sandbox has no files from them either.
        with suppress(GitError), tempfile.TemporaryDirectory(dir=self._store.folder / "tmp") as scratch:
            index = Path(scratch, "index")
            for commit, added in self._commits_adding(blobs).items():
                # By the commit's own attributes, since a file may have been plain text before it got its filter.
                settings = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
                git(self._top, *settings, "read-tree", commit, env={"GIT_INDEX_FILE": str(index)})
                yield from ((path, added[path]) for path in filtered_paths(self._top, added, self._filters, index))

    def _commits_adding(self, blobs: Collection[str]) -> dict[str, dict[str, str]]:
        """Returns each commit that brings in one of these objects, with the object at each such path."""
        starts = ("--all", "--reflog", "FETCH_HEAD", "MERGE_HEAD")
        commits = git_text(self._top, "rev-list", "--ignore-missing", *starts, "--").split()
        found: dict[str, dict[str, str]] = {}
        for commit, path, blob in additions(self._top, commits):
            if blob in blobs:
                found.setdefault(commit, {})[path] = blob
        return found
