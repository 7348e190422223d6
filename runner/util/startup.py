"""The adjustments that make the command start and exit sooner.

The only other one is that some imports wait until they are needed; pyproject.toml lists the files that may do so.
docs/internals/performance.md has what each gains.
"""

import gc
import sys


def tune_interpreter() -> None:
    """Adjusts the interpreter for the command. A program that uses the Python API keeps its own settings."""
    gc.set_threshold(50_000)  # imports and trees are many small objects that stay
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # its own command line, which imports rich


def skip_last_collection() -> None:
    """Spares the interpreter its collection of garbage at exit."""
    gc.freeze()
