"""The adjustments to the interpreter: one for file names, and those that make the command start and exit sooner.

The only other one for speed is that some imports wait until they are needed; pyproject.toml lists the files that may
do so. docs/internals/performance.md has what each gains.
"""

import dataclasses
import gc
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any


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
    defer_dataclass_methods()


def defer_dataclass_methods() -> None:
    """Has the methods of later dataclasses compiled when they are first used, which most never are.

    Python 3.11 and 3.12 compile up to six for each class, one at a time, in a private function that this wraps. They
    get only security fixes, so it stays as it is. Later versions are quicker, and are left alone.
    """
    if sys.version_info < (3, 13):
        vars(dataclasses)["_create_fn"] = partial(_DeferredMethod, vars(dataclasses)["_create_fn"])


class _DeferredMethod:
    """Stands in a class for a method, until the first look at it puts the real one in its place."""

    def __init__(self, create: Callable[..., Any], name: str, *args: object, **options: object) -> None:
        self.__name__ = name
        self._create = cache(partial(create, name, *args, **options))

    def __get__(self, instance: object, owner: type) -> Any:
        method = self._create()
        for base in owner.__mro__:
            if vars(base).get(self.__name__) is self:
                method.__qualname__ = f"{base.__qualname__}.{self.__name__}"
                setattr(base, self.__name__, method)
        return method.__get__(instance, owner)

    def __call__(self, instance: object) -> Any:
        """Serves `__repr__`, which `dataclasses` wraps in a function of its own."""
        return self._create()(instance)


def skip_last_collection() -> None:
    """Spares the interpreter its collection of garbage at exit."""
    gc.freeze()
