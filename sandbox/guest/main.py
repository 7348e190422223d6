"""The guest's start: it shields itself from the commands that it will run, then serves the host."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import importlib
import os
import signal
from typing import Any, BinaryIO, Callable, Mapping, Sequence

from . import proxy
from .bytecode import Bytecode, FreshBytecode
from .commands import Commands
from .head import head, read_small
from .processes import OomScore, Processes
from .programs import offer_python, which
from .scan import ROOT, make_listable
from .streams import Operation, Server, Stream, Workers
from .tracker import Tracker
from .variables import Variables
from .watch import Watch

_PR_SET_DUMPABLE = 4


def main(source: BinaryIO) -> None:
    """Serves the host until it goes away."""
    score = OomScore()  # first: the shield closes this file to us too
    sink = _shield()
    gc.set_threshold(100_000)  # the index is many small objects that stay
    programs = {name: which(name) for name in ("bash", "git", "rg")}
    workers = Workers(spare=8)
    processes = Processes(workers, score)
    commands = Commands(processes, workers, programs["bash"])
    offer_python(commands.env)
    workspaces = [ROOT]
    bytecode = Bytecode(workspaces)
    watch = Watch(bytecode.forget, bytecode.forget_folder)
    workers.run(watch.follow)
    fresh_bytecode = FreshBytecode()
    workers.run(fresh_bytecode.follow)
    tracker = Tracker(watch, bytecode.forget)
    variables = Variables(commands.env)

    def hello(
        _: Stream,
        env: Mapping[str, str],
        home_files: Mapping[str, str],
        markers: Mapping[str, str],
        has_set_up: bool,
        aliases: Sequence[str],
    ) -> dict[str, Any]:
        workspaces.extend(aliases)
        variables.take(env, has_set_up)
        os.environ["HOME"] = commands.env["HOME"]
        for name, content in home_files.items():
            path = os.path.join(commands.env["HOME"], name)
            with contextlib.suppress(FileExistsError, NotADirectoryError, PermissionError):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "x") as file:
                    file.write(content)
        make_listable("", os.lstat(ROOT).st_mode)
        missing = [name for name in ("bash", "git") if not programs[name]]
        return {"missing": missing, "empty": not os.listdir("."), **{key: read_small(markers[key]) for key in markers}}

    def run(stream: Stream, **arguments: Any) -> dict[str, Any]:
        watch.catch_up()  # so that no stale bytecode is left
        fresh_bytecode.catch_up()
        return {**commands.run(stream, **arguments), **tracker.unchanged()}

    operations: dict[str, Operation] = {
        "hello": hello,
        "run": run,
        "read": _lazy("reading", lambda module: module.read),
        "resolve": _lazy("editing", lambda module: module.resolve),
        "write": _lazy("editing", lambda module: functools.partial(module.write, bytecode.forget)),
        "edit": _lazy("editing", lambda module: functools.partial(module.edit, bytecode.forget)),
        "grep": _lazy("search", lambda module: module.Search(commands, programs, workspaces).grep),
        "glob": _lazy("search", lambda module: module.Search(commands, programs, workspaces).glob),
        "execute": _lazy("plain", lambda module: functools.partial(module.execute, commands)),
        "load": _lazy("plain", lambda module: module.load),
        "save": _lazy("plain", lambda module: module.save),
        "head": head,
        "track": tracker.track,
        "note_products": tracker.note_products,
        "put": tracker.put,
        "changes": tracker.changes,
        "seal_base": _lazy("base", lambda module: functools.partial(module.seal, tracker, watch)),
        "take_base": _lazy("base", lambda module: functools.partial(module.take, tracker, watch)),
        "export": variables.export,
        "find_strays": _lazy("products", lambda module: module.find_strays),
        "scrub": _lazy("products", lambda module: module.Products(tracker.paths).scrub),
        "pack": _lazy("products", lambda module: module.Products(tracker.paths).pack),
        "unpack": _lazy("products", lambda module: module.Products(tracker.paths).unpack),
        "piped": _lazy("piped", lambda module: module.Piped(processes, workers, programs["bash"], commands.env).run),
        "proxy": proxy.serve,
        "record": _lazy("logs", lambda module: module.record),
        "read_since": _lazy("logs", lambda module: module.read_since),
        "await_text": _lazy("logs", lambda module: functools.partial(module.await_text, commands)),
        "await_port": _lazy("ports", lambda module: module.await_port),
        "watch_ports": _lazy("ports", lambda module: module.watch),
        "connect": _lazy("ports", lambda module: functools.partial(module.connect, workers)),
        "attach": _lazy("visiting", lambda module: functools.partial(module.attach, commands, workers)),
        "copy_out": _lazy("visiting", lambda module: module.copy_out),
    }
    Server(source, sink, workers, operations).serve()
    os._exit(0)  # PID 1 takes every other process with it


def _lazy(name: str, pick: Callable[[Any], Operation]) -> Operation:
    """Makes an operation whose module is compiled when it is first used, and not while the host waits for a start."""
    load = functools.lru_cache(lambda: importlib.import_module(f".{name}", __package__))
    return lambda *args, **arguments: pick(load())(*args, **arguments)


def _shield() -> BinaryIO:
    """Shields the guest from commands, and returns the stream to the host, which none can inherit or open."""
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # closes /proc/1/fd and ptrace to our own user
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # PID 1 gets only the signals that it handles
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    os.umask(0o022)
    sink = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return sink
