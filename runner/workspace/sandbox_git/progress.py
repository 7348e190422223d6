"""Work in progress in a repo: what is staged, and a merge, rebase or cherry-pick that has stopped part-way.

Paths and texts are percent-encoded, since a log holds only valid text.
"""

import os
import re
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from agent_box.runner.workspace.git import OBJECT_ID, git_text, shell_word
from agent_box.runner.workspace.paths import folders_of, is_safe, parents

SUBMODULE = "160000"

_TIPS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "rebase-merge/onto", "rebase-merge/orig-head")
_REBASE = ("head-name", "msgnum", "end", "done", "git-rebase-todo", "message", "author-script", "stopped-sha")
_REBASE_FLAGS = ("interactive", "amend", "drop_redundant_commits", "keep_redundant_commits", "current-fixups")
_FILES = (*_TIPS, "MERGE_MSG", "MERGE_MODE", "SQUASH_MSG", *(f"rebase-merge/{n}" for n in _REBASE + _REBASE_FLAGS))
_SKIPPED = "Ssh"  # The tags of `git ls-files -v` for skip-worktree and assume-unchanged
_RECORD = re.compile(rf"([0-7]{{1,6}}) ({OBJECT_ID.pattern}) ([0-3])\t(.+)")
_COMMAND = re.compile(r"^[ \t]*(x|exec)\s.*\n?", re.MULTILINE)


@dataclass(frozen=True)
class Progress:
    """A repo's staged changes and unfinished operation."""

    index: list[str] = field(default_factory=list)  # Where it differs from HEAD, as `git update-index` reads it
    intended: list[str] = field(default_factory=list)  # By `git add -N`
    skipped: list[str] = field(default_factory=list)  # Files and folders that git is told not to look at
    files: dict[str, str] = field(default_factory=dict)  # Those in `.git` that tell of an operation

    def tips(self) -> list[str]:
        """Lists the commits that the operation needs."""
        return sorted({name for file in _TIPS for name in OBJECT_ID.findall(decode(self.files.get(file, "")))})

    def blobs(self) -> list[str]:
        """Lists the objects that the staged changes need."""
        return sorted({name for mode, name, _, _ in self._records() if mode not in ("0", SUBMODULE)})

    def script(self, head: str) -> str:
        """Returns a script that restores this state in a repo whose index is HEAD's.

        It only marks the skipped files if it gets an argument, at another commit, or if objects are lost.
        """
        lines = ["export GIT_LITERAL_PATHSPECS=1"]
        if skipped := _words(self.skipped):
            # Last, since staging a file clears its mark. Assume-unchanged would not stop `git checkout .`.
            mark = f"git ls-files -z -- {skipped} | git update-index -z --skip-worktree --stdin"
            lines += [f"mark() {{ {mark} || true; }}", "trap mark EXIT"]
        lines.append(f'[ $# = 0 ] && [ "$(git rev-parse HEAD)" = {shell_word(head)} ] || exit 0')
        if needed := " ".join([*self.tips(), *self.blobs()]):
            lines.append(f"case $(printf '%s\\n' {needed} | git cat-file --batch-check) in *missing*) exit 0; esac")
        if records := " ".join(shell_word(f"{m} {name} {stage}\t{path}") for m, name, stage, path in self._records()):
            lines.append(f"printf '%s\\0' {records} | git update-index -z --index-info")
        if intended := _words(self.intended):
            lines.append(f"git add --force --intent-to-add -- {intended} || true")
        return "\n".join([*lines, *self._operation(), ""])

    def without(self, hides: Callable[[str], bool], blobs: Container[str]) -> "Progress":
        """Returns this state without the hidden paths, and without these contents at any path."""
        records = (record for record in self._records() if not hides(record[3]) and record[1] not in blobs)
        return replace(
            self,
            index=[_record(f"{mode} {name} {stage}", path) for mode, name, stage, path in records],
            intended=[path for path in self.intended if not hides(decode(path))],
            skipped=[path for path in self.skipped if not hides(decode(path))],
        )

    def with_commits(self, renamed: Mapping[str, str]) -> "Progress":
        """Returns this state for a history whose commits have new ids."""

        def rename(text: str) -> str:
            return encode(OBJECT_ID.sub(lambda found: renamed.get(found[0], found[0]), decode(text)))

        return replace(self, files={name: rename(text) for name, text in self.files.items()})

    def paths(self) -> list[str]:
        """Lists the paths that have staged content."""
        return [path for mode, _, _, path in self._records() if mode != "0"]

    def _operation(self) -> Iterator[str]:
        files = {name: decode(self.files[name]) for name in _FILES if name in self.files}
        for name, text in files.items():
            if name.endswith("todo"):
                text = _COMMAND.sub("", text)  # `git rebase --continue` must not run what no policy has seen.
            yield f"mkdir -p .git/{os.path.dirname(name)}; printf %s {shell_word(text)} > .git/{name}"
        yield from (f"git update-ref refs/agent-box/{tip} {tip}" for tip in self.tips())
        branch, tip = (files.get(f"rebase-merge/{name}", "").strip() for name in ("head-name", "orig-head"))
        if branch.startswith("refs/heads/") and OBJECT_ID.fullmatch(tip):
            yield f"git update-ref {shell_word(branch)} {tip}"

    def _records(self) -> list[tuple[str, ...]]:
        found = filter(None, map(_RECORD.fullmatch, self.index))
        return [(*record.groups()[:3], path) for record in found if is_safe(path := decode(record[4]))]


