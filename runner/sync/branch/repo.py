"""Reads the user's HEAD and writes commits on top of it, with an index of its own. Paths are the workspace's."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from agent_box.runner.sync.branch.guest_commits import Label
from agent_box.runner.workspace.git import borrowing, git, git_text, read_config
from agent_box.runner.workspace.sandbox_git.progress import SUBMODULE
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.stored_forms import StoredForms
from agent_box.runner.workspace.tree import GIT_MODES, KINDS, Entry

_CONVERTING = ("text", "eol", "crlf", "filter", "ident", "working-tree-encoding")
_OFF = ("false", "no", "off", "0", "")
_PLAIN = ("core.splitIndex", "core.sparseCheckout", "index.sparse", "core.ignoreCase", "core.safecrlf")
_SETTINGS = tuple(word for key in _PLAIN for word in ("-c", f"{key}=false"))


class Repo:
    """The user's git repo, in which a branch's commits are built without touching its index or working tree."""

    def __init__(self, source: Source, store: Store, scratch: Path) -> None:
        assert source.git_top, "the branch is checked first"
        self._top = source.git_top
        self._store = store
        self._scratch = scratch
        self._prefix = "".join(f"{name}/" for name in source.folder.relative_to(self._top).parts)
        self._config = read_config(self._top)
        # Content is converted before it is judged, so that must leave nothing among the user's objects.
        self._aside = borrowing(self._top, scratch / "objects")
        self._stored_forms = StoredForms(self._top, store)
        self._attributes: dict[str, dict[str, str]] = {}
        self._read: dict[str, Entry] = {}
        self._converted: dict[tuple[str, Entry], Entry] = {}
        self.head = source.head()
        self.files: dict[str, tuple[str, str]] = {}  # HEAD's, with mode and object
        self.refused: set[str] = set()  # Paths that git would not take
        listing = git_text(self._top, "ls-tree", "-rz", self.head) if self.head else ""
        for line in listing.split("\0")[:-1]:
            details, _, path = line.partition("\t")
            if path.startswith(self._prefix):
                mode, _, name = details.split()
                self.files[path.removeprefix(self._prefix)] = mode, name
        self._git("read-tree", self.head or "--empty")

    def committed(self, path: str) -> Entry | None:
        """Returns HEAD's file at a path; None if it has none, or a submodule there."""
        mode, name = self.files.get(path, (SUBMODULE, ""))
        if mode == SUBMODULE:
            return None
        if path not in self._read:
            data = git(self._top, "cat-file", "blob", name).stdout
            self._read[path] = Entry(KINDS.get(mode, "file"), self._store.put(data), len(data))
        return self._read[path]

    def learn_attributes(self, paths: Collection[str]) -> None:
        """Reads the paths' git attributes. Call it before `added` is asked about any of them."""
        asked = b"".join(os.fsencode(self._prefix + path) + b"\0" for path in paths)
        words = git_text(self._top, "check-attr", "-z", "--stdin", *_CONVERTING, stdin=asked).split("\0")[:-1]
        for path, name, value in zip(words[::3], words[1::3], words[2::3], strict=True):
            if value != "unspecified":
                self._attributes.setdefault(path.removeprefix(self._prefix), {})[name] = value

    def added(self, path: str, entry: Entry | None) -> Entry | None:
        """Returns what the user's `git add` would make of a file."""
        if entry is None or entry.kind == "link":
            return entry
        if (path, entry) not in self._converted:
            self._converted[path, entry] = self._convert(path, entry) if self._converts(path) else entry
        return self._converted[path, entry]

    def tree(self, changes: Mapping[str, Entry | None]) -> str:
        """Writes a tree and returns its id. The changes are made to the tree of the last call, or to HEAD's."""
        files = {path: entry for path, entry in changes.items() if entry}
        for number, (_, _, chunks) in enumerate(self._store.contents(files)):
            with (self._scratch / str(number)).open("wb") as file:
                file.writelines(chunks)
        drafts = "".join(f"{self._scratch / str(number)}\n" for number in range(len(files)))
        names = self._git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=drafts).split()
        null = "0" * (64 if self._config.get("extensions.objectformat") == "sha256" else 40)
        lines = [f"0 {null}\t{self._prefix}{path}\0" for path in changes if path not in files]
        for (path, entry), name in zip(files.items(), names, strict=True):
            lines.append(f"{GIT_MODES[entry.kind]} {name}\t{self._prefix}{path}\0")
        self._git("update-index", "-z", "--index-info", stdin="".join(lines))
        listed = set(self._git("ls-files", "-z").split("\0")) if files else set()
        self.refused.update(path for path in files if self._prefix + path not in listed)
        return self._git("write-tree", "--missing-ok")

    def commit(self, tree: str, parent: str | None, label: Label) -> str:
        """Writes a commit and returns its id.

        Both dates are the label's, so that a later turn rebuilds the same commit.
        """
        own = self.label("")
        author = label if re.search(r"[^\s.,:;<>\"\\']", label.name) else own
        env = {"GIT_AUTHOR_NAME": author.name, "GIT_AUTHOR_EMAIL": author.email}
        env |= {"GIT_COMMITTER_NAME": own.name, "GIT_COMMITTER_EMAIL": own.email}
        if label.date:
            env |= {"GIT_AUTHOR_DATE": f"@{label.date}", "GIT_COMMITTER_DATE": f"@{label.date}"}
        arguments = ["-c", "i18n.commitEncoding=UTF-8", "commit-tree", "--no-gpg-sign", tree]
        if parent:
            arguments += ["-p", parent]
        done = git(self._top, *arguments, stdin=label.message.encode(), env=env)
        return done.stdout.decode().strip()

    def label(self, message: str) -> Label:
        """Returns a label with the user's name and address, and no date."""
        name = self._config.get("user.name")
        email = self._config.get("user.email")
        return Label(name or "agent-box", email or "agent-box@example.com", "", message)

    def holds(self, commit: str, tree: str, parent: str | None, message: str | None) -> bool:
        """Whether the commit is this tree on this parent, with this message if one is given."""
        header, _, written = git(self._top, "cat-file", "commit", commit, ok=(0, 128)).stdout.partition(b"\n\n")
        lines = os.fsdecode(header).partition("\nauthor ")[0].split("\n")
        expected = [f"tree {tree}"]
        if parent:
            expected.append(f"parent {parent}")
        return lines == expected and (message is None or written == message.encode())

    def statuses(self, old: str, new: str) -> dict[str, str]:
        """Returns git's status letter for each path that differs between two trees. A moved file has its new path."""
        # Only exact moves, for which git reads no content: a partial clone would have to fetch it.
        words = iter(self._git("diff-tree", "-r", "-z", "--name-status", "-M100%", old, new).split("\0")[:-1])
        statuses = {}
        for status in words:
            if status.startswith("R"):
                next(words)
            statuses[next(words)] = status[0]
        return statuses

    def labels(self, tip: str | None, start: str | None, most: int) -> set[Label]:
        """Returns the labels of the last `most` commits that `tip` has gained since `start`."""
        if not tip or tip == start:
            return set()
        options = ("-z", f"-{most}", "--no-show-signature", "--date=raw", "--format=%an%x00%ae%x00%ad%x00%B")
        revisions = [tip, f"^{start}"] if start else [tip]
        fields = git_text(self._top, "log", *options, "--ignore-missing", *revisions, "--").split("\0")[:-1]
        return set(map(Label, fields[::4], fields[1::4], fields[2::4], fields[3::4]))

    def _converts(self, path: str) -> bool:
        attributes = self._attributes.get(path, {})
        if attributes.get("text", "auto") == "auto" and attributes.keys() <= {"text", "eol"}:
            if not attributes and self._config.get("core.autocrlf", "").lower() in _OFF:
                return False
            # Where git only guesses that a file is text, it spares one that was committed with CRLF.
            guesses = "text" in attributes or not attributes
            old = self.committed(path)
            return not (guesses and old and b"\r\n" in self._store.get(old.digest))
        return True

    def _convert(self, path: str, entry: Entry) -> Entry:
        """Converts a file as `git add` would.

        Filters run in the user's checkout, where no file of the agent's can stand in for their programs.
        """
        if "filter" in self._attributes.get(path, {}) and self._stored_forms.among({self._prefix + path: entry}):
            return entry  # It came from another commit, and a second pass would encrypt it twice.
        arguments = (*_SETTINGS, "hash-object", "-w", "--stdin", f"--path={self._prefix}{path}")
        name = git(self._top, *arguments, stdin=self._store.get(entry.digest), env=self._aside).stdout.decode().strip()
        data = git(self._top, "cat-file", "blob", name, env=self._aside).stdout
        return Entry(entry.kind, self._store.put(data), len(data))

    def _git(self, *arguments: str, stdin: str = "") -> str:
        env = {"GIT_INDEX_FILE": str(self._scratch / "index")}
        done = git(self._top, *_SETTINGS, *arguments, stdin=os.fsencode(stdin), env=env)
        return os.fsdecode(done.stdout).rstrip("\n")
