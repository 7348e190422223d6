"""Errors that the user can correct."""

import errno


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
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    fix = "free some space" if full else "check that path and its permissions, or set AGENT_BOX_HOME to another folder"
    return f"{error.filename or 'A file'} could not be used ({error.strerror or error}); {fix}."
