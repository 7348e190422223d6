"""The error for input that the user can correct."""


class UsageError(Exception):
    """Bad flags, files or state: exit 2. The message is a sentence that names the cause and the fix."""
