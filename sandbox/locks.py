"""Advisory file locks between processes, for the sandbox and the runner alike.

Each is a `flock` on a file that stays in place, so the kernel releases it however its holder ends. Every opening of
the file locks on its own, so two threads of one process exclude each other too.
"""

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_POLL_SECONDS = 0.01


class LockBusy(BlockingIOError):
    """Someone else still held the lock when the time to wait ran out."""


@contextmanager
def locked(
    path: Path, *, shared: bool = False, timeout: float | None = None, on_wait: Callable[[], None] | None = None
) -> Iterator[int]:
    """Holds the lock on `path` for the block, and yields the file's descriptor.

    Raises `LockBusy` after `timeout` seconds; None waits for ever. `on_wait` is called once if the lock is not free.
    """
    with lock_file(path) as descriptor:
        if not try_lock(descriptor, shared=shared):
            if on_wait:
                on_wait()
            if not _wait_for_lock(descriptor, shared, timeout):
                raise LockBusy(errno.EWOULDBLOCK, "Another process holds the lock", str(path))
        yield descriptor


@contextmanager
def lock_file(path: Path) -> Iterator[int]:
    """Opens a lock's file for `try_lock`, making it if it is missing. Leaving the block releases any lock taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """Locks an open file if that needs no wait, and says whether it did. Closing the file releases the lock."""
    try:
        fcntl.flock(descriptor, _mode(shared) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(path: Path) -> bool:
    """Says whether anyone holds the exclusive lock on `path`. A missing file is not locked, and is not made."""
    try:
        with path.open("rb") as file:
            return not try_lock(file.fileno(), shared=True)
    except FileNotFoundError:
        return False


def _wait_for_lock(descriptor: int, shared: bool, timeout: float | None) -> bool:
    if timeout is None:
        fcntl.flock(descriptor, _mode(shared))
        return True
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:  # flock has no time limit of its own
        time.sleep(_POLL_SECONDS)
        if try_lock(descriptor, shared=shared):
            return True
    return False


def _mode(shared: bool) -> int:
    return fcntl.LOCK_SH if shared else fcntl.LOCK_EX
