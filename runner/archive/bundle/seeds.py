"""Checks how a bundle says to make the sandbox's `.git`."""

import re
from dataclasses import asdict, fields, replace

from pydantic import TypeAdapter, ValidationError

from agent_box.runner.archive.bundle.layout import Damage
from agent_box.runner.archive.bundle.values import within
from agent_box.runner.log import events as ev
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.git import OBJECT_ID
from agent_box.runner.workspace.sandbox_git.gitfiles import REFS, materialise
from agent_box.runner.workspace.sandbox_git.gitseed import GitSeed
from agent_box.runner.workspace.store import Store

REF_NAME = re.compile(r"(?!.*\.\.)[^\x00-\x20\x7f~^:?*\[\\\ud800-\udfff]{1,1000}")
OBJECT_FILE = re.compile(r"\.git/(shallow|objects/pack/pack-[0-9a-f]{40,64}\.(pack|idx))")
_NEEDED = (".git/HEAD", REFS)
_FROM_SEED = (".git/config", ".git/info/exclude")
_MAX_FILES = 16
_NOT_TEXT = re.compile(r"[\ud800-\udfff]")


def checked_seed(git: ev.GitSet) -> GitSeed:
    """Returns the event's git seed, or raises `Damage` if it or the event's files are malformed."""
    if unknown := git.seed.keys() - {each.name for each in fields(GitSeed)}:
        raise Damage(f"the git seed has the unknown field {name_list(sorted(unknown))}")
    try:
        seed = TypeAdapter(GitSeed).validate_python(git.seed)
    except ValidationError:
        raise Damage("a field of the git seed has the wrong type") from None
    refs = seed.refs
    ids = [*seed.tags.values(), *seed.shallow, *refs.commits.values(), *seed.filters.blobs.values()]
    ids += [name for name in (seed.head, seed.original) if name is not None]
    names = [*seed.tags, *refs.commits]
    names += [name for name in (seed.branch, refs.upstream, refs.origin_head) if name is not None]
    if not all(map(OBJECT_ID.fullmatch, ids)) or seed.object_format not in ("sha1", "sha256"):
        raise Damage("the git seed has a malformed object id")
    if not all(map(REF_NAME.fullmatch, names)) or any(map(_NOT_TEXT.search, within(seed, str))):
        raise Damage("the git seed has a malformed name")
    _check_files(git, seed)
    return seed


def self_contained(git: ev.GitSet, store: Store) -> ev.GitSet:
    """Returns the event with a git config made afresh, and needing nothing of the reader's own history.

    A git config can name programs to run, so the bundle's own is never used.
    """
    seed = checked_seed(git)
    if not git.files:
        return replace(git, seed=asdict(seed.without_history()))
    made = materialise(seed, None, store).files
    own = {path: store.put(data) for path, data in made if path in _FROM_SEED and isinstance(data, bytes)}
    return replace(git, seed=asdict(seed), files=git.files | own)


def _check_files(git: ev.GitSet, seed: GitSeed) -> None:
    if stray := [path for path in git.files if path not in (*_NEEDED, *_FROM_SEED) and not OBJECT_FILE.fullmatch(path)]:
        raise Damage(f"{name_list(stray)} is no part of a git history")
    if git.files and not (seed.head and git.files.keys() >= set(_NEEDED) and len(git.files) <= _MAX_FILES):
        raise Damage("its git files are not one whole history")
