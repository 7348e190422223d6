"""The adjustments that make the command start and exit sooner. docs/internals/performance.md has what each gains."""

import gc
import sys

# Seconds that the engine's first request gets to itself, before imports take the processor.
ENGINE_HEAD_START = 0.01


def tune_interpreter() -> None:
    """Adjusts the interpreter for the command. A program that uses the Python API keeps its own settings."""
    gc.set_threshold(50_000)  # imports and trees are many small objects that stay
    sys.setswitchinterval(0.001)  # or each of the engine's calls, in their threads, waits behind our imports
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # its own command line, which imports rich


def skip_last_collection() -> None:
    """Spares the interpreter its collection of garbage at exit."""
    gc.freeze()
