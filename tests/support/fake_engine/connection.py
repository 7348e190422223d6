"""The guest's end of the channel: it turns frames into calls of coroutine functions, one task for each stream."""

import asyncio
import errno
import json
import traceback

from agent_box.sandbox.errors import SandboxDied
from agent_box.sandbox.guest import frames
from agent_box.sandbox.guest.streams import Refused
from tests.support.fake_engine.errors import Unsupported


class Stream:
    """One operation's data, both ways, under the protocol's flow control."""

    def __init__(self, write):
        self._write = write
        self._inbox = asyncio.Queue()
        self._credit = frames.WINDOW
        self._credited = asyncio.Event()

    async def receive(self):
        """Returns the payload of each DATA frame, once the host has said END."""
        payloads = []
        while (payload := await self._inbox.get()) is not None:
            payloads.append(payload)
            self._write(frames.CREDIT, frames.AMOUNT.pack(len(payload)))
        return payloads

    async def send(self, data):
        for start in range(0, len(data), frames.MAX_FRAME):
            while self._credit <= 0:
                self._credited.clear()
                await self._credited.wait()
            part = data[start : start + frames.MAX_FRAME]
            self._credit -= len(part)
            self._write(frames.DATA, part)

    def end(self):
        self._write(frames.END, b"")

    def deliver(self, kind, payload):
        if kind == frames.CREDIT:
            self._credit += frames.AMOUNT.unpack(payload)[0]
            self._credited.set()
        else:
            self._inbox.put_nowait(payload if kind == frames.DATA else None)


class FakeConnection:
    """Implements `Connection`. What an operation raises by mistake, or can't imitate, is added to `faults`."""

    stderr = ""

    def __init__(self, operations, faults):
        self.alive = True
        self._operations = operations
        self._faults = faults
        self._loop = asyncio.get_running_loop()
        self._output = asyncio.Queue()
        self._booted = False
        self._streams = {}
        self._tasks = {}

    async def read(self):
        data = await self._output.get()
        if not data:
            self._output.put_nowait(b"")  # the end stays the end
        return data

    async def write(self, data):
        """Takes the guest's code first, which it drops, and then one whole frame at a time."""
        if not self.alive:
            raise SandboxDied("The container stopped.")
        if not self._booted:
            self._booted = True
            return
        kind, number, _ = frames.HEADER.unpack_from(data)
        payload = data[frames.HEADER.size :]
        if kind == frames.OPEN:
            self._open(number, *json.loads(payload))
        elif number in self._streams and kind == frames.CANCEL:
            self._tasks[number].cancel()
        elif number in self._streams:
            self._streams[number].deliver(kind, payload)

    async def close(self):
        if self.alive or self._tasks:
            self.alive = False
            self._stop()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def kill(self):
        """Ends the container without a word to the host. Any thread may call this."""
        self.alive = False
        self._loop.call_soon_threadsafe(self._stop)

    def _stop(self):
        self._output.put_nowait(b"")
        for task in self._tasks.values():
            task.cancel()

    def _open(self, number, name, arguments):
        stream = self._streams[number] = Stream(lambda kind, payload: self._send(kind, number, payload))
        task = self._tasks[number] = asyncio.create_task(self._perform(stream, name, arguments))
        # In a callback, since a task that is cancelled before its first step runs none of its own code.
        task.add_done_callback(lambda _: self._answer(number))

    async def _perform(self, stream, name, arguments):
        """Returns the kind of the last frame, and its content."""
        try:
            if name not in self._operations:
                raise Unsupported(f"the operation {name}")
            return frames.RESULT, await self._operations[name](stream, **arguments) or {}
        except Refused as error:
            return frames.ERROR, {"message": str(error), "code": ""}
        except OSError as error:
            return frames.ERROR, {
                "message": f"{error.filename}: {error.strerror}",
                "code": errno.errorcode[error.errno],
            }
        except Exception as error:
            self._faults.append(f"{name}({arguments}):\n{traceback.format_exc()}")
            return frames.ERROR, {"message": repr(error), "code": ""}

    def _answer(self, number):
        task = self._tasks.pop(number)
        del self._streams[number]
        kind, answer = (frames.ERROR, {"message": "Cancelled()", "code": ""}) if task.cancelled() else task.result()
        self._send(kind, number, json.dumps(answer).encode())

    def _send(self, kind, number, payload):
        if self.alive:
            self._output.put_nowait(frames.HEADER.pack(kind, number, len(payload)) + payload)
