"""Errors that the user can correct."""

import errno


class UsageError(Exception):
    """Bad flags, files or state: exit 2. The message is a sentence that names the cause and the fix."""


class Conflict(Exception):
    """The working tree could not take a change, and was left alone: exit 8."""


def explain_os_error(error: OSError) -> str:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    fix = "free some space" if full else "check that path and its permissions, or set AGENT_BOX_HOME to another folder"
    return f"{error.filename or 'A file'} could not be used ({error.strerror or error}); {fix}."
