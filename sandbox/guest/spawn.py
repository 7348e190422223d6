"""Starts a program in a session of its own, through the C library.

`os.posix_spawn` can do that only if Python was built against a recent library, and conda's and uv's are not.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from typing import Mapping, Sequence

_SET_DEFAULT_SIGNALS, _SET_SIGNAL_MASK, _SET_SESSION = 0x04, 0x08, 0x80  # the same in glibc and musl
_Opaque = ctypes.c_uint64 * 128  # room for any of the library's structures


class Spawner:
    """Starts programs, with no signal blocked and none ignored on Python's account."""

    def __init__(self) -> None:
        self._libc = libc = ctypes.CDLL(None)
        self._attributes = _Opaque()
        libc.posix_spawnattr_init(self._attributes)
        signals = _Opaque()
        libc.posix_spawnattr_setsigmask(self._attributes, signals)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            libc.sigaddset(signals, int(number))
        libc.posix_spawnattr_setsigdefault(self._attributes, signals)
        flags = _SET_DEFAULT_SIGNALS | _SET_SIGNAL_MASK
        libc.posix_spawnattr_setflags(self._attributes, flags)
        # glibc before 2.26, as in CentOS 7, refuses the flag.
        refused = libc.posix_spawnattr_setflags(self._attributes, flags | _SET_SESSION)
        self._prefix = ["/usr/bin/setsid"] if refused else []

    def spawn(self, argv: Sequence[str], env: Mapping[str, str], fds: Mapping[int, int]) -> int:
        """Starts a program, and returns its pid. `fds` gives a descriptor of ours for each of the child's."""
        if any(not name or "=" in name for name in env):
            raise ValueError("illegal environment variable name")
        libc = self._libc
        arguments = _strings([*self._prefix, *argv])
        variables = _strings([f"{name}={value}" for name, value in env.items()])
        pid = ctypes.c_int()
        actions = _Opaque()
        with contextlib.ExitStack() as cleanup:
            libc.posix_spawn_file_actions_init(actions)
            cleanup.callback(libc.posix_spawn_file_actions_destroy, actions)
            for theirs, ours in fds.items():
                _check(libc.posix_spawn_file_actions_adddup2(actions, ours, theirs), argv[0])
            error = libc.posix_spawn(ctypes.byref(pid), arguments[0], actions, self._attributes, arguments, variables)
        _check(error, argv[0])
        return pid.value


def _strings(texts: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    if any("\0" in text for text in texts):
        raise ValueError("embedded null byte")
    return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts))


def _check(error: int, program: str) -> None:
    if error:
        raise OSError(error, os.strerror(error), program)