def read_progress(top: Path, head: str) -> tuple[Progress, list[str]]:
    """Reads a repo's work in progress, and the paths of its submodules."""
    listing = git_text(top, "ls-files", "-z", "-v", "--stage").split("\0")[:-1]
    staged, intended = _staged(top, head)
    staged += (_record(*line[2:].split("\t", 1)) for line in listing if line[0] in "Mm")
    skipped = {line.partition("\t")[2] for line in listing if line[0] in _SKIPPED}
    if skipped:
        skipped = _collapsed(skipped, [line.partition("\t")[2] for line in listing if line[0] not in _SKIPPED])
    folder = Path(git_text(top, "rev-parse", "--absolute-git-dir"))
    files = {name: quote((folder / name).read_bytes()) for name in _FILES if (folder / name).is_file()}
    if not os.path.isdir(folder / "rebase-merge"):
        files.pop("REBASE_HEAD", None)  # Git leaves it behind.
    submodules = sorted({line.partition("\t")[2] for line in listing if line.startswith(SUBMODULE, 2)})
    return Progress(staged, intended, sorted(map(encode, skipped)), files), submodules


def encode(text: str) -> str:
    """Percent-encodes a path or text, which need not be valid UTF-8."""
    return quote(os.fsencode(text))


def decode(text: str) -> str:
    """Reverses `encode`."""
    return os.fsdecode(unquote_to_bytes(text))


def _staged(top: Path, head: str) -> tuple[list[str], list[str]]:
    def changes(option: str) -> dict[str, list[str]]:
        options = ("--cached", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=none", option)
        words = git_text(top, "diff-index", *options, head, "--").split("\0")[:-1]
        return dict(zip(words[1::2], map(str.split, words[::2]), strict=True))

    seen = changes("--ita-visible-in-index")
    real = changes("--ita-invisible-in-index") if seen else {}
    # A deletion or a conflict has the mode 0, which clears the path.
    records = [_record(f"{int(mode)} {name} 0", path) for path, (_, mode, _, name, _) in real.items()]
    return records, sorted(map(encode, seen.keys() - real.keys()))


def _record(details: str, path: str) -> str:
    return f"{details}\t{encode(path)}"


def _collapsed(paths: Collection[str], others: Collection[str]) -> set[str]:
    """Names a folder in place of its files, if it holds none of `others`."""
    mixed = folders_of(others)
    return {
        min((name for name in (path, *parents(path)) if name not in mixed), key=len, default=path) for path in paths
    }


def _words(paths: Collection[str]) -> str:
    return " ".join(shell_word(path) for path in map(decode, paths) if is_safe(path))
