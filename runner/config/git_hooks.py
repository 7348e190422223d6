"""Finds the workspace's files that the user's git runs by itself, and makes changes to them ask."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from agent_box.policies.decision import Rule
from agent_box.policies.layers import Layer
from agent_box.policies.policy import LIVE_HOOKS
from agent_box.policies.rules import literal_glob
from agent_box.runner.config.files import HostFiles, Unreadable
from agent_box.runner.config.inputs import Inputs
from agent_box.runner.config.project import inside_workspace
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.excludes import holds_repo
from agent_box.runner.workspace.git import git_text
from agent_box.runner.workspace.paths import is_safe
from agent_box.runner.workspace.source import Source

_LAYER = "your git hooks"
# From githooks(5).
_HOOKS = (
    "applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg",
    "commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "pre-receive", "update",
    "proc-receive", "post-receive", "post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc",
    "post-rewrite", "sendemail-validate", "fsmonitor-watchman", "p4-changelist", "p4-prepare-changelist",
    "p4-post-changelist", "p4-pre-submit", "post-index-change",
)  # fmt: skip


def hooks_layer(source: Source, inputs: Inputs) -> Layer | None:
    """Returns ask rules for the live hooks, or None if the workspace has none."""
    paths = inside_workspace(_live(source.git_top, source.folder, inputs), source)
    patterns = sorted({literal_glob(path) for path in paths if is_safe(path)})
    rules = tuple(Rule("ask", "edit", pattern, LIVE_HOOKS) for pattern in patterns)
    # Like saved approvals, it is read afresh for each run, and only a replay keeps the recorded one.
    return Layer("saved", _LAYER, rules=rules) if rules else None


def hook_news(recorded: Sequence[Layer], layers: list[Layer]) -> list[str]:
    """Says which hooks have come into use since a session's layers were `recorded`."""
    known = {rule for layer in recorded for rule in layer.rules}
    new = [rule.text for each in layers if each.name == _LAYER for rule in each.rules if rule not in known]
    return [f"Your git's hooks come from the working tree, so these now ask: {name_list(new)}."] if new else []


def _live(top: Path | None, workspace: Path, inputs: Inputs) -> Iterator[Path]:
    """Yields a repo's hooks and the config files that could name others, with the links on the way to each.

    Without a repo, the user's own config still counts.
    """
    config_files, named = _read_config(top or workspace)
    folders = [(top or workspace) / each for each in named if top or each.is_absolute()]
    if top:
        own, common = _git_folders(top)
        config_files += [common / "config", own / "config.worktree"]
        inputs.note_file(own / "HEAD")  # an include can depend on the branch
        folders = folders or [common / "hooks"]
    for file in config_files:
        inputs.note_file(file)
        yield from _way_to(file)
    for folder in folders:
        inputs.note(("hooks", folder), partial(_hooks_in, folder, workspace))
        yield from _hooks_in(folder, workspace)
    for submodule in _submodules(top, workspace, inputs) if top else ():
        yield from _live(submodule, workspace, inputs)


def _read_config(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns the files that git's config does or may come from, and each value of `core.hooksPath`.

    A value that this repo overrides counts too, since the user's other repos run it.
    """
    fields = git_text(folder, "config", "--list", "--show-origin", "-z").split("\0")
    personal = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "config")
    usual = (os.environ.get("GIT_CONFIG_GLOBAL") or "~/.gitconfig", personal)
    files = [folder / os.path.expanduser(name) for name in usual]
    values = []
    for origin, entry in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = entry.partition("\n")
        if key == "core.hookspath":
            values.append(value)
        if origin.startswith("file:"):
            file = folder / origin.removeprefix("file:")
            files.append(file)
            if value and key.startswith(("include.", "includeif.")) and key.endswith(".path"):
                files.append(file.parent / os.path.expanduser(value))
    # The last value is the one by which we turn hooks off for our own git.
    return list(dict.fromkeys(files)), [Path(os.path.expanduser(value)) for value in values[:-1] if value]


def _git_folders(top: Path) -> tuple[Path, Path]:
    """Returns a working tree's own git folder, and the one that it shares with linked worktrees."""
    if os.path.isdir(top / ".git"):
        return top / ".git", top / ".git"
    return top / git_text(top, "rev-parse", "--git-dir"), top / git_text(top, "rev-parse", "--git-common-dir")


def _hooks_in(folder: Path, workspace: Path) -> list[Path]:
    """Lists a hooks folder and what its links lead to.

    Where it is the workspace itself, only the hooks' names are listed, or every edit would ask.
    """
    found = _way_to(folder)
    if found[:1] == [workspace]:
        return [*found, *(path for name in _HOOKS for path in _way_to(folder / name))]
    with suppress(OSError), os.scandir(folder) as entries:
        found += sorted(path for entry in entries if entry.is_symlink() for path in _way_to(Path(entry.path)))
    return found


def _way_to(path: Path) -> list[Path]:
    """Returns where a path leads, even if nothing is there yet, and then the links that it leads through."""
    try:
        real, links = HostFiles().resolve(path)
    except Unreadable:  # git can't run a loop of links either
        return []
    return [real, *links]


def _submodules(top: Path, workspace: Path, inputs: Inputs) -> Iterable[Path]:
    """Lists the repo's submodules that are checked out in the workspace."""
    listing = top / ".gitmodules"
    inputs.note_file(listing)
    if not os.path.isfile(listing):
        return []
    arguments = ("config", "--file", str(listing), "-z", "--get-regexp", r"^submodule\..*\.path$")
    paths = {entry.partition("\n")[2] for entry in git_text(top, *arguments, ok=(0, 1, 128)).split("\0")}
    places = [top / path for path in sorted(paths) if is_safe(path)]
    # One that is a link could lead back to the repo itself.
    places = [place for place in places if place.is_relative_to(workspace) and _way_to(place) == [place]]
    for place in places:
        inputs.note(("checked out", place), partial(os.path.lexists, place / ".git"))
    return filter(holds_repo, places)
