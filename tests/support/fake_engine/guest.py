"""The operations that the host asks of a container. Of the real guest, only pure functions are used."""

import asyncio
import posixpath
import re

from agent_box.sandbox.container import FILLED
from agent_box.sandbox.engine import HOME, WORKSPACE
from agent_box.sandbox.guest import editing, form
from agent_box.sandbox.guest import proxy as wire
from agent_box.sandbox.guest.streams import Refused
from tests.support.fake_engine.disk import FOLDER, absolute
from tests.support.fake_engine.errors import Unsupported
from tests.support.fake_engine.shell import Shell
from tests.support.fake_engine.tracker import Tracker

# The end of the runner's script that makes the sandbox's `.git`. With no git here, the marker is all that it leaves.
_SEEDS_GIT = re.compile(rf"\nprintf (\w+) > {re.escape(FILLED)}\Z")
_NOTE_BYTES = 200  # of a page, kept free for the line that says how to go on


class Guest:
    def __init__(self, disk, on_sleep):
        self._disk = disk
        self._on_sleep = on_sleep
        self._env = {}
        tracker = Tracker(disk)
        own = (self.hello, self.proxy, self.run, self.resolve, self.read, self.load, self.write, self.edit)
        tracking = (tracker.track, tracker.put, tracker.changes, tracker.head, tracker.pack, tracker.unpack)
        self.operations = {operation.__name__: operation for operation in (*own, *tracking)}
        self.operations |= {"note_products": tracker.note_products, "execute": _execute}
        self.operations |= {
            "export": _nothing,
            "find_strays": _no_paths,
            "watch_ports": _never,
            "read_since": self.read_since,
        }

    async def hello(self, _, env, home_files, markers, has_set_up, aliases):
        self._env = env
        found = {key: self._disk.read(path).decode() if self._disk.get(path) else "" for key, path in markers.items()}
        return {"missing": [], "empty": not self._disk.names(WORKSPACE), **found}

    async def proxy(self, stream, certificates):
        """Says that it listens, and waits to be cancelled. No command here makes a connection."""
        await stream.send(wire.MESSAGE.pack(wire.READY, 0))
        await stream.receive()

    async def run(self, stream, command, timeout, capture, env, live, stdout=None):
        if seeded := _SEEDS_GIT.search(command):
            command = f"echo -n {seeded[1]} > {FILLED}"
        output = _Capture(self._disk, **capture)
        apart = _Capture(self._disk, **stdout) if stdout else None

        async def show(descriptor, data):
            output.add(data)
            if apart and descriptor == 1:
                apart.add(data)
            if live and data:
                await stream.send(data if live == "all" else output.data[-4096:])

        if capture["eager"]:
            stream.end()  # tells the host that a job has started
        try:
            async with asyncio.timeout(timeout):
                exit_code = await Shell(self._disk, self._env | env, self._on_sleep).run(command, show)
        except TimeoutError:
            exit_code = None
        return {"exit_code": exit_code, "timed_out": exit_code is None, "output": output.summary()}

    async def resolve(self, _, path):
        path = absolute(re.sub(r"^~(?=/|$)", HOME, path))
        if (node := self._disk.get(path)) and node.kind == "link":
            raise Unsupported(f"following the link {path}")
        return {"path": path}

    async def read(self, _, path, offset, limit, column, budget):
        content = self._load(path)
        lines = content.decode(errors="replace").splitlines()
        if not lines:
            return {"text": "(empty file)"}
        page = [f"{number:6}\t{line}" for number, line in enumerate(lines, 1)][offset - 1 :][:limit]
        if column > 1 or b"\0" in content or not page or len("\n".join(page).encode()) >= budget - _NOTE_BYTES:
            raise Unsupported("a page that is binary, past the end, within a line or over its budget")
        shown = len(page)
        if offset + limit <= len(lines):
            page.append(f"[The file has {len(content):,} bytes and goes on. Read more with offset={offset + limit}.]")
        return {"text": "\n".join(page), "lines": shown, "utf8": form.is_utf8(content)}

    async def load(self, stream, path, limit):
        content = self._load(path)
        if len(content) > limit:
            raise Unsupported("loading a file past its limit")
        if content:
            await stream.send(content)
        return {}

    async def read_since(self, _, path, offset, keep):
        new = _Capture(self._disk, path, keep, cap=1 << 30, eager=False)
        new.data = self._load(path)[offset:]
        return new.summary()

    async def write(self, stream, path, preview):
        given = b"".join(await stream.receive())
        existed = bool(self._disk.get(path))
        before = self._load(path) if existed else b""
        content, kept = form.in_form_of(before, given)
        if preview:
            await stream.send(editing.diff(before, content))
        else:
            self._disk.make_folders(posixpath.dirname(path))
            self._disk.write(path, content)
        return {"existed": existed, "size": len(content), **kept}

    async def edit(self, stream, path, old, new, replace_all, preview):
        before = self._load(path)
        utf8 = form.require_same_encoding(before, new.encode())
        after, count, line = editing.replace(before, old.encode(), new.encode(), replace_all)
        if preview:
            await stream.send(editing.diff(before, after))
        else:
            self._disk.write(path, after)
        return {"replaced": count, "line": line, "utf8": utf8, "excerpt": editing.excerpt(after, line, new)}

    def _load(self, path):
        node = self._disk.get(path)
        if node is None:
            raise Refused(f"{path} does not exist.")
        if node == FOLDER:
            raise Refused(f"{path} is a folder. List it with glob, or name a file in it.")
        return self._disk.read(path)


async def _nothing(_, values):
    return {}


async def _never(stream):
    await stream.receive()


async def _no_paths(_, since):
    return {"paths": []}


async def _execute(stream, command, **arguments):
    """Answers the runner's own questions, as if git's index and the shell's profile were empty."""
    if command[0] == "bash" and "~/.bashrc" in command[-1]:
        listing = b"HOME=/\0=end\0" * 2
        await stream.send(listing)
        return {"exit_code": 0, "timed_out": False, "stdout_bytes": len(listing), "truncated": False}
    if "git " not in command:
        raise Unsupported(f"executing {command}")
    return {"exit_code": 0, "timed_out": False, "stdout_bytes": 0, "truncated": False}


class _Capture:
    """Gathers a command's output, and saves it as a managed file once it outgrows `keep` bytes."""

    def __init__(self, disk, path, keep, cap, eager):
        self.data = b""
        self._disk, self._path, self._keep, self._cap = disk, path, keep, cap
        self._saved = eager
        self.add(b"")

    def add(self, data):
        self.data += data
        if len(self.data) > self._cap:
            raise Unsupported("an output past its cap")
        self._saved |= len(self.data) > self._keep
        if self._saved:
            self._disk.write(self._path, self.data)

    def summary(self):
        text = self.data.decode("latin-1")  # which carries any bytes through JSON
        return {
            "head": text[: self._keep],
            "tail": text[-self._keep :] if len(text) > self._keep else "",
            "size": len(text),
            "lines": text.count("\n") + (text[-1:] not in ("", "\n")),
            "saved": self._saved,
            "stopped": "",
        }
