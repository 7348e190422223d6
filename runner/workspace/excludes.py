"""Gathers the user's ignore rules, from every place where git looks, into one text for each folder."""

import os
from pathlib import Path

from agent_box.runner.workspace.git import GitError, git_path, git_text, personal_file, read_config
from agent_box.runner.workspace.paths import parents
from agent_box.sandbox.guest.ignore import Rules, rebase


class Excludes:
    """A workspace's ignore rules.

    Call `enter` for each folder, parents first, before asking `rules` about its files.
    """

    def __init__(self, folder: Path, git_top: Path | None) -> None:
        self._folder = folder
        self.config = read_config(git_top) if git_top else {}
        self.ignore_case = self.config.get("core.ignorecase", "").lower() in ("true", "yes", "on", "1")
        self.inherited = ""  # The rules that come from outside the workspace's own files
        self.all_ignored = False  # The workspace lies in an ignored folder, so only tracked files count
        if git_top:
            self._inherit(git_top)
        self.texts: dict[str, str] = {}
        self.rules = Rules({}, self.ignore_case)

    def enter(self, folder: str, *, is_repo: bool = False) -> None:
        """Adds one folder's rules. `is_repo` says that it is a nested repo."""
        place = self._folder / folder
        if is_repo:
            # The outer repo's rules stop at a nested one.
            text = "!*\n" + _repo_excludes(place, read_config(place)) + _gitignore(place)
        elif folder:
            text = _gitignore(place)
        else:
            text = self.inherited + ("" if self.all_ignored else _gitignore(place))
        if text:
            self.texts[folder] = text
            self.rules.add(folder, text)

    def _inherit(self, top: Path) -> None:
        self.inherited = _repo_excludes(top, self.config)
        if top == self._folder:
            return
        inside = self._folder.relative_to(top).as_posix()
        texts = {name: _gitignore(top / name) for name in ["", *reversed(list(parents(inside)))]}
        texts[""] = self.inherited + texts[""]
        self.all_ignored = Rules(texts, self.ignore_case).covers(inside, is_dir=True)
        moved = (rebase(text, inside[len(name) :].lstrip("/"), self.ignore_case) for name, text in texts.items())
        self.inherited = "*\n" if self.all_ignored else "".join(moved)


def holds_repo(folder: Path) -> bool:
    """Whether the folder has a working `.git` of its own."""
    if not os.path.lexists(folder / ".git"):
        return False
    try:
        return git_text(folder, "rev-parse", "--is-inside-work-tree", "--show-prefix") == "true\n"
    except GitError as error:
        if error.cause.startswith(("not a git repository", "invalid gitfile")):
            return False
        raise


def repo_attributes(top: Path) -> str:
    """Reads the repo's `info/attributes`."""
    return _read(git_path(top, "info/attributes"))


def _repo_excludes(top: Path, config: dict[str, str]) -> str:
    return _read(personal_file(top, config, "core.excludesfile", "ignore")) + _read(git_path(top, "info/exclude"))


def _gitignore(folder: Path) -> str:
    path = folder / ".gitignore"
    return "" if os.path.islink(path) else _read(path)  # Git doesn't follow such a link either.


def _read(path: Path) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    return ignore_text(path.read_bytes())


def ignore_text(content: bytes) -> str:
    """Returns an ignore file's text, such that another's can follow it."""
    text = content.decode("utf-8-sig", "surrogateescape")
    return text + "\n" if text and not text.endswith("\n") else text
