"""A bundle's members and limits, which its writer and its reader share."""

import re
import zipfile
from collections.abc import Sequence

from agent_box.runner.util.errors import UsageError

KIND = "agent-box bundle"
FORMAT = 1
MANIFEST = "manifest.json"
LOG = "events.jsonl"
BLOBS = "blobs/"
DIGEST = re.compile("[0-9a-f]{64}")

MAX_MEMBERS = 400_000
MAX_DIRECTORY_BYTES = MAX_MEMBERS * 150  # a blob's record in the zip's directory takes at most 144 bytes
MAX_BYTES = 8 * 1024**3
MAX_LOG_BYTES = 256 * 1024**2
MAX_MANIFEST_BYTES = 64 * 1024
MAX_EXPANSION = 100
FREE_EXPANSION_BYTES = 512 * 1024**2  # so that a small repo may hold a large file of zeros


class Damage(Exception):
    """A bundle or log is malformed. The message is a clause; whoever catches it adds the file and the line."""


def check_limits(name: str, members: Sequence[zipfile.ZipInfo], file_bytes: int) -> None:
    """Raises `UsageError` if a bundle is too large.

    It goes by the sizes that the zip declares, past which no member is ever read.
    """
    total = sum(member.file_size for member in members)
    if len(members) > MAX_MEMBERS:
        raise too_many_members(name)
    if max(total, file_bytes) > MAX_BYTES:
        raise past_limit(name, f"holds more than {MAX_BYTES >> 30} GiB")
    if total > FREE_EXPANSION_BYTES + MAX_EXPANSION * file_bytes:
        raise past_limit(name, f"unpacks to more than {MAX_EXPANSION} times its size")
    for member in members:
        if member.filename == LOG:
            check_log_size(name, member.file_size)


def check_log_size(name: str, size: int) -> None:
    """Raises `UsageError` if a log is too large for a bundle."""
    if size > MAX_LOG_BYTES:
        raise past_limit(name, f"has a log of more than {MAX_LOG_BYTES >> 20} MiB")


def too_many_members(name: str) -> UsageError:
    """Makes the error for a bundle with too many members."""
    return past_limit(name, f"has more than {MAX_MEMBERS:,} members")


def past_limit(name: str, what: str) -> UsageError:
    """Makes the error for a bundle that is past a limit, which `what` describes."""
    return UsageError(f"{name} {what}, which is past a bundle's limits; export a smaller session.")
