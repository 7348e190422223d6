"""Finds the files of a working tree that belong in the workspace, without reading them."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace import guidance, limits
from agent_box.runner.workspace.excludes import Excludes, holds_repo
from agent_box.runner.workspace.git import git_text
from agent_box.runner.workspace.paths import fold, folders_of
from agent_box.runner.workspace.secrets import has_secret_name
from agent_box.sandbox.guest.ignore import Rules, is_dependency_folder

# Mode, size, modification time, change time and inode: if none has changed, neither has the content.
Stamp = tuple[int, int, int, int, int]


class Walk:
    """One pass over a working tree, which finds its files and withholds those named like secrets."""

    def __init__(
        self,
        folder: Path,
        git_top: Path | None,
        hidden: Callable[[str], bool] | None,
        include: Sequence[str] = (),
        was_ignored: Callable[[str, bool], bool] | None = None,
    ) -> None:
        """`was_ignored` is asked about each untracked file or repo that git does not ignore now."""
        self.excludes = Excludes(folder, git_top)
        self.files: dict[str, Stamp] = {}
        self.untracked: set[str] = set()
        self.withheld: list[str] = []
        self.once_ignored: list[str] = []
        self.guidance_left_out: list[str] = []
        self._ignored_guidance = 0
        self._was_ignored = was_ignored
        self._root = folder
        self._hidden = hidden
        self._known: set[str] = set()  # Tracked, and so included whatever the rules say
        self._known_folders: set[str] = set()
        self._tracked: list[list[str]] = []  # For each repo
        self._include = self._rules(*include) if include else None
        if git_top:
            self._know_tracked("")

    def run(self, avoid: Path) -> None:
        """Fills `files`, staying out of the folder `avoid`."""
        todo = [("", self.excludes.all_ignored)]
        while todo:
            folder, ignored = todo.pop()
            if (place := self._root / folder) != avoid:
                todo += self._visit(folder, place, ignored)
            if len(self.files) > limits.MAX_FILES:
                counts = Counter(path.partition("/")[0] if "/" in path else "." for path in self.files)
                names = ", ".join(f"{name!r} ({count:,} or more)" for name, count in counts.most_common(5))
                raise _too_large(f"The workspace has over {limits.MAX_FILES:,} files; most are in {names}")
        self._check_sizes()

    def tracked(self) -> list[str]:
        """Lists the paths in the indexes of the repos that were met."""
        return [path for paths in self._tracked for path in paths]

    def unmatched(self, patterns: Sequence[str]) -> list[str]:
        """Lists the patterns that name none of the files found."""
        return [p for p in patterns if not p.startswith("!") and not any(map(self._rules(p).covers, self.files))]

    def _rules(self, *patterns: str) -> Rules:
        return include_rules(patterns, self.excludes.ignore_case)

    def _is_included(self, path: str) -> bool:
        if not (self._include and self._include.covers(path)):
            return False
        return Path(os.path.realpath(self._root / path)).is_relative_to(self._root)

    def _may_hold_included(self, folder: str, *, by_name: bool) -> bool:
        """Says whether an `include` pattern could match in the folder.

        Without `by_name`, a pattern that could match in any folder is no reason to look.
        """
        rules = self._include
        if rules is None:
            return False
        return (by_name and rules.matches_anywhere) or rules.covers(folder, True) or rules.leads_into(folder)

    def _know(self, paths: Collection[str]) -> None:
        if self.excludes.ignore_case:
            paths = [fold(path) for path in paths]
        self._known.update(paths)
        self._known_folders |= folders_of(paths)

    def _know_tracked(self, folder: str) -> None:
        paths = git_text(self._root / folder, "ls-files", "-z").split("\0")[:-1]
        if folder:
            paths = [f"{folder}/{path}" for path in paths]
        self._tracked.append(paths)
        self._know(paths)

    def _is_known_folder(self, folder: str) -> bool:
        key = fold(folder) if self.excludes.ignore_case else folder
        return key in self._known_folders or key in self._known  # A submodule is tracked under its own name.

    def _visit(self, folder: str, place: Path, ignored: bool) -> list[tuple[str, bool]]:
        try:
            handle = os.open(place, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except PermissionError:
            if folder and not self._is_known_folder(folder):
                return []  # As git does
            raise
        try:
            with os.scandir(handle) as listing:
                children = {child.name: child for child in listing}
            if folder and is_dependency_folder(place.name, children):
                if not self._is_known_folder(folder) and not self._may_hold_included(folder, by_name=False):
                    return []
                ignored = True
            elif folder and ".git" in children and self._is_wanted_repo(folder, ignored):
                self._know_tracked(folder)
                if not ignored:
                    self.excludes.enter(folder, is_repo=True)
            elif not folder or (".gitignore" in children and not ignored):
                self.excludes.enter(folder)
            return self._sort(folder + "/" if folder else "", children, ignored)
        finally:
            os.close(handle)

    def _is_wanted_repo(self, folder: str, ignored: bool) -> bool:
        """Says whether the folder is a nested repo whose tracked files count.

        An ignored repo that only holds included files must not bring all that it tracks.
        """
        tracked = (f"{path}/".startswith(f"{folder}/") for paths in self._tracked for path in paths)
        ignored = ignored or bool(self._was_ignored and self._was_ignored(folder, True))
        return (not ignored or any(tracked)) and holds_repo(self._root / folder)

    def _sort(self, prefix: str, children: dict[str, os.DirEntry[str]], ignored: bool) -> list[tuple[str, bool]]:
        """Records a folder's files, and returns the folders to visit."""
        folders = []
        files = self.files
        known = self._known
        hidden = self._hidden
        matches = self.excludes.rules.matches
        ignore_case = self.excludes.ignore_case
        for name, child in children.items():
            if (name[0] == "." or not name.isascii()) and fold(name) == ".git":
                continue
            path = prefix + name
            if not child.is_file(follow_symlinks=False) and not child.is_symlink():
                if child.is_dir(follow_symlinks=False):
                    excluded = ignored or matches(path, True)
                    if not excluded or self._may_hold_wanted(path):
                        folders.append((path, excluded))
                continue
            untracked = (fold(path) if ignore_case else path) not in known and not self._is_included(path)
            excluded = untracked and (ignored or matches(path, False))
            is_guidance = untracked and guidance.is_guidance(path, in_ignored_folder=ignored)
            if (excluded and not is_guidance) or (hidden and hidden(path)):
                continue
            if excluded and not self._admits_guidance(path, child):
                continue
            if untracked:
                if self._was_ignored and not is_guidance and self._was_ignored(path, False):
                    self.once_ignored.append(path)
                    continue
                if has_secret_name(name):
                    self.withheld.append(path)
                    continue
                self.untracked.add(path)
            try:
                info = child.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            files[path] = (info.st_mode, info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino)
        return folders

    def _may_hold_wanted(self, folder: str) -> bool:
        """Says whether an ignored folder may hold files that come in even so."""
        if self._is_known_folder(folder) or guidance.leads_to_guidance(folder):
            return True
        return self._may_hold_included(folder, by_name=True)

    def _admits_guidance(self, path: str, file: os.DirEntry[str]) -> bool:
        """Counts an ignored file of guidance, and says whether it is within the limits."""
        self._ignored_guidance += 1
        with suppress(FileNotFoundError):
            size = file.stat(follow_symlinks=False).st_size
            if size <= guidance.MAX_FILE_BYTES and self._ignored_guidance <= guidance.MAX_FILES:
                return True
            self.guidance_left_out.append(path)
        return False

    def _check_sizes(self) -> None:
        sizes = [stamp[1] for stamp in self.files.values()]
        largest: Counter[str] = Counter()
        if max(sizes, default=0) > limits.MAX_FILE_BYTES:
            largest.update({path: stamp[1] for path, stamp in self.files.items() if stamp[1] > limits.MAX_FILE_BYTES})
            cause = f"A file may hold at most {_mib(limits.MAX_FILE_BYTES)}; past that are"
        elif sum(sizes) > limits.MAX_WORKSPACE_BYTES:
            for path, stamp in self.files.items():
                largest["/".join(path.split("/")[:2])] += stamp[1]
            cause = f"The workspace is {_mib(sum(sizes))}, over the limit of {_mib(limits.MAX_WORKSPACE_BYTES)};"
            cause += " the largest paths are"
        else:
            return
        raise _too_large(f"{cause} " + ", ".join(f"{path!r} ({_mib(size)})" for path, size in largest.most_common(5)))


def include_rules(patterns: Sequence[str], ignore_case: bool) -> Rules:
    """Compiles the patterns of `sandbox.include`."""
    return Rules({"": "\n".join(re.sub(r"^(!?)\./", r"\1/", each) for each in patterns)}, ignore_case)


def _mib(size: int) -> str:
    return f"{size / 1024**2:,.0f} MiB"


def _too_large(cause: str) -> UsageError:
    return UsageError(f"{cause}: list them in .gitignore (and untrack them), or give --repo a smaller folder.")
