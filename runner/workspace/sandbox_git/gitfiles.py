"""Makes the files of the sandbox's `.git` from a seed."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from agent_box.runner.workspace.git import as_lines, existing, shell_word
from agent_box.runner.workspace.paths import is_safe
from agent_box.runner.workspace.sandbox_git.gitseed import SAFE_CONFIG, GitSeed, is_submodule
from agent_box.runner.workspace.sandbox_git.history import History, cached_pack, pack_since, reaches, write_pack
from agent_box.runner.workspace.sandbox_git.progress import Progress, decode
from agent_box.runner.workspace.sandbox_git.refs import ORIGIN_HEAD
from agent_box.runner.workspace.sandbox_git.rewrite import with_rewritten
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store

PYTHON = '"${AGENT_BOX_PYTHON:-python3}" -I -S'  # The guest's own, since `python3` may be too old
PROGRESS = ".git/agent-box-progress.sh"  # Brings back the user's staged changes and unfinished merge
REFS = ".git/packed-refs"
FORMER_INDEX = ".git/agent-box-former-index"  # If it is there, git reads only the files that it does not vouch for
KEEP_IGNORED_OUT = "no_force"  # A shell variable. Set and empty, it keeps ignored files out of a synthetic commit

_Files = list[tuple[str, bytes | Path]]
_CONFIG = ".git/config"
# The guest scripts can import nothing, so `guest_update.py` and `guest_filter.py` repeat the names that they read.
_GIVEN_REFS = ".git/agent-box-given-refs"  # By which an update tells the user's refs from the agent's
_GIVEN_CONFIG = ".git/agent-box-given-config"  # Likewise for settings
_GIVEN_PACKS = ".git/agent-box-given-packs"  # And for packs
_EPOCH = ".git/agent-box-epoch"  # An update removes a `.git` from another epoch
_FILTERED = ".git/agent-box-filtered.json"  # The user's filtered files, for the stand-in to learn
_SUBMODULES = ".git/agent-box-submodules.sh"
_ATTRIBUTES = ".git/agent-box-attributes"
_FILTER = "agent-box-filter.py"
_NAME = "agent-box"
_EMAIL = "agent-box@example.com"

# The index comes last and in one rename, so its presence says that the work is done and is not to be redone.
_SCRIPT = """\
set -eu
mkdir -p .git/objects .git/refs/heads .git/refs/tags
{prepare}
[ ! -e .git/index ] || exit 0
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_INDEX_FILE="$PWD/.git/index.new"
rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.lock"
{build}
mv "$GIT_INDEX_FILE" .git/index
"""
_FROM_HEAD = f"""\
[ ! -e {FORMER_INDEX} ] || mv {FORMER_INDEX} "$GIT_INDEX_FILE"
git read-tree --reset HEAD
{{restore}}
git update-index -q --unmerged --refresh || true"""
_COMMIT = f"""\
export GIT_AUTHOR_NAME={_NAME} GIT_AUTHOR_EMAIL={_EMAIL} GIT_AUTHOR_DATE='946684800 +0000'
export GIT_COMMITTER_NAME={_NAME} GIT_COMMITTER_EMAIL={_EMAIL} GIT_COMMITTER_DATE='946684800 +0000'
tree=$(git write-tree)
commit=$(git commit-tree --no-gpg-sign -m 'Start of the session' "$tree")
git update-ref HEAD "$commit"
echo "$commit $(git symbolic-ref HEAD)" > {_GIVEN_REFS}"""
_FROM_FILES = f"""\
git read-tree --empty
git -c core.safecrlf=false -c core.compression=1 add --all ${{{KEEP_IGNORED_OUT}---force}}
{_COMMIT}"""
AMENDED = ".git/agent-box-amended"  # The paths for `AMEND`, each with a NUL after it
# Brings a synthetic commit up to date, and leaves nothing of the former one.
AMEND = f"""\
git -c core.safecrlf=false update-index --add --remove --replace -z --stdin < {AMENDED}
{_COMMIT}
rm -rf {AMENDED} .git/logs
git prune --expire=now"""


@dataclass(frozen=True)
class GitFiles:
    """The files to put in the sandbox, and the script that makes a working `.git` of them."""

    files: _Files
    script: str
    extras: _Files  # Needed too, but made afresh each time and never saved
    folders: tuple[str, ...] = (".git",)  # Those that the files are in
    history: tuple[str, ...] = ()  # The paths of the committed history's files; none for a synthetic commit
    kept: tuple[str, ...] = ()  # Those among them that are `Present`, and so not in `files`


@dataclass(frozen=True)
class Present:
    """A `.git` that no agent has touched, whose history need not be sent again if the new one only adds to it."""

    seed: GitSeed
    history: tuple[str, ...]  # As `GitFiles` listed it


def materialise(
    seed: GitSeed,
    source: Source | None,
    store: Store,
    saved: Mapping[str, str] | None = None,
    shelf: str = "packs",
    present: Present | None = None,
) -> GitFiles:
    """Makes the files of the sandbox's `.git` from a seed.

    The seed may come from a bundle, so only well-formed object ids reach the host's git. `saved` holds the digests of
    the files of an earlier call, to use in place of the repo.
    """
    config = _config(seed)
    files: _Files = [(_CONFIG, config), (".git/info/exclude", seed.excludes.encode())]
    extras = _extras(seed, config)
    top = source.git_top if source and source.git_top == source.folder else None
    if not (present and top and not saved and _only_adds(seed, present, top)):
        present = None
    kept = present.history if present else ()
    if saved:
        files += [(path, store.content(digest)) for path, digest in saved.items() if path not in dict(files)]
        history = tuple(saved)
    elif top and (found := _history(seed, top, store, shelf, present)):
        committed, rest = found
        files += [*committed, *rest]
        history = (*kept, *dict(committed))
    else:
        files.append((".git/HEAD", f"ref: refs/heads/{seed.branch or 'main'}\n".encode()))
        return GitFiles(files, _SCRIPT.format(prepare="", build=_FROM_FILES), extras)
    extras.append((PROGRESS, seed.progress.script(str(seed.head)).encode()))
    extras.append((_GIVEN_REFS, dict(files)[REFS]))
    extras.append((_GIVEN_PACKS, as_lines(Path(p).stem for p in (*kept, *dict(files)) if p.endswith(".pack"))))
    if seed.refs.origin_head:
        extras.append((f".git/{ORIGIN_HEAD}", f"ref: {seed.refs.origin_head}\n".encode()))
    scripts = ["set -eu"]
    nested = []
    for name, inner in seed.submodules.items():
        if not is_safe(path := decode(name)):
            continue
        scripts.append(f"mkdir -p -- {shell_word(path)} || true")
        if inner and top and not saved and is_submodule(top, path):
            key = hashlib.sha256(os.fsencode(shelf + path)).hexdigest()[:24]
            made = materialise(inner, Source(top / path, top / path), store, shelf=f"packs-{key}")
            extras += [(f"{path}/{file}", content) for file, content in (*made.files, *made.extras)]
            nested += [f"{path}/{folder}" for folder in made.folders]
            scripts.append(f"(\ncd {shell_word('./' + path)}\n{made.script})")
    extras.append((_SUBMODULES, "\n".join(scripts).encode()))
    learn = f"{PYTHON} .git/{_FILTER} learn" if seed.filters.blobs else ""
    # In a new container each program is slow to start, so a script with nothing to do is not run.
    submodules = f"bash {_SUBMODULES} || exit\n" if seed.submodules else ""
    restore = f"bash -e {PROGRESS}" if seed.progress != Progress() else ""
    script = submodules + _SCRIPT.format(prepare=learn, build=_FROM_HEAD.format(restore=restore))
    return GitFiles(files, script, extras, (".git", *nested), history, kept)


def _extras(seed: GitSeed, config: bytes) -> _Files:
    """Returns the files that don't depend on the history. A later update reads the epoch, and what was given."""
    filters = seed.filters
    extras: _Files = [
        (".git/info/attributes", seed.attributes.encode()),
        (_EPOCH, str(seed.epoch).encode()),
        (_GIVEN_CONFIG, config),
    ]
    if seed.lfs or filters.readable:
        extras.append((f".git/{_FILTER}", Path(__file__).with_name("guest_filter.py")))
    if filters.readable:
        edited = set(filters.edited)
        paths = (path for path in filters.blobs if is_safe(decode(path)))
        known = {path: (filters.blobs[path], filters.digests.get(path), path in edited) for path in paths}
        extras.append((_FILTERED, json.dumps(known).encode()))
        extras.append((_ATTRIBUTES, filters.attributes.encode()))
    return extras


