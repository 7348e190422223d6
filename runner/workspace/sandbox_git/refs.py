"""The refs that come into the sandbox beside HEAD: the upstream, the default branch and those of `--base`."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import shorten
from agent_box.runner.workspace.git import OBJECT_ID, git_text
from agent_box.runner.workspace.source import Source

ORIGIN_HEAD = "refs/remotes/origin/HEAD"

_LOCAL = "refs/heads/"
_ORIGIN = "refs/remotes/origin/"
_SEARCHED = ("", "refs/", "refs/tags/", _LOCAL, "refs/remotes/")  # For a short name, by git
_USUAL = ("main", "master")


@dataclass(frozen=True)
class Refs:
    """Refs to compare HEAD with. All names are full ones."""

    commits: dict[str, str] = field(default_factory=dict)  # By ref
    upstream: str | None = None
    origin_head: str | None = None  # The ref that `origin/HEAD` stands for
    bases: dict[str, str] = field(default_factory=dict)  # The ref for each `--base`, by its spelling there
    too_far: list[str] = field(default_factory=list)  # Left out, since their history is past the size cap

    def within(self, history: Container[str]) -> "Refs":
        """Returns these refs without those whose commit the history lacks."""
        commits = {name: commit for name, commit in self.commits.items() if commit in history}
        return replace(
            self,
            commits=commits,
            upstream=self.upstream if self.upstream in commits else None,
            origin_head=self.origin_head if self.origin_head in commits else None,
            too_far=sorted(self.commits.keys() - commits.keys()),
        )

    def commits_to_spell_out(self) -> dict[str, str]:
        """Returns the commit of each base that the sandbox's git may not find by its spelling, such as `main@{1}`."""
        return {
            base: self.commits[name]
            for base, name in self.bases.items()
            if name in self.commits
            and name not in (place + base for place in _SEARCHED)
            and not self.commits[name].startswith(base)
        }


def read_refs(top: Path, branch: str | None, bases: Sequence[str]) -> Refs:
    """Finds the refs to bring. Raises `UsageError` for a base that names no commit."""
    own = [_LOCAL + branch] if branch else []
    listed = _list(top, [*own, ORIGIN_HEAD, *(place + name for name in _USUAL for place in (_LOCAL, _ORIGIN))])
    upstream = next((listed[name][1] for name in own if name in listed), "")
    origin_head = listed[ORIGIN_HEAD][2] if ORIGIN_HEAD in listed else ""
    usual = (name for name in _USUAL if _LOCAL + name in listed or _ORIGIN + name in listed)
    default = origin_head.removeprefix(_ORIGIN) or next(usual, _USUAL[0])
    wanted = {_LOCAL + default, _ORIGIN + default, upstream} - {""}
    if unlisted := sorted({upstream, _LOCAL + default if origin_head else "", origin_head} - {"", *listed}):
        listed |= _list(top, unlisted)
    commits = {name: listed[name][0] for name in sorted(wanted) if name in listed}
    named = {}
    for base in bases:
        commit = resolve(top, base)
        if not commit:
            raise UsageError(
                f"--base {shorten(base, 100)!r} names no commit in {top}; "
                "give a name that `git branch --all` or `git tag` lists, or fetch it first."
            )
        # `main~2` has no name of its own, and is spelt by way of `main`.
        start = re.split("[~^]", base)[0]
        if name := _full_name(top, start):
            commits[name] = resolve(top, start)
        named[base] = _full_name(top, base) or f"refs/bases/{commit}"
        commits[named[base]] = commit
    return Refs(commits, upstream or None, origin_head or None, named)


def resolve(top: Path, base: str) -> str:
    """Returns the commit that a base names; empty if there is none."""
    if base.startswith(("-", "^")) or not base.isprintable():
        return ""
    commit = git_text(top, "rev-parse", "--quiet", "--verify", f"{base}^{{commit}}", ok=(0, 1, 128))
    return commit if OBJECT_ID.fullmatch(commit) else ""  # A range gives two.


def require_top(source: Source) -> None:
    """Raises `UsageError` unless the source is a repo's top folder, since no other brings a history."""
    if source.git_top is None:
        raise UsageError(f"--base needs a git repo, and {source.folder} is not in one; leave --base out.")
    if source.git_top != source.folder:
        raise UsageError(
            f"--base needs the repo's history, which a folder inside it does not bring; use --repo {source.git_top}."
        )


def _list(top: Path, names: Sequence[str]) -> dict[str, list[str]]:
    """Returns the commit, the upstream and the target of each ref that exists."""
    fields = "--format=%(refname) %(objectname) %(upstream) %(symref)"
    lines = git_text(top, "for-each-ref", fields, *names).split("\n")
    rows = (line.split(" ") for line in lines if line and line.isprintable())  # A log holds only valid text.
    return {name: rest for name, *rest in rows}


def _full_name(top: Path, spelling: str) -> str:
    """Returns the ref under which the sandbox's git finds this spelling; empty if it is no ref's."""
    if re.fullmatch("[A-Z_]+_HEAD", spelling):  # Such as FETCH_HEAD, which git also looks for in `refs/`
        return f"refs/{spelling}"
    options = ("--quiet", "--verify", "--symbolic-full-name")
    name = git_text(top, "-c", "core.warnAmbiguousRefs=false", "rev-parse", *options, spelling, ok=(0, 1, 128))
    return name if name.startswith("refs/") and name.isprintable() else ""
