"""Brings the sandbox's `.git` up to date with the user's, and keeps the agent's branches, stashes, tags and worktrees.

The new files lie beside this script, under their paths in the workspace. Its arguments are `follow` or `keep`, for
what to do with HEAD, and then each `.git` folder.

It is copied there as a script, so it needs Python 3.8 and nothing else.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

_NEW = Path(__file__).parent
_GIVEN_REFS = "agent-box-given-refs"
_GIVEN_CONFIG = "agent-box-given-config"
_GIVEN_PACKS = "agent-box-given-packs"
_PROGRESS = "agent-box-progress.sh"
_USER_HEAD = "refs/USER_HEAD"  # There while HEAD does not follow
_BROKEN = "agent-box-broken"
_OPERATION = ("*_HEAD", "MERGE_*", "AUTO_MERGE", "SQUASH_MSG", "rebase-merge", "rebase-apply", "sequencer")
_MERGED = ("HEAD", "config", "packed-refs", "shallow")


class _Update:
    """The update of one `.git`."""

    def __init__(self, folder: Path, *, follow: bool) -> None:
        self._old = folder
        self._new = _NEW / folder
        self._follow = follow

    def run(self) -> None:
        for lock in [*self._old.glob("*.lock"), *self._old.glob("refs/**/*.lock")]:  # Left by a killed command
            lock.unlink()
        self._take_objects()
        self._take_config()
        before = self._head()
        self._take_refs()
        if self._follow and (self._head() != before or _read(self._old / _PROGRESS) != _read(self._new / _PROGRESS)):
            self._drop_index()
        _copy(self._new, self._old, skip=_MERGED)
        if (self._old / "index").exists() and (self._new / _PROGRESS).exists():
            subprocess.run(["bash", "-e", f".git/{_PROGRESS}", "marks"], cwd=self._old.parent, check=True)

    def _take_objects(self) -> None:
        """Adds the new packs. Of those from earlier updates, only what the new ones lack is kept."""
        packs = self._old / "objects/pack"
        new = _read(self._new / _GIVEN_PACKS).decode().split()
        earlier = set(_read(self._old / _GIVEN_PACKS).decode().split()).difference(new)
        _copy(self._new / "objects", self._old / "objects")
        for pack in earlier:
            if new and (packs / f"{pack}.idx").exists():  # Else the agent has repacked it.
                listing = self._git("show-index", stdin=_read(packs / f"{pack}.idx"))
                names = "".join(line.split()[1] + "\n" for line in listing.splitlines())
                options = ("--quiet", "--non-empty", "--window=0", *(f"--keep-pack={name}.pack" for name in new))
                self._git("pack-objects", *options, ".git/objects/pack/rest", stdin=names.encode())
                for file in sorted(packs.glob(f"{pack}.*")):
                    file.unlink()
        cuts = sorted({*_read(self._old / "shallow").split(), *_read(self._new / "shallow").split()})
        _remove(self._old / "shallow")
        if cuts := [cut for cut in cuts if self._lacks_parent(cut.decode())]:
            (self._old / "shallow").write_bytes(b"\n".join(cuts) + b"\n")

    def _lacks_parent(self, commit: str) -> bool:
        headers = self._git("cat-file", "commit", commit, check=False).partition("\n\n")[0].split("\n")
        parents = "".join(line.split()[1] + "\n" for line in headers if line.startswith("parent "))
        return " missing" in self._git("cat-file", "--batch-check", stdin=parents.encode())

    def _take_config(self) -> None:
        """Changes the settings that the user has changed."""
        old = self._settings(self._old / _GIVEN_CONFIG)
        new = self._settings(self._new / _GIVEN_CONFIG)
        for key in old.keys() - new.keys():
            self._git("config", "--unset-all", key, check=False)
        for key, value in new.items():
            if old.get(key) != value:
                self._git("config", "--replace-all", key, value)

    def _take_refs(self) -> None:
        """Moves the refs that the agent has not moved, and HEAD if it is to follow."""
        given = _refs(os.fsdecode(_read(self._old / _GIVEN_REFS)))
        wanted = _refs(os.fsdecode(_read(self._new / _GIVEN_REFS)))
        if not self._follow:
            head = os.fsdecode(_read(self._new / "HEAD")).strip()
            if commit := wanted.get(head[len("ref: ") :]) if head.startswith("ref: ") else head:
                wanted[_USER_HEAD] = commit
        current = _refs(self._git("for-each-ref", "--format=%(objectname) %(refname)"))
        lines = self._git("worktree", "list", "--porcelain").split("\n")
        busy = {line[len("branch ") :] for line in lines if line.startswith("branch ")}
        if self._follow:
            busy.discard(self._head()[0])
        users = {name for name in current if current[name] == given.get(name)} - busy
        self._update_refs([f"delete {name}" for name in users - wanted.keys()])
        moves = {name: target for name, target in wanted.items() if name in users or name not in current}
        self._update_refs([f"update {name} {target}" for name, target in moves.items() if current.get(name) != target])
        if self._follow:
            self._follow_head(wanted, {name: current[name] for name in current.keys() - users})
        # A ref that stays behind is still the user's if it is put back, as by an undo.
        behind = {name: given[name] for name in given.keys() & current.keys() if name not in users}
        now = _refs(self._git("for-each-ref", "--format=%(objectname) %(refname)"))
        taken = {name: target for name, target in wanted.items() if now.get(name) == target}
        listing = "".join(f"{target} {name}\n" for name, target in {**behind, **taken}.items())
        (self._new / _GIVEN_REFS).write_bytes(os.fsencode(listing))

    def _follow_head(self, wanted: dict[str, str], agents: dict[str, str]) -> None:
        head = os.fsdecode(_read(self._new / "HEAD")).strip()
        if not head.startswith("ref: "):
            self._git("update-ref", "--no-deref", "HEAD", head)
            return
        branch = head[len("ref: ") :]
        target = wanted.get(branch)
        if target:  # Else the history is one synthetic commit.
            if branch in agents and self._git("rev-list", "-1", agents[branch], f"^{target}"):
                self._git("update-ref", f"{branch}-agent-{agents[branch][:7]}", agents[branch])
            if not self._succeeds("update-ref", branch, target):  # The agent has `a/b`, say, and the user `a`.
                self._git("update-ref", "--no-deref", "HEAD", target)
                return
        self._git("symbolic-ref", "HEAD", branch)

    def _update_refs(self, commands: list[str]) -> None:
        """Updates refs all at once, or else each one that can be."""
        if commands and not self._succeeds("update-ref", "--stdin", stdin=os.fsencode("\n".join(commands) + "\n")):
            for command in commands:
                self._succeeds("update-ref", "--stdin", stdin=os.fsencode(command + "\n"))

    def _drop_index(self) -> None:
        """Removes the index and any unfinished operation. The seed's script makes the user's."""
        tips = _refs(self._git("for-each-ref", "--format=%(objectname) %(refname)", "refs/agent-box"))
        self._update_refs([f"delete {name}" for name in tips])
        for pattern in ("index", _PROGRESS, *_OPERATION):
            for path in self._old.glob(pattern):
                _remove(path)

    def _head(self) -> tuple[str, str]:
        branch = self._git("symbolic-ref", "--quiet", "HEAD", check=False)
        return branch.strip(), self._git("rev-parse", "--quiet", "--verify", "HEAD", check=False)

    def _settings(self, file: Path) -> dict[str, str]:
        listing = self._git("config", "--file", "-", "--list", "-z", stdin=_read(file))
        return {key: value for key, _, value in (record.partition("\n") for record in listing.split("\0")[:-1])}

    def _succeeds(self, *arguments: str, stdin: bytes = b"") -> bool:
        with contextlib.suppress(subprocess.CalledProcessError):
            self._git(*arguments, stdin=stdin)
            return True
        return False

    def _git(self, *arguments: str, stdin: bytes = b"", check: bool = True) -> str:
        command = ["git", "--git-dir=.git", "-c", f"core.hooksPath={os.devnull}", *arguments]
        done = subprocess.run(command, cwd=self._old.parent, input=stdin, capture_output=True, check=check)
        return os.fsdecode(done.stdout)


def _remove_all() -> None:
    """Removes every `.git` that the runner has made, with those of submodules that it no longer brings."""
    for folder, names, _ in os.walk("."):
        if ".git" in names:
            names.remove(".git")
            if folder == "." or Path(folder, ".git", _PROGRESS).exists():
                for path in _contents(Path(folder, ".git")):
                    _remove(path)
                if folder != ".":
                    _remove(Path(folder, ".git"))


def _set_aside(folder: Path) -> None:
    """Empties a `.git` that git can't work with, and keeps what it held."""
    _remove(folder / _BROKEN)
    paths = _contents(folder)
    (folder / _BROKEN).mkdir()
    for path in paths:
        path.rename(folder / _BROKEN / path.name)


def _contents(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.resolve() != _NEW.resolve()]


def _copy(source: Path, target: Path, skip: tuple[str, ...] = ()) -> None:
    """Copies by hard links, so that packs cost nothing and the source stays whole for a second try."""
    for file in sorted(source.rglob("*"), reverse=True):  # A pack comes before its index.
        name = file.relative_to(source)
        if file.is_file() and str(name) not in skip:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            _remove(target / name)
            os.link(file, target / name)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _refs(listing: str) -> dict[str, str]:
    return {name: target for target, _, name in (line.partition(" ") for line in listing.split("\n") if line)}


def _main(head: str, *folders: str) -> None:
    epoch = ".git/agent-box-epoch"
    if (_read(Path(epoch)) or b"0") != _read(_NEW / epoch):
        _remove_all()
    for folder in map(Path, folders):
        if (folder / "HEAD").is_file():
            with contextlib.suppress(subprocess.CalledProcessError, OSError):
                _Update(folder, follow=head == "follow").run()
                continue
            _set_aside(folder)
        elif not folder.is_dir():
            _remove(folder)
        _copy(_NEW / folder, folder)
    shutil.rmtree(_NEW)


if __name__ == "__main__":
    _main(*sys.argv[1:])
