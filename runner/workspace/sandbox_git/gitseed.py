"""Describes the sandbox's `.git`: the history of the current branch and its bases, and nothing else of the repo."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_box.runner.workspace.excludes import Excludes, holds_repo, repo_attributes
from agent_box.runner.workspace.git import existing, git, git_text
from agent_box.runner.workspace.sandbox_git.filters import Filters, read_filters
from agent_box.runner.workspace.sandbox_git.history import History
from agent_box.runner.workspace.sandbox_git.progress import Progress, encode, read_progress
from agent_box.runner.workspace.sandbox_git.refs import Refs, read_refs, require_top
from agent_box.runner.workspace.source import Source

SAFE_CONFIG = ("core.autocrlf", "core.eol", "core.filemode", "core.symlinks", "core.whitespace")


@dataclass(frozen=True)
class GitSeed:
    """A description of the user's repo, from which the sandbox's `.git` is made.

    Every field survives JSON unchanged.
    """

    head: str | None = None  # None: one synthetic commit of the files
    branch: str | None = "main"  # None: detached
    tags: dict[str, str] = field(default_factory=dict)  # Name to object
    shallow: list[str] = field(default_factory=list)
    config: dict[str, str] = field(default_factory=dict)
    excludes: str = ""
    object_format: str = "sha1"
    user_name: str | None = None
    user_email: str | None = None
    attributes: str = ""  # Those from outside the working tree
    lfs: bool = False
    progress: Progress = field(default_factory=Progress)
    submodules: "dict[str, GitSeed | None]" = field(default_factory=dict)  # By encoded path; None: not checked out
    refs: Refs = field(default_factory=Refs)
    filters: Filters = field(default_factory=Filters)
    original: str | None = None  # The user's HEAD, if the history was rewritten to leave out hidden files
    copies: list[str] = field(default_factory=list)  # Encoded paths with a hidden file's content, which git keeps
    left_out: list[str] = field(default_factory=list)  # Likewise, but git lacks it
    epoch: int = 0  # A `.git` from another epoch is removed; one from the same is updated
    keeps_head: bool = False  # Whether an update leaves HEAD and the index as the agent has them

    def __post_init__(self) -> None:
        """Converts the nested values, which JSON gives back as dicts."""
        fields = vars(self)
        for name, kind in (("progress", Progress), ("refs", Refs), ("filters", Filters)):
            if isinstance(fields[name], dict):
                fields[name] = kind(**fields[name])
        inner = fields["submodules"].items()
        fields["submodules"] = {path: GitSeed(**seed) if isinstance(seed, dict) else seed for path, seed in inner}

    def tips(self) -> list[str]:
        """Lists the commits that the history starts from, HEAD's first."""
        return list(dict.fromkeys([self.head, *self.progress.tips(), *self.refs.commits.values()])) if self.head else []

    def without_history(self) -> "GitSeed":
        """Returns the seed for one synthetic commit of the same files."""
        return replace(
            self,
            head=None,
            tags={},
            shallow=[],
            progress=Progress(),
            submodules={},
            refs=Refs(),
            filters=Filters(),
            original=None,
            copies=[],
            left_out=[],
        )


def describe(source: Source, *, bases: Sequence[str] = ()) -> GitSeed:
    """Describes the source's repo.

    Raises `UsageError` if one of `bases` names no commit, or the source is not a repo's top folder.
    """
    top = source.git_top
    if bases:
        require_top(source)
    if top is None:
        return GitSeed()
    excludes = Excludes(source.folder, top)
    config = {key: _loggable(value) for key, value in excludes.config.items()}
    head = None if top != source.folder else _usable_head(top, config)
    seed = GitSeed(
        branch=source.branch(),
        config={key: config[key] for key in SAFE_CONFIG if key in config},
        excludes=_loggable(excludes.inherited),
        user_name=config.get("user.name"),
        user_email=config.get("user.email"),
        attributes=_loggable(repo_attributes(top)) if top == source.folder else "",
        lfs=bool(config.get("filter.lfs.process") or config.get("filter.lfs.clean")),
    )
    refs = read_refs(top, seed.branch, bases) if head or bases else Refs()
    if not head:  # The bases can't come, but their names stay, so that the user can be told.
        return replace(seed, refs=Refs(bases=refs.bases))
    return _with_history(replace(seed, refs=refs), top, head, config)


def is_submodule(top: Path, path: str) -> bool:
    """Whether it is checked out, and not by way of a link."""
    return Path(os.path.realpath(top / path)) == top / path and holds_repo(top / path)


def _with_history(seed: GitSeed, top: Path, head: str, config: Mapping[str, str]) -> GitSeed:
    progress, submodules = read_progress(top, head)
    filters, deleted = read_filters(top, config)
    tags, tagged = _read_tags(top)
    needed = [tip for tip, kind in existing(top, progress.tips()).items() if kind == "commit"] if progress.files else []
    needed += [seed.refs.commits[name] for name in seed.refs.bases.values()]
    optional = set(seed.refs.commits.values()) - {head, *needed}
    history = History(top, head, (), [*needed, *sorted(optional)])
    history.trim(set(tagged.values()), optional)
    return replace(
        seed,
        head=head,
        tags={name: target for name, target in tags.items() if tagged[name] in history.depths},
        shallow=history.shallow(),
        object_format="sha256" if len(head) == 64 else "sha1",
        # A checkout would bring a deleted file back in its stored form.
        progress=replace(progress, skipped=[*progress.skipped, *deleted]),
        submodules={encode(path): _describe_submodule(top, path) for path in submodules},
        refs=seed.refs.within(history.depths),
        filters=filters,
    )


def _describe_submodule(top: Path, path: str) -> GitSeed | None:
    seed = describe(Source(top / path, top / path)) if is_submodule(top, path) else None
    return seed if seed and seed.head else None


def _usable_head(top: Path, config: Mapping[str, str]) -> str | None:
    head = git_text(top, "rev-parse", "--quiet", "--verify", "HEAD^{commit}", ok=(0, 1))
    if head and any(key.endswith((".promisor", ".partialclone")) for key in config):
        # A partial clone may lack even some of HEAD's files, and then nothing could be committed on top of it.
        listing = git(top, "rev-list", "--objects", "--no-object-names", "--missing=print", "--no-walk", head, "--")
        if b"?" in listing.stdout:
            return None
    return head or None


def _read_tags(top: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Returns each tag's object, and each tag's commit."""
    tags: dict[str, str] = {}
    commits: dict[str, str] = {}
    for line in filter(None, git_text(top, "show-ref", "--tags", "--dereference", ok=(0, 1)).split("\n")):
        target, _, name = _loggable(line).partition(" refs/tags/")
        name = name.removesuffix("^{}")  # An annotated tag's second line gives its commit.
        tags.setdefault(name, target)
        commits[name] = target
    return tags, commits


def _loggable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")