def _only_adds(seed: GitSeed, present: Present, top: Path) -> bool:
    """Whether a seed's history has all that is present. What the user has amended away must not reach the sandbox."""
    old = present.seed
    if not (present.history and seed.head) or seed.original or old.original or seed.shallow != old.shallow:
        return False
    return old.tags.items() <= seed.tags.items() and reaches(top, seed.tips(), old.tips())


def _history(seed: GitSeed, top: Path, store: Store, shelf: str, given: Present | None) -> tuple[_Files, _Files] | None:
    """Returns the files of the committed history that are not `given`, and the refs with what is staged.

    None if the repo has lost the commit.
    """
    head = seed.head
    if not head:
        return None
    env = with_rewritten(top, store, seed.object_format) if seed.original else None
    staged = seed.progress.blobs()
    present = existing(top, [*seed.tips(), *seed.tags.values(), *staged], env)
    if present.get(head) != "commit":
        return None
    tags = {name: target for name, target in seed.tags.items() if present.get(target) in ("commit", "tag")}
    targets = sorted(set(tags.values()))
    others = [tip for tip in seed.tips()[1:] if present.get(tip) == "commit"]

    def pack(shelf: str, inputs: object, make: Callable[[Path], None]) -> _Files:
        folder = cached_pack(store.folder / shelf, hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:24], make)
        return [(f".git/{path.relative_to(folder)}", path) for path in sorted(folder.rglob("*")) if path.is_file()]

    inputs = [head, seed.shallow, targets, *others]
    if given:
        known = [*given.seed.tips(), *given.seed.tags.values()]
        tips = [head, *others, *targets]
        committed = pack(f"{shelf}-since", [inputs, known], lambda into: pack_since(top, tips, known, into))
    else:
        committed = pack(shelf, inputs, lambda into: History(top, head, seed.shallow, others, env).pack(targets, into))
    files: _Files = []
    # Staged content has a pack of its own, so that a `git add` doesn't cost a new copy of the history.
    if blobs := [name for name in staged if present.get(name) == "blob"]:
        files += pack(f"{shelf}-staged", blobs, lambda into: write_pack(top, as_lines(blobs), into))
    refs = {name: commit for name, commit in seed.refs.commits.items() if present.get(commit) == "commit"}
    refs |= {f"refs/heads/{seed.branch}": head} if seed.branch else {}
    refs |= {f"refs/tags/{name}": target for name, target in tags.items()}
    files.append((REFS, as_lines(f"{refs[name]} {name}" for name in sorted(refs))))
    files.append((".git/HEAD", (f"ref: refs/heads/{seed.branch}\n" if seed.branch else f"{head}\n").encode()))
    return committed, files


