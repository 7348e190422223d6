"""How large a workspace may be, and how much a session may store."""

import os
import re

from agent_box.runner.util.errors import UsageError

MAX_FILE_BYTES = 256 * 1024**2
MAX_WORKSPACE_BYTES = 2 * 1024**3
MAX_FILES = 250_000

STORED_VARIABLE = "AGENT_BOX_MAX_STORED_MIB"
MAX_STORED_MIB = 4096
SPARE_BYTES = 1024**2  # what a checkpoint may add past the cap, so that edits to source still arrive


def max_stored_bytes() -> int:
    """Returns the cap on the bytes that a session's checkpoints add to the store."""
    value = os.environ.get(STORED_VARIABLE) or str(MAX_STORED_MIB)
    if not re.fullmatch("[0-9]{1,12}", value):
        raise UsageError(f"{STORED_VARIABLE} is {value!r}; set it to a whole number of MiB, such as 8192, or unset it.")
    return int(value) * 1024**2
