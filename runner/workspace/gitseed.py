"""The sandbox's `.git`: the current branch's history, and nothing else of the user's repo."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent_box.runner.workspace.excludes import Excludes
from agent_box.runner.workspace.git import git, git_text
from agent_box.runner.workspace.history import History, cached_pack
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store

_SAFE_CONFIG = ("core.autocrlf", "core.eol", "core.filemode", "core.symlinks", "core.whitespace")
_OBJECT_ID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
_NAME, _EMAIL = "agent-box", "agent-box@example.com"

# The index comes last and in one rename, so its presence says that the work is done and is not to be redone.
_SCRIPT = """\
set -eu
[ ! -e .git/index ] || exit 0
mkdir -p .git/objects .git/refs/heads .git/refs/tags
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_INDEX_FILE="$PWD/.git/index.new"
rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.lock"
{build}
mv "$GIT_INDEX_FILE" .git/index
"""
_FROM_HEAD = """\
git read-tree HEAD
git update-index -q --refresh || true"""
_FROM_FILES = f"""\
export GIT_AUTHOR_NAME={_NAME} GIT_AUTHOR_EMAIL={_EMAIL} GIT_AUTHOR_DATE='946684800 +0000'
export GIT_COMMITTER_NAME={_NAME} GIT_COMMITTER_EMAIL={_EMAIL} GIT_COMMITTER_DATE='946684800 +0000'
git read-tree --empty
git -c core.safecrlf=false -c core.compression=1 add --all --force
tree=$(git write-tree)
commit=$(git commit-tree --no-gpg-sign -m 'Start of the session' "$tree")
git update-ref HEAD "$commit\""""


@dataclass(frozen=True)
class GitSeed:
    """Every field survives JSON unchanged."""

    head: str | None = None  # None: one synthetic commit of the files
    branch: str | None = "main"  # None: detached
    tags: dict[str, str] = field(default_factory=dict)  # Name to object
    shallow: list[str] = field(default_factory=list)
    config: dict[str, str] = field(default_factory=dict)
    excludes: str = ""
    object_format: str = "sha1"
    user_name: str | None = None
    user_email: str | None = None


@dataclass(frozen=True)
class GitFiles:
    files: list[tuple[str, bytes | Path]]
    script: str


def describe(source: Source, *, synthetic: bool = False) -> GitSeed:
    top = source.git_top
    if top is None:
        return GitSeed()
    excludes = Excludes(source.folder, top)
    config = {key: _loggable(value) for key, value in excludes.config.items()}
    branch = git_text(top, "symbolic-ref", "--quiet", "HEAD", ok=(0, 1)).removeprefix("refs/heads/")
    head = None if synthetic or top != source.folder else _usable_head(top, config)
    tags, shallow = _choose_history(top, head) if head else ({}, [])
    return GitSeed(
        head=head,
        branch=_loggable(branch) or None,
        tags=tags,
        shallow=shallow,
        config={key: config[key] for key in _SAFE_CONFIG if key in config},
        excludes=_loggable(excludes.inherited),
        object_format="sha256" if head and len(head) == 64 else "sha1",
        user_name=config.get("user.name"),
        user_email=config.get("user.email"),
    )


def materialise(seed: GitSeed, source: Source | None, store: Store, saved: Mapping[str, str] | None = None) -> GitFiles:
    """The seed may come from a bundle, so only well-formed object ids reach the host's git.

    `saved` holds the digests of the files of an earlier call, to use in place of the repo.
    """
    if saved:
        return GitFiles(
            [(path, store.content(digest)) for path, digest in saved.items()], _SCRIPT.format(build=_FROM_HEAD)
        )
    files: list[tuple[str, bytes | Path]] = [
        (".git/config", _config(seed)),
        (".git/info/exclude", seed.excludes.encode()),
    ]
    top = source.git_top if source and source.git_top == source.folder else None
    present = _existing(top, [seed.head, *seed.tags.values()]) if top and seed.head else {}
    if not top or not seed.head or present.get(seed.head) != "commit":
        files.append((".git/HEAD", f"ref: refs/heads/{seed.branch or 'main'}\n".encode()))
        return GitFiles(files, _SCRIPT.format(build=_FROM_FILES))
    tags = {name: target for name, target in seed.tags.items() if target in present}
    targets = sorted(set(tags.values()))
    key = hashlib.sha256(json.dumps([seed.head, seed.shallow, targets]).encode()).hexdigest()[:24]
    folder = cached_pack(store.folder / "packs", key, top, seed.head, seed.shallow, targets)
    files += [(f".git/{path.relative_to(folder)}", path) for path in sorted(folder.rglob("*")) if path.is_file()]
    refs = {f"refs/heads/{seed.branch}": seed.head} if seed.branch else {}
    refs |= {f"refs/tags/{name}": target for name, target in tags.items()}
    files.append((".git/packed-refs", "".join(f"{refs[name]} {name}\n" for name in sorted(refs)).encode()))
    files.append((".git/HEAD", (f"ref: refs/heads/{seed.branch}\n" if seed.branch else f"{seed.head}\n").encode()))
    return GitFiles(files, _SCRIPT.format(build=_FROM_HEAD))


def _usable_head(top: Path, config: dict[str, str]) -> str | None:
    head = git_text(top, "rev-parse", "--quiet", "--verify", "HEAD^{commit}", ok=(0, 1))
    if head and any(key.endswith((".promisor", ".partialclone")) for key in config):
        # A partial clone may lack even some of HEAD's files, and then nothing could be committed on top of it.
        listing = git(top, "rev-list", "--objects", "--no-object-names", "--missing=print", "--no-walk", head, "--")
        if b"?" in listing.stdout:
            return None
    return head or None


def _choose_history(top: Path, head: str) -> tuple[dict[str, str], list[str]]:
    tags: dict[str, str] = {}
    commits: dict[str, str] = {}
    for line in filter(None, git_text(top, "show-ref", "--tags", "--dereference", ok=(0, 1)).split("\n")):
        target, _, name = _loggable(line).partition(" refs/tags/")
        name = name.removesuffix("^{}")  # An annotated tag's second line gives its commit.
        tags.setdefault(name, target)
        commits[name] = target
    history = History(top, head)
    history.trim(set(commits.values()))
    return {name: target for name, target in tags.items() if commits[name] in history.depths}, history.shallow()


def _existing(top: Path, names: list[str]) -> dict[str, str]:
    """The type of each object that the repo still has."""
    asked = "".join(f"{name}\n" for name in names if _OBJECT_ID.fullmatch(name)).encode()
    # In a partial clone, git may give up at a missing object, since it isn't allowed to fetch it.
    lines = git_text(top, "cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=asked, ok=(0, 128))
    return {name: kind for name, kind in map(str.split, lines.splitlines()) if kind in ("commit", "tag")}


def _config(seed: GitSeed) -> bytes:
    values = {"core.repositoryformatversion": "0", "core.bare": "false", "core.filemode": "true", "gc.auto": "0"}
    if seed.object_format == "sha256":
        values |= {"core.repositoryformatversion": "1", "extensions.objectformat": "sha256"}
    values |= {key: value for key, value in seed.config.items() if key in _SAFE_CONFIG}
    values |= {"user.name": seed.user_name or _NAME, "user.email": seed.user_email or _EMAIL}
    lines = []
    for key, value in values.items():
        section, name = key.split(".")
        quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines.append(f'[{section}]\n\t{name} = "{quoted}"\n')
    return "".join(lines).encode()


def _loggable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")
