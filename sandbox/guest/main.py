"""The guest's start: it shields itself from the commands that it will run, then serves the host."""

from __future__ import annotations

import ctypes
import functools
import gc
import importlib
import os
import signal
from typing import Any, BinaryIO, Callable, Mapping

from . import proxy
from .commands import Commands
from .head import head, read_small
from .processes import OomScore, Processes
from .scan import ROOT, make_listable
from .streams import Operation, Server, Stream, Workers
from .tracker import Tracker
from .variables import Variables

_PR_SET_DUMPABLE = 4


def main(source: BinaryIO) -> None:
    """Serves the host until it goes away."""
    score = OomScore()  # first: the shield closes this file to us too
    sink = _shield()
    gc.set_threshold(100_000)  # the index is many small objects that stay
    programs = {name: _which(name) for name in ("bash", "git", "rg")}
    workers = Workers(spare=6)
    processes = Processes(workers, score)
    commands = Commands(processes, programs["bash"])
    tracker = Tracker()
    variables = Variables(commands.env)

    def hello(
        _: Stream, env: Mapping[str, str], home_files: Mapping[str, str], markers: Mapping[str, str], has_set_up: bool
    ) -> dict[str, Any]:
        variables.take(env, has_set_up)
        os.environ["HOME"] = commands.env["HOME"]
        for name, content in home_files.items():
            path = os.path.join(commands.env["HOME"], name)
            if not os.path.lexists(path):
                with open(path, "x") as file:
                    file.write(content)
        make_listable("", os.lstat(ROOT).st_mode)
        missing = [name for name, path in programs.items() if not path]
        return {"missing": missing, "empty": not os.listdir("."), **{key: read_small(markers[key]) for key in markers}}

    operations: dict[str, Operation] = {
        "hello": hello,
        "run": lambda *args, **arguments: {**commands.run(*args, **arguments), **tracker.unchanged()},
        "read": _lazy("reading", lambda module: module.read),
        "resolve": _lazy("editing", lambda module: module.resolve),
        "write": _lazy("editing", lambda module: module.write),
        "edit": _lazy("editing", lambda module: module.edit),
        "grep": _lazy("search", lambda module: module.Search(commands, programs["rg"]).grep),
        "glob": _lazy("search", lambda module: module.Search(commands, programs["rg"]).glob),
        "execute": _lazy("plain", lambda module: functools.partial(module.execute, commands, programs["bash"])),
        "load": _lazy("plain", lambda module: module.load),
        "save": _lazy("plain", lambda module: module.save),
        "head": head,
        "track": tracker.track,
        "note_products": tracker.note_products,
        "put": tracker.put,
        "changes": tracker.changes,
        "export": variables.export,
        "find_strays": _lazy("products", lambda module: module.find_strays),
        "scrub": _lazy("products", lambda module: module.Products(tracker.paths).scrub),
        "pack": _lazy("products", lambda module: module.Products(tracker.paths).pack),
        "unpack": _lazy("products", lambda module: module.Products(tracker.paths).unpack),
        "piped": _lazy("piped", lambda module: module.Piped(processes, workers, programs["bash"], commands.env).run),
        "proxy": proxy.serve,
    }
    Server(source, sink, workers, operations).serve()
    os._exit(0)  # PID 1 takes every other process with it


def _lazy(name: str, pick: Callable[[Any], Operation]) -> Operation:
    """Makes an operation whose module is compiled when it is first used, and not while the host waits for a start."""
    return lambda *args, **arguments: pick(importlib.import_module(f".{name}", __package__))(*args, **arguments)


def _shield() -> BinaryIO:
    """Shields the guest from commands, and returns the stream to the host, which none can inherit or open."""
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # closes /proc/1/fd and ptrace to our own user
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # PID 1 gets only the signals that it handles
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    os.umask(0o022)
    sink = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return sink


def _which(name: str) -> str:
    folders = [folder for folder in os.get_exec_path() if folder.startswith("/")]
    return next((f"{folder}/{name}" for folder in folders if os.access(f"{folder}/{name}", os.X_OK)), "")
