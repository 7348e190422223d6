"""The sandbox's `.git`: the current branch's history, and nothing else of the user's repo."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent_box.runner.workspace.excludes import Excludes, holds_repo, repo_attributes
from agent_box.runner.workspace.git import OBJECT_ID, git, git_text, shell_word
from agent_box.runner.workspace.history import History, cached_pack, write_pack
from agent_box.runner.workspace.paths import is_safe
from agent_box.runner.workspace.progress import Progress, decode, encode, read_progress
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store

PROGRESS = ".git/agent-box-progress.sh"  # Brings back the user's staged changes and unfinished merge

_Files = list[tuple[str, bytes | Path]]
_SUBMODULES = ".git/agent-box-submodules.sh"
_LFS_FILTER = "agent-box-lfs.py"
_SAFE_CONFIG = ("core.autocrlf", "core.eol", "core.filemode", "core.symlinks", "core.whitespace")
_NAME = "agent-box"
_EMAIL = "agent-box@example.com"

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
_FROM_HEAD = f"""\
git read-tree HEAD
bash -e {PROGRESS}
git update-index -q --unmerged --refresh || true"""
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

    def __post_init__(self) -> None:
        """Converts the nested values, which JSON gives back as dicts."""
        fields = vars(self)
        if isinstance(fields["progress"], dict):
            fields["progress"] = Progress(**fields["progress"])
        inner = fields["submodules"].items()
        fields["submodules"] = {path: GitSeed(**seed) if isinstance(seed, dict) else seed for path, seed in inner}


@dataclass(frozen=True)
class GitFiles:
    """The files to put in the sandbox, and the script that makes a working `.git` of them."""

    files: _Files
    script: str
    extras: _Files  # Needed too, but made afresh each time and never saved
    folders: tuple[str, ...] = (".git",)  # To be removed first


def describe(source: Source, *, synthetic: bool = False) -> GitSeed:
    """Describes the source's repo. With `synthetic`, the seed has no history, only one commit of the files."""
    top = source.git_top
    if top is None:
        return GitSeed()
    excludes = Excludes(source.folder, top)
    config = {key: _loggable(value) for key, value in excludes.config.items()}
    branch = source.branch()
    head = None if synthetic or top != source.folder else _usable_head(top, config)
    progress, submodules = read_progress(top, head) if head else (Progress(), [])
    tags, shallow = _choose_history(top, head, progress.tips()) if head else ({}, [])
    return GitSeed(
        head=head,
        branch=branch,
        tags=tags,
        shallow=shallow,
        config={key: config[key] for key in _SAFE_CONFIG if key in config},
        excludes=_loggable(excludes.inherited),
        object_format="sha256" if head and len(head) == 64 else "sha1",
        user_name=config.get("user.name"),
        user_email=config.get("user.email"),
        attributes=_loggable(repo_attributes(top)) if top == source.folder else "",
        lfs=bool(config.get("filter.lfs.process") or config.get("filter.lfs.clean")),
        progress=progress,
        submodules={encode(path): _describe_submodule(top, path) for path in submodules},
    )


def materialise(
    seed: GitSeed, source: Source | None, store: Store, saved: Mapping[str, str] | None = None, shelf: str = "packs"
) -> GitFiles:
    """Makes the files of the sandbox's `.git` from a seed.

    The seed may come from a bundle, so only well-formed object ids reach the host's git. `saved` holds the digests of
    the files of an earlier call, to use in place of the repo.
    """
    files: _Files = [(".git/config", _config(seed)), (".git/info/exclude", seed.excludes.encode())]
    extras: _Files = [(".git/info/attributes", seed.attributes.encode())]
    if seed.lfs:
        extras.append((f".git/{_LFS_FILTER}", Path(__file__).with_name("lfs_filter.py")))
    top = source.git_top if source and source.git_top == source.folder else None
    if saved:
        files = [(path, store.content(digest)) for path, digest in saved.items()]
    elif top and (history := _history(seed, top, store, shelf)):
        files += history
    else:
        files.append((".git/HEAD", f"ref: refs/heads/{seed.branch or 'main'}\n".encode()))
        return GitFiles(files, _SCRIPT.format(build=_FROM_FILES), extras)
    extras.append((PROGRESS, seed.progress.script(str(seed.head)).encode()))
    scripts = ["set -eu"]
    nested = []
    for name, inner in seed.submodules.items():
        if not is_safe(path := decode(name)):
            continue
        scripts.append(f"mkdir -p -- {shell_word(path)} || true")
        if inner and top and not saved and _is_submodule(top, path):
            key = hashlib.sha256(os.fsencode(shelf + path)).hexdigest()[:24]
            made = materialise(inner, Source(top / path, top / path), store, shelf=f"packs-{key}")
            extras += [(f"{path}/{file}", content) for file, content in (*made.files, *made.extras)]
            nested += [f"{path}/{folder}" for folder in made.folders]
            scripts.append(f"(\ncd {shell_word('./' + path)}\n{made.script})")
    extras.append((_SUBMODULES, "\n".join(scripts).encode()))
    return GitFiles(
        files, f"bash {_SUBMODULES} || exit\n" + _SCRIPT.format(build=_FROM_HEAD), extras, (".git", *nested)
    )


