"""Gets a model's key from a command in the user's config. A key is kept in memory only, for the whole process."""

import asyncio
import contextlib
import os
import re
import selectors
import signal
import subprocess
import threading
import time
from dataclasses import dataclass, field

from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.masking import Masker
from agent_box.runner.util.safe_text import stripped

SECONDS = 60.0
MAX_BYTES = 16 * 2**10
_POLL_SECONDS = 0.05
_QUOTED_CHARACTERS = 400

_keys: dict["KeyCommand", str] = {}
_lock = threading.Lock()  # so that a batch's sessions, refused together, renew a key once


@dataclass(frozen=True)
class KeyCommand:
    """A provider's `key_command`."""

    provider: str
    text: str = field(repr=False)  # it may hold a secret of its own, so no message quotes it

    def __str__(self) -> str:
        return f"providers.{self.provider}.key_command"

    def key(self, refused: str | None = None, stop: threading.Event | None = None) -> str:
        """Returns the kept key, or runs the command if there is none or it was `refused`. Raises `UsageError`."""
        with _lock:
            if _keys.get(self, refused) == refused:
                _keys[self] = self._fetch(stop or threading.Event())
            return _keys[self]

    async def key_in_thread(self, refused: str | None = None) -> str:
        """Does as `key` without blocking the event loop. A cancellation ends the command."""
        stop = threading.Event()
        try:
            return await asyncio.to_thread(self.key, refused, stop)
        finally:
            stop.set()

    def _fetch(self, stop: threading.Event) -> str:
        code, output, errors = self._run(stop)
        key = output.decode("utf-8-sig", "replace").strip()
        if code:
            mask = Masker({**fetched_keys(), "output": key})
            words = " ".join(stripped(mask(errors.decode(errors="replace"))).split())[-_QUOTED_CHARACTERS:]
            ending = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
            raise self._error(f'{ending} ("{words}")' if words else ending, "run it yourself, and mend what it reports")
        if not key:
            raise self._error("printed nothing", "make it print the key on standard output")
        if not re.fullmatch(r"[!-~]+", key):
            raise self._error("printed several lines, a space or a non-ASCII character", "make it print the key alone")
        return key

    def _run(self, stop: threading.Event) -> tuple[int, bytes, bytes]:
        """Returns the command's exit code, its output and the start of its errors."""
        pipe = subprocess.PIPE
        try:
            # Not in the repo, from where `python -c` or `npx` would load files that the agent has written.
            process = subprocess.Popen(
                self.text,
                shell=True,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
            )
        except OSError as error:
            raise self._error(f"could not be started ({error.strerror})", "correct it") from None
        with process:
            try:
                return self._collect(process, stop)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise

    def _collect(self, process: "subprocess.Popen[bytes]", stop: threading.Event) -> tuple[int, bytes, bytes]:
        """Reads until the command has exited. A daemon that it leaves, such as gpg-agent, may keep the pipes open."""
        assert process.stdout and process.stderr
        output, errors = bytearray(), bytearray()
        deadline = time.monotonic() + SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ, output)
            selector.register(process.stderr, selectors.EVENT_READ, errors)
            while not stop.is_set() and time.monotonic() < deadline:
                code = process.poll()
                ready = selector.select(_POLL_SECONDS if code is None else 0)
                if code is not None and not ready:
                    return code, bytes(output), bytes(errors)
                for stream, _ in ready:
                    if not (piece := os.read(stream.fd, MAX_BYTES)):
                        selector.unregister(stream.fileobj)
                    elif len(stream.data) <= MAX_BYTES:
                        stream.data.extend(piece)
                if len(output) > MAX_BYTES:
                    raise self._error(f"printed over {MAX_BYTES:,} bytes", "make it print the key alone")
        raise self._error(
            f"did not finish within {SECONDS:g} seconds", "sign in first, since it can't ask you anything"
        )

    def _error(self, cause: str, fix: str) -> UsageError:
        return UsageError(f"{self} in your config {cause}; {fix}.")


def fetched_keys() -> dict[str, str]:
    """Returns the latest key of each command that has run, by the setting's name."""
    return {str(command): key for command, key in _keys.copy().items()}
