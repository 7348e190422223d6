"""The git history that goes into a bundle, and the search of it for what must stay out."""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

from agent_box.runner.archive.bundle.leaks import Leaks
from agent_box.runner.archive.bundle.seeds import OBJECT_FILE, checked_seed
from agent_box.runner.log import events as ev
from agent_box.runner.workspace.git import OBJECT_ID, as_lines, git, isolated
from agent_box.runner.workspace.sandbox_git.gitfiles import REFS, materialise
from agent_box.runner.workspace.sandbox_git.gitseed import GitSeed
from agent_box.runner.workspace.sandbox_git.hidden_content import Hiding
from agent_box.runner.workspace.sandbox_git.redact import redact
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import CHUNK_BYTES, Store

_BATCH_BYTES = 16 * 1024**2
_Git = Callable[..., bytes]


def with_history(event: ev.GitSet, source: Source | None, store: Store, leaks: Leaks) -> ev.GitSet:
    """Returns the event with its git history stored and named in `files`.

    It has none if the repo has lost the commit.
    """
    seed = checked_seed(event)
    files = dict(materialise(seed, source, store, event.files).files) if seed.head else {}
    if REFS not in files:
        return event
    if leaks.has_secrets or leaks.hides_anything:
        with tempfile.TemporaryDirectory(dir=store.folder / "tmp") as scratch:
            _search(_scratch_repo(Path(scratch), seed, files), seed, leaks)
    return replace(event, files=_stored(files, store))


def redacted(event: ev.GitSet, hiding: Hiding) -> ev.GitSet:
    """Returns an event whose history came in a bundle, without the files that `hiding` hides."""
    seed = checked_seed(event)
    store = hiding.store
    with tempfile.TemporaryDirectory(dir=store.folder / "tmp") as scratch:
        top = Path(scratch)
        _scratch_repo(top, seed, {path: store.content(digest) for path, digest in event.files.items()})
        (top / "git").rename(top / ".git")
        git(top, "config", "core.bare", "false")
        seed = redact(seed, top, hiding)
        files = dict(materialise(seed, Source(top, top), store).files)
    return replace(event, seed=asdict(seed), files=_stored(files, store) if REFS in files else {})


def _stored(files: dict[str, bytes | Path], store: Store) -> dict[str, str]:
    return {path: store.put_chunks(_chunks(content))[0] for path, content in files.items()}


def _scratch_repo(scratch: Path, seed: GitSeed, files: dict[str, bytes | Path]) -> _Git:
    """Makes a repo of just these objects, so that what is searched is what is sent."""

    def run(*arguments: str, stdin: bytes = b"") -> bytes:
        return git(scratch, *arguments, stdin=stdin, env=isolated(scratch)).stdout

    run("init", "--quiet", "--bare", "--template=", f"--object-format={seed.object_format}")
    for path, content in files.items():
        if OBJECT_FILE.fullmatch(path):
            target = scratch / path.removeprefix(".")
            if isinstance(content, Path):
                target.symlink_to(content)
            else:
                target.write_bytes(content)
    return run


def _search(run: _Git, seed: GitSeed, leaks: Leaks) -> None:
    if leaks.hides_anything:
        options = ("--format=", "--name-only", "-z", "-m", "--root", "--no-renames", "--ignore-missing", "--stdin")
        names = run("log", *options, stdin=as_lines(filter(OBJECT_ID.fullmatch, seed.tips())))
        for path in sorted({*os.fsdecode(names).split("\0"), *seed.progress.paths()} - {""}):
            leaks.check_path(path, "The git history")
    if not leaks.has_secrets:
        return
    for batch in _batches(run):
        if leaks.variable_in(_contents(run, batch)):
            name = _object_with_secret(run, batch, leaks)
            leaks.check(_contents(run, [name]), f"The git history, in the object {name.decode()},")


def _batches(run: _Git) -> Iterator[list[bytes]]:
    batch = []
    total = 0
    listing = run("cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname) %(objectsize)")
    for name, size in map(bytes.split, listing.splitlines()):
        batch.append(name)
        total += int(size)
        if total > _BATCH_BYTES:
            yield batch
            batch = []
            total = 0
    yield batch


def _object_with_secret(run: _Git, names: list[bytes], leaks: Leaks) -> bytes:
    while half := len(names) // 2:
        names = names[:half] if leaks.variable_in(_contents(run, names[:half])) else names[half:]
    return names[0]


def _contents(run: _Git, names: list[bytes]) -> bytes:
    return run("cat-file", "--batch=", stdin=b"".join(name + b"\n" for name in names))


def _chunks(content: bytes | Path) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield content
        return
    with content.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
