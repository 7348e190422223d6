"""Takes hidden files out of a git seed. A history that never held one stays as it is."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from agent_box.runner.workspace.git import GitError, as_lines, existing
from agent_box.runner.workspace.paths import is_safe
from agent_box.runner.workspace.sandbox_git.gitseed import GitSeed, is_submodule
from agent_box.runner.workspace.sandbox_git.hidden_content import Cache, Hiding, readable_copies, search
from agent_box.runner.workspace.sandbox_git.history import History
from agent_box.runner.workspace.sandbox_git.progress import decode, encode
from agent_box.runner.workspace.sandbox_git.rewrite import Rewriter, with_rewritten

MAX_REWRITTEN_COMMITS = 500


def redact(seed: GitSeed, top: Path, hiding: Hiding) -> GitSeed:
    """Returns the seed without hidden paths, and without their content under any name, in submodules too.

    Content that a visible file has in HEAD and on disk stays. It can be read in the sandbox anyway, and without it git
    would not show the changes to that file.

    A history that can't be searched, such as that of a clone without trees, gives way to one synthetic commit.
    """
    if not seed.head:
        return seed
    try:
        repo = _Repo(seed, top, hiding)
        hidden = {blob for each in repo.with_submodules() for blob in each.found.blobs}
        readable = {blob for each in repo.with_submodules() for blob in each.readable(hidden).values()}
        return repo.redacted(hidden - readable, readable)
    except (GitError, ValueError):  # The second is for a missing or malformed object.
        return replace(seed.without_history(), original=seed.original or seed.head)


@dataclass(frozen=True)
class _Verdict:
    """Whether a history holds anything hidden."""

    inputs: str = ""  # A digest of its tips and cuts, and of the hidden contents
    holds: bool = False


@dataclass(frozen=True)
class _Rewrite:
    """How a history was last rewritten."""

    inputs: str = ""  # A digest of the cuts and the hidden contents
    cuts: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)  # Each commit's new id


class _Repo:
    """A repo that has been searched, with its submodules."""

    def __init__(self, seed: GitSeed, top: Path, hiding: Hiding) -> None:
        self._seed = seed
        self._top = top
        self._hiding = replace(hiding, hides=cache(hiding.hides))
        self._env = with_rewritten(top, hiding.store, seed.object_format)
        present = existing(top, seed.tips(), self._env)
        self._tips = [tip for tip in seed.tips() if present.get(tip) == "commit"]
        if seed.head not in self._tips:
            raise ValueError("the repo has lost the commit")
        self.found = search(top, self._tips, self._hiding, self._env, seed.object_format)
        self._submodules = {
            name: _Repo(inner, top / path, _inside(hiding, path))
            for name, inner in seed.submodules.items()
            if inner and inner.head and is_safe(path := decode(name)) and is_submodule(top, path)
        }

    def with_submodules(self) -> Iterator["_Repo"]:
        yield self
        for inner in self._submodules.values():
            yield from inner.with_submodules()

    def readable(self, blobs: set[str]) -> dict[str, str]:
        """Returns the object of each visible, tracked file that has one of these contents in HEAD and on disk."""
        return readable_copies(self._top, self._tips[0], self.found.index, blobs, self._env, self._seed.object_format)

    def redacted(self, blobs: set[str], kept: set[str]) -> GitSeed:
        """Returns the seed without hidden paths and `blobs`. It names the files with one of those, or of `kept`."""
        seed = self._seed
        hides = self._hiding.hides
        submodules = {
            name: self._submodules[name].redacted(blobs, kept) if name in self._submodules else None
            for name in seed.submodules
            if not hides(decode(name))
        }
        progress = seed.progress.without(hides, blobs)
        # A rewritten submodule is no longer at the commit that this repo names, and would look changed.
        skipped = {*progress.skipped, *(name for name, inner in submodules.items() if inner and inner.original)}
        index = self.found.index
        copies = {*seed.copies, *map(encode, self.readable(kept))}
        copies |= {encode(path) for path, blob in index.items() if blob in kept}
        left_out = {*seed.left_out, *(encode(path) for path, blob in index.items() if blob in blobs)}
        seed = replace(
            seed,
            progress=replace(progress, skipped=sorted(skipped)),
            submodules=submodules,
            filters=seed.filters.without(hides),
            copies=sorted(path for path in copies if not hides(decode(path))),
            left_out=sorted(path for path in left_out if not hides(decode(path))),
        )
        return self._rewritten(seed, blobs) if self._holds_any(blobs) else seed

    def _holds_any(self, blobs: set[str]) -> bool:
        """Whether the seed's history has a hidden path, or one of these contents."""
        if not blobs and not self.found.commits:
            return False
        inputs = _digest([*self._tips, *self._seed.shallow, *sorted(blobs)])
        verdicts = Cache(_Verdict, self._hiding, self._top)
        known = verdicts.load()
        if known.inputs != inputs:
            # Uncut, since a file that was added before the cut may still be there after it.
            holds = not self.found.commits.isdisjoint(self._history([]).depths)
            if not holds:
                listing = self._history(self._seed.shallow).objects().decode("latin-1")
                holds = not blobs.isdisjoint(line.partition(" ")[0] for line in listing.split("\n"))
            known = _Verdict(inputs, holds)
            verdicts.save(known)
        return known.holds

    def _rewritten(self, seed: GitSeed, blobs: set[str]) -> GitSeed:
        rewrites = Cache(_Rewrite, self._hiding, self._top)
        known = rewrites.load()
        history = self._history(seed.shallow)
        # The same cuts give the same ids, so that the agent's branches still meet the user's after a commit.
        history.shorten(MAX_REWRITTEN_COMMITS, known.cuts)
        cuts = history.shallow()
        inputs = _digest([*cuts, *sorted(blobs)])
        rewriter = Rewriter(self._top, self._env, seed.object_format, self._hiding.hides, blobs)
        renamed = rewriter.commits(history, known.renamed if known.inputs == inputs else {})
        if (learned := _Rewrite(inputs, cuts, renamed)) != known:
            rewrites.save(learned)
        commits = {name: renamed[commit] for name, commit in seed.refs.commits.items() if commit in renamed}
        return replace(
            seed,
            head=renamed[self._tips[0]],
            original=seed.original or seed.head,
            tags=rewriter.tags(seed.tags, renamed),
            shallow=[commit for commit in cuts if renamed[commit] == commit],  # A copy there has no parents.
            progress=seed.progress.with_commits(renamed),
            refs=replace(seed.refs, commits=commits),
        )

    def _history(self, shallow: list[str]) -> History:
        return History(self._top, self._tips[0], shallow, self._tips[1:], self._env)


def _inside(hiding: Hiding, folder: str) -> Hiding:
    return replace(hiding, hides=lambda path: hiding.hides(f"{folder}/{path}"))


def _digest(names: list[str]) -> str:
    return hashlib.sha256(as_lines(names)).hexdigest()
