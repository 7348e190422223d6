"""Keeps the index in a base, so that a session which starts from one need not look at any file."""

from __future__ import annotations

import ctypes
import marshal
import os
import shutil

from .index import Index, Known
from .streams import Refused, Stream
from .tracker import Tracker
from .watch import Watch

_FOLDER = ".git/agent-box-base"
_TAKEN = ".git/agent-box-base-taken"


def seal(tracker: Tracker, watch: Watch, _: Stream) -> None:
    """Saves the index and the watched paths, and waits until the whole base is on the disk."""
    index = tracker.index
    files = {path: tuple(known) for path, known in index.files.items()}
    os.mkdir(_FOLDER)
    with open(f"{_FOLDER}/index", "wb") as file:
        marshal.dump((files, index.folders, index.bytes, watch.paths()), file)
        file.flush()
        # A file that a power cut had emptied would pass for an agent's work, in every later session.
        if ctypes.CDLL(None).syncfs(file.fileno()):
            os.sync()


def take(tracker: Tracker, watch: Watch, _: Stream) -> None:
    """Loads the index from a new overlay, and removes it. Only then can it be trusted: no command has run."""
    os.rename(_FOLDER, _TAKEN)  # which fails on an overlay that can't rename folders
    with open(f"{_TAKEN}/index", "rb") as file:
        files, folders, size, watched = marshal.loads(file.read())
    shutil.rmtree(_TAKEN)
    index = Index()
    index.files = {path: tuple.__new__(Known, known) for path, known in files.items()}
    index.folders = folders
    index.bytes = size
    if not all(map(os.path.lexists, folders[""])):
        raise Refused("the base has lost files")
    for path in watched or ():
        watch.add(path)
    tracker.inherit(index, watched=watched is not None)