def _config(seed: GitSeed) -> bytes:
    values = {"core.repositoryformatversion": "0", "core.bare": "false", "core.filemode": "true", "gc.auto": "0"}
    if seed.object_format == "sha256":
        values |= {"core.repositoryformatversion": "1", "extensions.objectformat": "sha256"}
    values |= {key: value for key, value in seed.config.items() if key in SAFE_CONFIG}
    values |= {"user.name": seed.user_name or _NAME, "user.email": seed.user_email or _EMAIL}
    kinds = {name: "readable" if readable else "opaque" for name, readable in seed.filters.readable.items()}
    if kinds:
        values["core.attributesfile"] = _ATTRIBUTES
    if seed.lfs:
        kinds["lfs"] = "lfs"
    for name, kind in kinds.items():
        values[f"filter.{name}.process"] = f'{PYTHON} "$(git rev-parse --git-common-dir)/{_FILTER}" {kind}'
    if seed.branch and seed.refs.upstream:
        values |= _tracking(seed.branch, seed.refs.upstream)
    lines = []
    for key, value in values.items():
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        header = f"{section} {_quoted(subsection)}" if subsection else section
        lines.append(f"[{header}]\n\t{name} = {_quoted(value)}\n")
    return "".join(lines).encode()


def _tracking(branch: str, upstream: str) -> dict[str, str]:
    """Returns the settings that make `@{upstream}` work. A remote gets no address, which could hold a token."""
    if not upstream.startswith("refs/remotes/"):
        return {f"branch.{branch}.remote": ".", f"branch.{branch}.merge": upstream}
    remote, _, name = upstream.removeprefix("refs/remotes/").partition("/")
    return {
        f"branch.{branch}.remote": remote,
        f"branch.{branch}.merge": f"refs/heads/{name}",
        f"remote.{remote}.fetch": f"+refs/heads/*:refs/remotes/{remote}/*",
    }


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
