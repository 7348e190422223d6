"""Small files in the state folder that belong to one repo, and that several sessions may change at once."""

import errno
import hashlib
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.sandbox.locks import locked

_logger = logging.getLogger(__name__)


def state_file(home: Home, topic: str, folder: Path, suffix: str) -> Path:
    """Returns the path of the file about `folder` under one topic, such as `trust`."""
    label = re.sub(r"[^A-Za-z0-9_-]", "_", folder.name)[:40]
    return home.folder / topic / f"{label}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]}{suffix}"


def read_state(path: Path) -> bytes:
    """Reads a state file. A missing one is empty."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise UsageError(f"{path} can't be read ({error.strerror}); change its permissions or remove it.") from None
    _logger.debug("read %s, %d bytes", path, len(data))
    return data


def update_state(home: Home, path: Path, change: Callable[[bytes], bytes]) -> None:
    """Replaces a state file's content with what `change` makes of it.

    Writers take turns, and a reader sees the old content or the new.
    """
    folder = home.make(path.parent.name)
    try:
        with locked(folder / ".lock"):
            data = change(read_state(path))
            with open(folder / ".new", "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(folder / ".new", path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # no mistake of the caller's
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise UsageError(f"{path} can't be written ({error.strerror}); change its permissions.") from None
