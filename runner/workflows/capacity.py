"""Makes room in this process for sessions that run side by side."""

import asyncio
import resource
from concurrent.futures import ThreadPoolExecutor

from agent_box.runner.util.errors import UsageError

_FILES_PER_SESSION = 16


def allow_open_files(sessions: int, flag: str) -> None:
    """Raises the limit on open files, or `UsageError` if it can't. `flag` is the one that gave the number."""
    wanted = 256 + sessions * _FILES_PER_SESSION
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (ValueError, OSError):
            raise UsageError(
                f"So many sessions need {wanted:,} open files; lower {flag}, or raise `ulimit -n`."
            ) from None


def allow_threads(sessions: int) -> None:
    """Gives the running loop more threads. Sessions wait in them for the engine, or for another's build of an image."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(3 * sessions + 4))
