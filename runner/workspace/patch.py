"""Changes as a patch that `git apply` takes."""

import io
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace.git import git, isolated
from agent_box.runner.workspace.paths import is_safe
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import GIT_MODES, Change, Tree

_BATCH_BYTES = 16 * 1024**2
_FILE_BYTES = 1024  # what a file costs apart from its content
_TO_ESCAPE = re.compile(rb"[^\w./-]")


def patch(store: Store, changes: Sequence[Change], *, binary: bool = True) -> bytes:
    """Returns the changes as a git patch. Without `binary`, a binary file gets one line, for people to read."""
    whole = io.BytesIO()  # which, unlike a join, never holds it twice
    whole.writelines(patch_parts(store, changes, binary=binary))
    return whole.getvalue()


def patch_parts(store: Store, changes: Sequence[Change], *, binary: bool = True) -> Iterator[bytes]:
    """Yields `patch` in parts of whole files, so that neither git nor this process holds all of it."""
    if unsafe := [change.path for change in changes if not is_safe(change.path)]:
        raise UsageError(f"No patch can hold the unsafe path {unsafe[0]!r}; leave that change out.")
    batch = []
    size = 0
    for change in sorted(changes, key=lambda change: change.path.encode(errors="surrogateescape")):
        batch.append(change)
        size += _FILE_BYTES + sum(entry.size for entry in (change.before, change.after) if entry)
        if size > _BATCH_BYTES:
            yield _compare(store, batch, binary)
            batch = []
            size = 0
    if batch:
        yield _compare(store, batch, binary)


def _compare(store: Store, changes: Sequence[Change], binary: bool) -> bytes:
    before = {change.path: change.before for change in changes if change.before}
    after = {change.path: change.after for change in changes if change.after}
    # A bare repo of its own has no attributes, filters or config to sway the result.
    with tempfile.TemporaryDirectory(dir=store.folder / "tmp") as name, tempfile.TemporaryFile(dir=name) as stream:
        scratch = Path(name)
        env = isolated(scratch)
        stream.writelines(_commit(store, b"before", before))
        stream.writelines(_commit(store, b"after", after))
        stream.seek(0)
        git(scratch, "init", "--quiet", "--bare", "--template=", env=env)
        settings = ("-c", "core.ignoreCase=false", "-c", "core.protectNTFS=false", "-c", "fastimport.unpackLimit=0")
        git(scratch, *settings, "fast-import", "--quiet", stdin=stream, env=env)
        options = ["-r", "--patch", "--no-renames", "--no-ext-diff", "--no-textconv"]
        if binary:
            options.append("--binary")
        return git(scratch, "diff-tree", *options, "refs/heads/before", "refs/heads/after", env=env).stdout


def _commit(store: Store, branch: bytes, tree: Tree) -> Iterator[bytes]:
    """Yields one commit in the language of `git fast-import`."""
    yield b"commit refs/heads/%s\ncommitter agent-box <> 0 +0000\ndata 0\n" % branch
    for path, entry, chunks in store.contents(tree):
        quoted = _TO_ESCAPE.sub(lambda found: b"\\%03o" % found[0][0], path.encode(errors="surrogateescape"))
        yield b'M %s inline "%s"\ndata %d\n' % (GIT_MODES[entry.kind].encode(), quoted, entry.size)
        # A bundle could understate a size, so that the rest of the content would be read as commands.
        size = 0
        for chunk in chunks:
            size += len(chunk)
            yield chunk
        if size != entry.size:
            raise UsageError(f"The recorded size of {path!r} is wrong; the session is damaged, so use another copy.")
        yield b"\n"
