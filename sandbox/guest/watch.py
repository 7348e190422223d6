"""Learns from inotify which paths may have changed, to spare a scan of the whole workspace."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import select
import struct
import termios
import threading
import time
from typing import Callable

_EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200  # modify, attrib, close after write, moves, create, delete
_MOVED_FROM = 0x40
_FOLDER_MOVED_TO = 0x40000000 | 0x80
_DONT_FOLLOW = 0x02000000
_OVERFLOW = 0x4000
_WATCH_GONE = 0x8000
_MOST_TOUCHED = 100_000  # past this, a scan is cheaper
_REST_SECONDS = 0.002  # between reads, so that a busy writer doesn't take a processor; Python takes longer to start


class Watch:
    """A set of inotify watches. `on_file` and `on_moved_folder` hear of a change as soon as it is read."""

    def __init__(self, on_file: Callable[[str], None], on_moved_folder: Callable[[str], None]) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._on_file = on_file
        self._on_moved_folder = on_moved_folder
        self._lock = threading.RLock()
        self._paths: dict[int, set[str]] = {}  # one watch serves every name of a file
        self._touched: set[str] | None = set()  # None once some were missed
        self._moved_away: set[str] = set()
        self.renamed: set[str] = set()  # of the paths that `touched` last returned, those that were moved away

    def add(self, path: str) -> None:
        """Watches a folder's entries, or a file through every one of its hard links."""
        with self._lock:
            if self._fd < 0:
                return
            watch = self._libc.inotify_add_watch(self._fd, os.fsencode(path or "."), _CHANGES | _DONT_FOLLOW)
            if watch >= 0:
                self._paths.setdefault(watch, set()).add(path)
            elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES):
                self.close()  # out of watches: a watch with holes is worse than none

    def paths(self) -> list[str] | None:
        """Lists the watched paths; None if the watch has been given up."""
        with self._lock:
            return sorted(path for paths in self._paths.values() for path in paths) if self._fd >= 0 else None

    def follow(self) -> None:
        """Reads each change as it happens, for as long as the watch lasts."""
        poll = select.poll()
        poll.register(max(self._fd, 0), select.POLLIN)
        while self._fd >= 0:
            poll.poll(1000)
            self.catch_up()
            time.sleep(_REST_SECONDS)

    def catch_up(self) -> None:
        """Reads the changes so far."""
        with self._lock:
            while self._fd >= 0 and fcntl.ioctl(self._fd, termios.FIONREAD, b"\0" * 4) != b"\0" * 4:
                events = os.read(self._fd, 1 << 20)
                self._take(events)
                if len(events) < 1 << 19:  # the queue was emptied; don't chase a busy writer
                    break

    def silent(self) -> bool:
        """Whether it is sure that nothing was touched since `touched` was last called."""
        with self._lock:
            self.catch_up()
            return self._fd >= 0 and self._touched == set()

    def touched(self) -> set[str] | None:
        """Returns the paths touched since the last call, or None if that is not known."""
        with self._lock:
            self.catch_up()
            paths = self._touched if self._fd >= 0 else None
            self.renamed = self._moved_away
            self._touched = set()
            self._moved_away = set()
            return paths

    def close(self) -> None:
        """Stops watching for good."""
        with self._lock:
            if self._fd >= 0:
                os.close(self._fd)
            self._fd = -1

    def _take(self, events: bytes) -> None:
        paths: set[str] = set()
        at = 0
        while at < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, at)
            at += _EVENT.size + length
            name = os.fsdecode(events[at - length : at].rstrip(b"\0"))
            if mask & _OVERFLOW:
                self._touched = None
            elif mask & _WATCH_GONE:
                self._paths.pop(watch, None)
            for folder in self._paths.get(watch, ()):
                path = "/".join(filter(None, (folder, name)))
                paths.add(path)
                if mask & _MOVED_FROM and self._touched is not None:
                    self._moved_away.add(path)
                if mask & _FOLDER_MOVED_TO == _FOLDER_MOVED_TO:
                    self._on_moved_folder(path)
        for path in paths:
            self._on_file(path)
        if self._touched is not None and len(self._touched) < _MOST_TOUCHED:
            self._touched |= paths
        else:
            self._touched = None
