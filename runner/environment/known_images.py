"""Remembers which images have started before, so that the model need not wait to see whether they do."""

import contextlib
import hashlib
from pathlib import Path

import platformdirs

from agent_box import __version__
from agent_box.sandbox.engine import Caps


def marker(image_id: str, caps: Caps) -> Path:
    """Returns the file whose existence says that this image has started with these caps."""
    name = hashlib.sha256(repr((__version__, image_id, caps)).encode()).hexdigest()[:32]
    return platformdirs.user_cache_path("agent-box") / "images" / name


def note(path: Path) -> None:
    """Makes a marker."""
    with contextlib.suppress(OSError):  # it only saves time
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