def _history(seed: GitSeed, top: Path, store: Store, shelf: str) -> _Files:
    """Returns the packs and refs of the seed's history. Empty if the repo has lost the commit."""
    head = seed.head
    progress = seed.progress
    present = _existing(top, [head, *seed.tags.values(), *progress.tips(), *progress.blobs()]) if head else {}
    if not head or present.get(head) != "commit":
        return []
    tags = {name: target for name, target in seed.tags.items() if present.get(target) in ("commit", "tag")}
    targets = sorted(set(tags.values()))
    others = [tip for tip in progress.tips() if present.get(tip) == "commit"]

    def pack(shelf: str, inputs: object, make: Callable[[Path], None]) -> _Files:
        folder = cached_pack(store.folder / shelf, hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:24], make)
        return [(f".git/{path.relative_to(folder)}", path) for path in sorted(folder.rglob("*")) if path.is_file()]

    inputs = [head, seed.shallow, targets, *others]
    files = pack(shelf, inputs, lambda into: History(top, head, seed.shallow, others).pack(targets, into))
    # Staged content has a pack of its own, so that a `git add` doesn't cost a new copy of the history.
    if blobs := "".join(f"{name}\n" for name in progress.blobs() if present.get(name) == "blob"):
        files += pack(f"{shelf}-staged", blobs, lambda into: write_pack(top, blobs.encode(), into))
    refs = {f"refs/heads/{seed.branch}": head} if seed.branch else {}
    refs |= {f"refs/tags/{name}": target for name, target in tags.items()}
    files.append((".git/packed-refs", "".join(f"{refs[name]} {name}\n" for name in sorted(refs)).encode()))
    files.append((".git/HEAD", (f"ref: refs/heads/{seed.branch}\n" if seed.branch else f"{head}\n").encode()))
    return files


def _is_submodule(top: Path, path: str) -> bool:
    """Whether it is checked out, and not by way of a link."""
    return Path(os.path.realpath(top / path)) == top / path and holds_repo(top / path)


def _describe_submodule(top: Path, path: str) -> GitSeed | None:
    seed = describe(Source(top / path, top / path)) if _is_submodule(top, path) else None
    return seed if seed and seed.head else None


def _usable_head(top: Path, config: dict[str, str]) -> str | None:
    head = git_text(top, "rev-parse", "--quiet", "--verify", "HEAD^{commit}", ok=(0, 1))
    if head and any(key.endswith((".promisor", ".partialclone")) for key in config):
        # A partial clone may lack even some of HEAD's files, and then nothing could be committed on top of it.
        listing = git(top, "rev-list", "--objects", "--no-object-names", "--missing=print", "--no-walk", head, "--")
        if b"?" in listing.stdout:
            return None
    return head or None


def _choose_history(top: Path, head: str, tips: list[str]) -> tuple[dict[str, str], list[str]]:
    tags: dict[str, str] = {}
    commits: dict[str, str] = {}
    for line in filter(None, git_text(top, "show-ref", "--tags", "--dereference", ok=(0, 1)).split("\n")):
        target, _, name = _loggable(line).partition(" refs/tags/")
        name = name.removesuffix("^{}")  # An annotated tag's second line gives its commit.
        tags.setdefault(name, target)
        commits[name] = target
    others = [tip for tip, kind in _existing(top, tips).items() if kind == "commit"] if tips else []
    history = History(top, head, (), others)
    history.trim(set(commits.values()))
    return {name: target for name, target in tags.items() if commits[name] in history.depths}, history.shallow()


def _existing(top: Path, names: list[str]) -> dict[str, str]:
    """Returns the type of each object that the repo still has."""
    asked = "".join(f"{name}\n" for name in names if OBJECT_ID.fullmatch(name)).encode()
    # In a partial clone, git may give up at a missing object, since it isn't allowed to fetch it.
    lines = git_text(top, "cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=asked, ok=(0, 128))
    return {name: kind for name, kind in map(str.split, lines.splitlines()) if kind != "missing"}


def _config(seed: GitSeed) -> bytes:
    values = {"core.repositoryformatversion": "0", "core.bare": "false", "core.filemode": "true", "gc.auto": "0"}
    if seed.object_format == "sha256":
        values |= {"core.repositoryformatversion": "1", "extensions.objectformat": "sha256"}
    values |= {key: value for key, value in seed.config.items() if key in _SAFE_CONFIG}
    values |= {"user.name": seed.user_name or _NAME, "user.email": seed.user_email or _EMAIL}
    if seed.lfs:
        values['filter "lfs".process'] = f'python3 -I -S "$(git rev-parse --git-common-dir)/{_LFS_FILTER}"'
    lines = []
    for key, value in values.items():
        section, name = key.split(".")
        quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines.append(f'[{section}]\n\t{name} = "{quoted}"\n')
    return "".join(lines).encode()


def _loggable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")
