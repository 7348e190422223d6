"""The guest's end of the channel: each stream is served by a plain function in a thread."""

from __future__ import annotations

import errno
import json
import os
import queue
import threading
from typing import Any, BinaryIO, Callable, Iterator, Mapping

from . import frames

# Just over what the host reads before it gives credit. More could fill the engine's buffer while the host is suspended,
# and the blocked write would then hold up the command until its time ran out.
_OFFERED_BYTES = frames.WINDOW // 4 + (64 << 10)


class Refused(Exception):
    """A request that can't be met, in words meant for whoever made it."""


class Cancelled(Exception):
    """The host cancelled the stream."""


class Workers:
    """Threads that are kept and used again: at the process cap, a new one can't be started."""

    def __init__(self, spare: int) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(spare)
        for _ in range(spare):
            self._grow()

    def run(self, job: Callable[[], None]) -> None:
        """Runs a job in an idle thread, or a new one."""
        if not self._idle.acquire(blocking=False):
            self._grow()
        self._jobs.put(job)

    def _grow(self) -> None:
        threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.release()


class Stream:
    """One operation's data, both ways."""

    def __init__(self, number: int, write: Callable[[int, int, bytes], None]) -> None:
        self._number = number
        self._write = write
        self._inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._credit = frames.WINDOW
        self._consumed = 0
        self._on_cancel: Callable[[], object] | None = None
        self.cancelled = False

    def __iter__(self) -> Iterator[bytes]:
        """Yields the host's data, until it says END."""
        for data in iter(self._inbox.get, None):
            self.check()
            self._consumed += len(data)
            if self._consumed >= frames.WINDOW // 4:
                self._write(frames.CREDIT, self._number, frames.AMOUNT.pack(self._consumed))
                self._consumed = 0
            yield data
        self.check()

    def send(self, data: bytes) -> None:
        """Sends data, waiting while the host has too much unread."""
        for start in range(0, len(data), frames.MAX_FRAME):
            part = data[start : start + frames.MAX_FRAME]
            with self._changed:
                self._changed.wait_for(lambda: self._credit > 0 or self.cancelled)
                self._credit -= len(part)
            self.check()
            self._write(frames.DATA, self._number, part)

    def offer(self, data: bytes) -> None:
        """Sends what may be dropped, so that a slow host holds nothing up."""
        if frames.WINDOW - self._credit < _OFFERED_BYTES and not self.cancelled:
            self.send(data)

    def end(self) -> None:
        """Tells the host that no more data follows."""
        self._write(frames.END, self._number, b"")

    def check(self) -> None:
        """Raises `Cancelled` if the host has cancelled."""
        if self.cancelled:
            raise Cancelled

    def on_cancel(self, action: Callable[[], object] | None) -> None:
        """Sets what to call on cancellation; at once, if that has happened."""
        with self._changed:
            self._on_cancel = action
            if self.cancelled and action:
                action()

    def deliver(self, kind: int, payload: bytes) -> None:
        """Takes one frame from the host."""
        if kind in (frames.DATA, frames.END):
            self._inbox.put(payload if kind == frames.DATA else None)
            return
        with self._changed:
            if kind == frames.CREDIT:
                self._credit += frames.AMOUNT.unpack(payload)[0]
            else:
                self.cancelled = True
                self._inbox.put(None)
                if self._on_cancel:
                    self._on_cancel()
            self._changed.notify_all()


Operation = Callable[..., "dict[str, Any] | None"]


class Server:
    """Reads frames, and runs an operation for each new stream."""

    def __init__(self, source: BinaryIO, sink: BinaryIO, workers: Workers, operations: Mapping[str, Operation]) -> None:
        self._source = source
        self._sink = sink
        self._workers = workers
        self._operations = operations
        self._streams: dict[int, Stream] = {}
        self._writing = threading.Lock()

    def serve(self) -> None:
        """Serves until the host has gone."""
        while True:
            header = self._source.read(frames.HEADER.size)
            if len(header) < frames.HEADER.size:
                return
            kind, number, length = frames.HEADER.unpack(header)
            payload = self._source.read(length)
            if len(payload) < length:
                return
            if kind == frames.OPEN:
                self._open(number, payload)
                continue
            stream = self._streams.get(number)
            if stream:
                stream.deliver(kind, payload)

    def _open(self, number: int, request: bytes) -> None:
        stream = Stream(number, self._write)
        self._streams[number] = stream
        try:
            self._workers.run(lambda: self._answer(number, stream, request))
        except RuntimeError:
            self._finish(number, frames.ERROR, _describe(OSError(errno.EAGAIN, "the sandbox is at its process cap")))

    def _answer(self, number: int, stream: Stream, request: bytes) -> None:
        try:
            name, arguments = json.loads(request)
            self._finish(number, frames.RESULT, self._operations[name](stream, **arguments) or {})
        except Exception as error:
            self._finish(number, frames.ERROR, _describe(error))

    def _finish(self, number: int, kind: int, answer: dict[str, Any]) -> None:
        payload = json.dumps(answer).encode()
        del self._streams[number]
        self._write(kind, number, payload)

    def _write(self, kind: int, number: int, payload: bytes) -> None:
        with self._writing:
            try:
                self._sink.write(frames.HEADER.pack(kind, number, len(payload)) + payload)
                self._sink.flush()
            except OSError:
                os._exit(0)


def _describe(error: Exception) -> dict[str, str]:
    if isinstance(error, OSError) and error.errno:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
        return {"message": printable(message[-8000:]), "code": errno.errorcode.get(error.errno, "")}
    return {"message": printable(str(error) if isinstance(error, Refused) else repr(error))[:8000], "code": ""}


def printable(text: str) -> str:
    """Replaces the surrogates of a name that is not UTF-8, which the host could not print or send."""
    return text.encode(errors="replace").decode()
