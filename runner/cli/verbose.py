"""`--verbose`: starts the debug log."""

import logging
import os
import platform
import sys
import time

from agent_box import __version__
from agent_box.runner.model.registry import key_variables
from agent_box.runner.util import debug_log
from agent_box.runner.util.home import Home
from agent_box.runner.util.masking import model_keys
from agent_box.runner.util.safe_text import emit


def start_debug_log() -> None:
    """Sends the debug log to stderr. At a terminal it goes to a file, since it would tear the screen's live rows."""
    if debug_log.is_on():
        return
    home = Home.find()
    if sys.stderr.isatty():
        path = home.make("debug") / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
        debug_log.start(path.open("w", encoding="utf-8", errors="replace"))
        emit(f"Writing a debug log to {path}", sys.stderr)
    else:
        debug_log.start(sys.stderr)
    debug_log.hide(model_keys(os.environ, key_variables()))
    logging.getLogger(__name__).debug(
        "agent-box %s, Python %s, %s, state in %s",
        __version__,
        platform.python_version(),
        platform.platform(),
        home.folder,
    )
