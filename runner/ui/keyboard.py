"""Single keys from the terminal, while the agent works or a question waits."""

import asyncio
import codecs
import contextlib
import os
import select
import termios
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from prompt_toolkit.input.vt100_parser import Vt100Parser
    from prompt_toolkit.key_binding import KeyPress

_INPUT_MODES, _LOCAL_MODES, _CHARACTERS = 0, 3, 6  # in the list that termios gives
_POLL_SECONDS = 0.02  # it polls, because macOS can't wait on a terminal with kqueue
_NAMES = {"c-m": "enter", "c-h": "backspace", "<bracketed-paste>": "paste"}


class Key(NamedTuple):
    """One key. Its name is `text`, `paste`, `enter`, `backspace`, `closed`, or as in prompt_toolkit, such as `c-a`."""

    name: str
    text: str = ""


Listener = Callable[[Key], None]


def keys_of(presses: Iterable["KeyPress"]) -> Iterator[Key]:
    """Turns prompt_toolkit's key presses into keys. An Escape with another key right behind it is that key with Alt."""
    names = [(getattr(press.key, "value", "text"), press.data) for press in presses]
    with_alt = False
    for place, (name, text) in enumerate(names, 1):
        if name == "escape" and place < len(names) and not with_alt:
            with_alt = True
            continue
        name = _NAMES.get(name, name)
        yield Key(f"alt-{name}" if with_alt and name != "escape" else name, text)
        with_alt = False


class Keyboard:
    """Gives each key to the latest listener. While there is one, the terminal neither echoes nor waits for Enter."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.last_key_at = 0.0  # by `time.monotonic`
        self.has_draft = False  # whether a message is half typed
        self._listeners: list[Listener] = []
        self._polling: asyncio.Task[None] | None = None
        self._modes: list[Any] | None = None  # the terminal's own
        self._held = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._parser: Vt100Parser | None = None
        self._parsed: list[KeyPress] = []

    @property
    def is_ours(self) -> bool:
        """Whether this process is in the terminal's foreground, or else has a terminal that controls nobody."""
        try:
            return os.tcgetpgrp(self.descriptor) == os.getpgrp()
        except OSError:
            return True

    @contextlib.contextmanager
    def listening(self, listener: Listener, *, last_in_line: bool = False) -> Iterator[Listener | None]:
        """Gives the keys to `listener` while the block runs. Yields the one that had them before, if any.

        One that is `last_in_line` gets them only while there is no other.
        """
        former = self._listeners[-1] if self._listeners else None
        self._listeners.insert(0 if last_in_line else len(self._listeners), listener)
        if not self._polling:
            self._modes = None
            self.hold()
            self._polling = asyncio.get_running_loop().create_task(self._poll())
        try:
            yield former
        finally:
            self._listeners.remove(listener)
            if not self._listeners and self._polling:
                self._polling.cancel()
                self._polling = None
                self.release()

    def hold(self) -> None:
        """Sets the terminal up for single keys, if anyone listens. Ctrl-C and Ctrl-Z still send their signals."""
        if self._held or not (self._listeners and self.is_ours):
            return
        with contextlib.suppress(OSError, termios.error):
            modes = termios.tcgetattr(self.descriptor)
            self._modes = self._modes or termios.tcgetattr(self.descriptor)
            modes[_INPUT_MODES] &= ~termios.ICRNL
            modes[_LOCAL_MODES] &= ~(termios.ECHO | termios.ICANON)
            modes[_CHARACTERS][termios.VMIN], modes[_CHARACTERS][termios.VTIME] = 1, 0
            termios.tcsetattr(self.descriptor, termios.TCSANOW, modes)
            self._held = True
        if early := self._read():  # whose Enter the terminal has already made a line feed of
            self._feed(early.replace("\n", "\r"))

    def release(self) -> None:
        """Gives the terminal its own modes back."""
        if self._held and self._modes:
            self._held = False
            with contextlib.suppress(OSError, termios.error):
                termios.tcsetattr(self.descriptor, termios.TCSANOW, self._modes)

    async def pause(self, seconds: float) -> None:
        """Returns once no key has come for so long."""
        while (left := self.last_key_at + seconds - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self.is_ours:
                continue
            self.hold()
            if (text := self._read()) is None:
                self._give(Key("closed"))
            else:
                self._feed(text)

    def _read(self) -> str | None:
        """Returns what has been typed; None if the terminal has gone."""
        try:
            if not select.select([self.descriptor], [], [], 0)[0]:
                return ""
            data = os.read(self.descriptor, 1 << 16)
        except OSError:
            return None
        return self._decoder.decode(data) if data else None

    def _feed(self, text: str) -> None:
        if text and not self._parser:
            from prompt_toolkit.input.vt100_parser import Vt100Parser

            self._parser = Vt100Parser(self._parsed.append)
        if not self._parser:
            return
        if text:
            self._parser.feed(text)
        else:
            self._parser.flush()  # a lone Escape starts no sequence
        presses = self._parsed.copy()
        self._parsed.clear()
        for key in keys_of(presses):
            self._give(key)

    def _give(self, key: Key) -> None:
        if key.name != "closed":
            self.last_key_at = time.monotonic()
        if self._listeners:
            self._listeners[-1](key)
