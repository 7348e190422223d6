"""Learns from inotify which paths may have changed, to spare a scan of the whole workspace."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import struct
import termios

_EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200  # modify, attrib, close after write, moves, create, delete
_MOVED_FROM = 0x40
_DONT_FOLLOW = 0x02000000
_OVERFLOW = 0x4000
_WATCH_GONE = 0x8000


class Watch:
    """The inotify watches on the workspace."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._paths: dict[int, set[str]] = {}  # one watch serves every name of a file
        self.renamed: set[str] = set()  # of the paths that `touched` last returned, those that were moved away

    def add(self, path: str) -> None:
        """Watches a folder's entries, or a file through every one of its hard links."""
        if self._fd < 0:
            return
        watch = self._libc.inotify_add_watch(self._fd, os.fsencode(path or "."), _CHANGES | _DONT_FOLLOW)
        if watch >= 0:
            self._paths.setdefault(watch, set()).add(path)
        elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES):
            self.close()  # out of watches: a watch with holes is worse than none

    def silent(self) -> bool:
        """Whether it is sure that nothing was touched since `touched` was last called."""
        return self._fd >= 0 and fcntl.ioctl(self._fd, termios.FIONREAD, b"\0" * 4) == b"\0" * 4

    def touched(self) -> set[str] | None:
        """Returns the paths touched since the last call, or None if that is not known."""
        self.renamed = set()
        if self._fd < 0:
            return None
        paths: set[str] = set()
        overflowed = False
        while True:
            try:
                events = os.read(self._fd, 1 << 20)
            except BlockingIOError:
                break
            at = 0
            while at < len(events):
                watch, mask, _, length = _EVENT.unpack_from(events, at)
                at += _EVENT.size + length
                name = os.fsdecode(events[at - length : at].rstrip(b"\0"))
                overflowed = overflowed or bool(mask & _OVERFLOW)
                if mask & _WATCH_GONE:
                    self._paths.pop(watch, None)
                elif watch in self._paths:
                    named = ["/".join(filter(None, (path, name))) for path in self._paths[watch]]
                    paths.update(named)
                    if mask & _MOVED_FROM:
                        self.renamed.update(named)
            if len(events) < 1 << 19:  # the queue was emptied; don't chase a busy writer
                break
        return None if overflowed else paths

    def close(self) -> None:
        """Stops watching for good."""
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = -1
