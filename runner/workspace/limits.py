"""How large a workspace may be."""

MAX_FILE_BYTES = 256 * 1024**2
MAX_WORKSPACE_BYTES = 2 * 1024**3
MAX_FILES = 250_000
