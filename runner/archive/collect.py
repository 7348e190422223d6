"""Frees the stored file contents that no session needs any more."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from agent_box.runner.archive.listing import header, is_newer
from agent_box.runner.log.stored import session_ids
from agent_box.runner.util.errors import explain_os_error
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.database import NewerStore
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.store_cleanup import delete_store, drop, freed_by, sizes, sole_use

_DIGEST = re.compile(rb"[0-9a-f]{64}")
_TREE = re.compile(rb"[^\0]+\0[a-z]+\0[0-9a-f]{64}\0")  # how one starts


@dataclass
class Collected:
    """The bytes that a collection freed, and notes on the stores that it had to leave."""

    size: int = 0
    notes: list[str] = field(default_factory=list)


def store_of(home: Home, session: str) -> str | None:
    """Returns the name of a session's store, or None if its log's first line doesn't tell."""
    name = header(home.log(session)).get("store")
    return home.store(name).name if isinstance(name, str) else None


def collect(
    home: Home, names: Collection[str | None] | None = None, *, without: Collection[str] = (), dry_run: bool = False
) -> Collected:
    """Frees unneeded content in the named stores, or in all. The sessions in `without` count as gone."""
    collected = Collected()
    for folder in sorted(home.folder.glob("stores/*")):
        if folder.is_dir() and (names is None or folder.name in names):
            try:
                with sole_use(folder):
                    collected.size += _collect(home, folder, without, dry_run)
            except BlockingIOError:
                collected.notes.append(f"{folder} is in use, so its space is left for a later `agent-box prune`.")
            except NewerStore as error:
                collected.notes.append(str(error))
            except OSError as error:
                collected.notes.append(explain_os_error(error))
    return collected


def folder_size(folder: Path) -> int:
    """Adds up the sizes of the files under a folder."""
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def _collect(home: Home, folder: Path, without: Collection[str], dry_run: bool) -> int:
    # A session opens its store before it makes its log, so while the lock is held this list is complete.
    stores = {session: store_of(home, session) for session in session_ids(home) if session not in without}
    logs = [home.log(session) for session, name in stores.items() if name in (folder.name, None)]
    if any(is_newer(header(log)) for log in logs):
        return 0  # it may name blobs in ways that this version doesn't know
    if roots := _roots(logs):
        with Store(folder, lock=False) as store:
            stored = sizes(store).keys()
            dead = stored - _with_trees(store, roots & stored)
            if len(dead) < len(stored):
                freed = freed_by(store, dead)
                if not dry_run:
                    drop(store, dead)
                return freed
    size = folder_size(folder)
    if not dry_run:
        delete_store(folder)
    return size


def _roots(logs: Iterable[Path]) -> set[str]:
    """Returns every digest that is needed for its own sake.

    Lines are searched, not parsed, so a damaged log keeps what a repair would need.
    """
    roots: set[str] = set()
    for log in logs:
        with log.open("rb") as lines:
            roots.update(digest.decode() for line in lines for digest in _DIGEST.findall(line))
    return roots


def _with_trees(store: Store, roots: set[str]) -> set[str]:
    """Adds the digests that the trees among `roots` name.

    Trees are told by their content, so that it doesn't matter which event names one.
    """
    live = set(roots)
    for root in roots:
        if _TREE.match(next(store.chunks(root), b"")):
            live.update(digest.decode() for digest in _DIGEST.findall(store.get(root)))
    return live
