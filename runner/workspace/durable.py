"""Forces files and folders to the disk, so that they survive a power cut."""

import errno
import fcntl
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_THREADS = 32
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)  # as some network and virtual file systems answer


def sync(handle: int) -> None:
    """Writes an open file or folder to the drive, where its file system can."""
    _if_supported(os.fsync, handle)


def barrier(handle: int) -> None:
    """Syncs an open file, and empties its drive's cache, which on macOS `fsync` doesn't."""
    sync(handle)
    if command := getattr(fcntl, "F_FULLFSYNC", None):
        _if_supported(fcntl.fcntl, handle, command)


def sync_path(path: Path, how: Callable[[int], None] = sync) -> None:
    """Syncs a file or folder by its path."""
    handle = os.open(path, os.O_RDONLY)
    try:
        how(handle)
    finally:
        os.close(handle)


def sync_together(sync_one: Callable[[T], None], items: Sequence[T]) -> None:
    """Syncs many things at once, so that they share the file system's commits and waits."""

    def sync_share(first: int) -> None:
        for item in items[first::_THREADS]:
            sync_one(item)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(sync_share, range(min(_THREADS, len(items)))))


def _if_supported(call: Callable[..., object], *arguments: int) -> None:
    try:
        call(*arguments)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
