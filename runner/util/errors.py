"""Errors that the user can correct."""

import errno
import os
from pathlib import Path

_NO_ROOM_BYTES = 1 << 20


class UsageError(Exception):
    """Bad flags, files or state: exit 2. The message is a sentence that names the cause and the fix."""


class OptionError(UsageError):
    """A usage error whose message names an option, which each front end spells in its own way."""

    def __init__(self, before: str, option: str = "", after: str = "") -> None:
        super().__init__(before + option + after)
        self.option = option
        self._before = before
        self._after = after

    def naming(self, option: str) -> UsageError:
        """Returns the same error with another name for the option, such as `/undo` for `--to`."""
        return UsageError(self._before + option + self._after)


class Conflict(Exception):
    """The working tree could not take a change, and was left alone: exit 8."""


def explain_os_error(error: OSError) -> str:
    """Words a failure of the host's disk as a sentence with the cause and the fix."""
    failure = f"{error.filename or 'A file'} could not be used ({error.strerror or error})"
    if not disk_is_full(error):
        return f"{failure}; check that path and its permissions, or set AGENT_BOX_HOME to another folder."
    disk = _disk_of(error)
    return f"{failure}; the disk{f' at {disk}' if disk else ''} is full, so free some space."


def disk_is_full(error: OSError) -> bool:
    """Whether a lack of space caused the error. SQLite reports some of those as errors of input and output."""
    if error.errno == errno.EIO and (disk := _disk_of(error)):
        room = os.statvfs(disk)
        return room.f_bavail * room.f_frsize < _NO_ROOM_BYTES or (room.f_files > 0 and room.f_favail == 0)
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def _disk_of(error: OSError) -> Path | None:
    """Returns where the disk is mounted that holds the error's file."""
    if not isinstance(error.filename, str | Path) or not os.path.isabs(error.filename):
        return None
    path = Path(os.path.realpath(error.filename))
    return next(filter(os.path.ismount, (path, *path.parents)), None)
