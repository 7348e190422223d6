"""Saves a file whole, or leaves it as it was."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Iterable

_UNTRACKED = "/workspace/.git"  # a draft that a killed guest leaves here never passes for the agent's work


def save(path: str, content: Iterable[bytes]) -> None:
    """Makes or replaces a regular file. It keeps its mode, and every link to it leads to the new content."""
    real = os.path.realpath(path)
    try:
        old = _writable(path)
        if old and (old.st_nlink > 1 or not os.access(os.path.dirname(real), os.W_OK)):
            _overwrite(real, b"".join(content))  # a new file could not take its place under every name
        else:
            _swap(real, content, old)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None  # and not the draft's name


def _writable(path: str) -> os.stat_result | None:
    """Returns a file's status, or None if there is no file. Raises if it may not be written, as a rename would not."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if not (stat.S_ISREG(status.st_mode) and os.access(path, os.W_OK)):  # opening each would wake the watch
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))  # for the system's own reason
    return status


def _swap(path: str, content: Iterable[bytes], old: os.stat_result | None) -> None:
    """Writes a draft, and renames it to `path`."""
    draft = os.path.join(_folder_for_draft(path), f".agent-box-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:
            file.writelines(content)
        if old:
            os.chmod(draft, stat.S_IMODE(old.st_mode))
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def _folder_for_draft(path: str) -> str:
    usable = os.path.isdir(_UNTRACKED) and not os.path.islink(_UNTRACKED) and os.access(_UNTRACKED, os.W_OK | os.X_OK)
    return _UNTRACKED if path.startswith("/workspace/") and usable else os.path.dirname(path)


def _overwrite(path: str, content: bytes) -> None:
    """Writes a file in place. What needs new space goes first, so that a full disk costs none of the old content."""
    size = os.stat(path).st_size
    try:
        _write_at(path, size, content[size:])
    except OSError:
        os.truncate(path, size)
        raise
    _write_at(path, 0, content[:size])
    os.truncate(path, len(content))


def _write_at(path: str, offset: int, data: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb") as file:
        file.seek(offset)
        file.write(data)
