"""The commands that the fake's shell knows, with the messages of GNU coreutils. Add one when a test needs it."""

import contextlib
import itertools

from tests.support.fake_engine.disk import FOLDER, absolute
from tests.support.fake_engine.errors import Unsupported

_nanoseconds = itertools.count()


class Process:
    """What one command is given, and what it leaves."""

    def __init__(self, disk, folder, stdin):
        self.disk = disk
        self.stdin = stdin
        self.writes = []  # each a file descriptor and bytes, in order
        self.code = 0
        self._folder = folder

    def path(self, name):
        if name.startswith("-"):
            raise Unsupported(f"the option {name}")
        return absolute(name, self._folder)

    def write(self, data):
        self.writes.append((1, data))

    def print(self, *lines):
        self.write("".join(f"{line}\n" for line in lines).encode())

    def fail(self, message, code=1):
        self.writes.append((2, f"{message}\n".encode()))
        self.code = code

    @contextlib.contextmanager
    def reporting(self, what):
        """Turns an `OSError` into a message and a failure."""
        try:
            yield
        except OSError as error:
            self.fail(f"{what}: {error.strerror}")


def true(process):
    pass


def false(process):
    process.code = 1


def echo(process, *words):
    bare, words = _flag("-n", words)
    if words and words[0].startswith("-"):
        raise Unsupported(f"the option {words[0]}")
    process.write(" ".join(words).encode() + (b"" if bare else b"\n"))


def seq(process, *ends):
    first, last = ends if len(ends) == 2 else (1, *ends)
    process.print(*range(int(first), int(last) + 1))


def date(process, form):
    """Prints something new each time."""
    if form != "+%N":
        raise Unsupported(f"the format {form}")
    process.print(f"{next(_nanoseconds):09}")


def cat(process, *names):
    if not names:
        process.write(process.stdin)
    for name in names:
        with process.reporting(f"cat: {name}"):
            process.write(process.disk.read(process.path(name)))


def tail(process, unit, count, name=None):
    with process.reporting(f"tail: cannot open '{name}' for reading"):
        data = process.disk.read(process.path(name)) if name else process.stdin
        last = slice(-int(count), None)
        process.write({"-c": data[last], "-n": b"".join(data.splitlines(keepends=True)[last])}[unit])


def touch(process, *names):
    for name in names:
        with process.reporting(f"touch: cannot touch '{name}'"):
            process.disk.write(process.path(name), b"", append=True)


def mkdir(process, *names):
    parents, names = _flag("-p", names)
    make = process.disk.make_folders if parents else process.disk.make_folder
    for name in names:
        with process.reporting(f"mkdir: cannot create directory \u2018{name}\u2019"):
            make(process.path(name))


def cp(process, source, target):
    process.disk.write(process.path(target), process.disk.read(process.path(source)))


def rm(process, *names):
    recursive, names = _flag("-r", names)
    for name in names:
        if process.disk.get(process.path(name)) == FOLDER and not recursive:
            process.fail(f"rm: cannot remove '{name}': Is a directory")
            continue
        with process.reporting(f"rm: cannot remove '{name}'"):
            process.disk.remove(process.path(name))


def ls(process, name="."):
    node = process.disk.get(process.path(name))
    if node == FOLDER:
        process.print(*(each for each in process.disk.names(process.path(name)) if not each.startswith(".")))
    elif node:
        process.print(name)
    else:
        process.fail(f"ls: cannot access '{name}': No such file or directory", 2)


def test(process, flag, name):
    if flag != "-e":
        raise Unsupported(f"the test {flag}")
    process.code = 0 if process.disk.get(process.path(name)) else 1


def _flag(flag, arguments):
    """Returns whether the arguments start with `flag`, and the others."""
    given = arguments[:1] == (flag,)
    return given, arguments[1:] if given else arguments


PROGRAMS = {each.__name__: each for each in (true, false, echo, seq, date, cat, tail, touch, mkdir, cp, rm, ls, test)}
