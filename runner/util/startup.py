"""The adjustments to the interpreter: one for file names, and those that make the command start and exit sooner.

The only other one for speed is that some imports wait until they are needed; pyproject.toml lists the files that may
do so. docs/internals/performance.md has what each gains.
"""

import gc
import os
import sys


def require_utf8_names() -> None:
    """Starts the process again in Python's UTF-8 mode, if the locale has it spell file names in another way.

    The sandbox, the log and the rules spell them in UTF-8, and a running interpreter can't change its own way.
    """
    if sys.getfilesystemencoding() == "utf-8" or "utf8" in sys._xoptions:
        return
    if sys.getfilesystemencoding() != "ascii":  # the terminal still shows the locale's encoding
        os.environ.setdefault("PYTHONIOENCODING", sys.getfilesystemencoding())
    os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def tune_interpreter() -> None:
    """Adjusts the interpreter for the command. A program that uses the Python API keeps its own settings."""
    gc.set_threshold(50_000)  # imports and trees are many small objects that stay
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # its own command line, which imports rich


def skip_last_collection() -> None:
    """Spares the interpreter its collection of garbage at exit."""
    gc.freeze()
