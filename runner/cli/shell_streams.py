"""This process's standard streams, as those of a program in the sandbox."""

import asyncio
import contextlib
import os
import signal
import termios
import threading
import tty
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from agent_box.sandbox.guest import frames
from agent_box.sandbox.threads import in_thread

_CHUNK = 64 << 10


def terminal_size() -> tuple[int, int] | None:
    """Returns the rows and columns of the terminal; None unless both input and output are one."""
    if not (os.isatty(0) and os.isatty(1)):
        return None
    columns, rows = os.get_terminal_size(1)
    return rows or 24, columns or 80


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    """Passes every key on, Ctrl-C too, while the block runs."""
    modes = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal has hung up
            termios.tcsetattr(0, termios.TCSADRAIN, modes)


async def send_input(send: Callable[[bytes], Awaitable[None]], *, resizes: bool) -> None:
    """Sends standard input and its end and, with `resizes`, each new size of the terminal."""
    loop = asyncio.get_running_loop()
    messages: asyncio.Queue[bytes] = asyncio.Queue()
    room = threading.Semaphore(4)

    def read_all() -> None:  # in a thread, since no event loop can wait on every kind of file
        with contextlib.suppress(RuntimeError):  # the loop has closed
            with contextlib.suppress(OSError):
                while room.acquire() and (data := os.read(0, _CHUNK)):
                    loop.call_soon_threadsafe(messages.put_nowait, frames.INPUT + data)
            loop.call_soon_threadsafe(messages.put_nowait, b"")

    def resized() -> None:
        if size := terminal_size():
            messages.put_nowait(frames.RESIZE + frames.SIZE.pack(*size))

    threading.Thread(target=read_all, daemon=True).start()
    if resizes:
        loop.add_signal_handler(signal.SIGWINCH, resized)
    with contextlib.suppress(ConnectionError):
        while True:
            await send(await messages.get())
            room.release()


async def show(data: bytes, *, is_error: bool) -> None:
    """Writes a program's output as it is. Raises `BrokenPipeError` once nobody reads it."""
    while data:  # in a thread that nothing waits for, since the reader may have stalled
        data = data[await in_thread(partial(os.write, 2 if is_error else 1, data)) :]
