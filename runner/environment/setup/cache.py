"""Set-up's products, as files on the host. A session only ever gets a copy, so none can spoil them for another."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from agent_box.runner.environment.setup.profile import Exports
from agent_box.runner.workspace.tree import Change, Entry
from agent_box.sandbox.container import Container
from agent_box.sandbox.errors import GuestError
from agent_box.sandbox.locks import lock_file, try_lock

FORMAT = 2
MAX_BYTES = 16 << 30
_KEPT_PER_REPO = 3


@dataclass(frozen=True, kw_only=True)
class Header:
    """What a cached set-up changed among the repo's own files and variables."""

    id: str  # of this very run of set-up, since a rebuild may give other products from the same inputs
    before: Mapping[str, str | None]  # the digest that each changed file had
    deleted: list[str]
    exports: Exports


class CacheEntry:
    """The cached products of one set-up.

    Its file has the header as one line of JSON, and then the archive.
    """

    def __init__(self, folder: Path, repo: str, key: str) -> None:
        self._folder = folder
        self._repo = repo
        self._path = folder / f"{repo}-{key}.products"

    @contextlib.asynccontextmanager
    async def making(self) -> AsyncIterator[None]:
        """Holds the repo's lock while the entry is made. Other sessions wait, so that set-up runs once for them all."""
        with lock_file(self._folder / f"{self._repo}.lock") as descriptor:
            while not try_lock(descriptor):
                await asyncio.sleep(0.1)
            yield

    def header(self, tree: Mapping[str, Entry]) -> Header | None:
        """Returns the entry's header; None if there is no entry, or if a file that set-up rewrote is not as it was."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            return self._read_header(file, tree)
        return None

    async def restore(self, container: Container, tree: Mapping[str, Entry]) -> Header | None:
        """Unpacks the products into a container that holds `tree`, and returns the header. None as for `header`."""
        try:
            file = self._path.open("rb")
        except FileNotFoundError:
            return None
        with file:
            if header := self._read_header(file, tree):
                await container.put([(path, "deleted", ()) for path in header.deleted], tracked=False)
                try:
                    await container.unpack(list(header.before), iter(partial(file.read, 1 << 20), b""))
                except GuestError as error:
                    if error.code not in ("ENOSPC", "EDQUOT"):  # it may be damaged, and would fail the next run too
                        self._path.unlink(missing_ok=True)
                    raise
        return header

    async def save(self, container: Container, changes: list[Change], exports: Exports) -> None:
        """Packs a container's products into the cache, and removes the repo's oldest entries.

        Raises `OSError` or `GuestError` if it can't, and then leaves nothing behind.
        """
        before = {change.path: change.before and change.before.digest for change in changes}
        deleted = [change.path for change in changes if change.after is None]
        header = {"format": FORMAT, "made": time.time_ns(), "before": before, "deleted": deleted, "exports": exports}
        draft = self._path.with_suffix(".draft")

        def take(data: bytes) -> None:
            if file.tell() > MAX_BYTES:
                raise GuestError(f"it is over {MAX_BYTES >> 30} GiB")
            file.write(data)

        try:
            with draft.open("wb") as file:
                file.write(json.dumps(header).encode() + b"\n")
                await container.pack(list(before), take)
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)
        entries = sorted(self._folder.glob(f"{self._repo}-*.products"), key=os.path.getmtime)
        for old in entries[:-_KEPT_PER_REPO]:
            old.unlink(missing_ok=True)

    def _read_header(self, file: BinaryIO, tree: Mapping[str, Entry]) -> Header | None:
        try:
            fields = json.loads(file.readline())
            if fields["format"] != FORMAT:
                return None
            header = Header(
                id=f"{self._path.stem}-{fields.get('made', '')}",
                before=dict(fields["before"]),
                deleted=list(fields["deleted"]),
                exports=dict(fields["exports"]),
            )
        except (ValueError, LookupError, TypeError):
            return None
        if any(_digest(tree, path) != digest for path, digest in header.before.items()):
            return None
        os.utime(file.fileno())  # `prune` goes by this
        return header


def _digest(tree: Mapping[str, Entry], path: str) -> str | None:
    return tree[path].digest if path in tree else None
