"""The prompt, from its argument or from standard input."""

import contextlib
import fcntl
import os
import stat
import sys
import termios
from collections.abc import Iterator

from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import emit

MAX_PROMPT_BYTES = 8 << 20
_IGNORED = (
    "note: Standard input was ignored. To send it, give - as the prompt, and pipe your own words in with it: "
    "{ echo PROMPT; COMMAND; } | agent-box run -"
)


def read_prompt(argument: str) -> str:
    """Returns the prompt's text. For `-`, that is all of standard input."""
    data = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1) if argument == "-" else os.fsencode(argument)
    if len(data) > MAX_PROMPT_BYTES:
        raise UsageError(
            f"The prompt is over {MAX_PROMPT_BYTES >> 20} MiB; put the text in a file for the agent to read."
        )
    text = data.decode("utf-8-sig", errors="replace").strip()
    if not text:
        raise UsageError(
            'The prompt is empty; say what the agent should do, as in: agent-box run "fix the failing test".'
        )
    if "\0" in text:
        raise UsageError("The prompt is not UTF-8 text, but UTF-16 or binary; convert it, for example with iconv.")
    if text.count("\ufffd") > data.count("\ufffd".encode()):  # a log with a stray byte is still worth sending
        emit("note: The prompt has bytes that are not UTF-8. The model gets U+FFFD in their place.", sys.stderr)
    return text


@contextlib.contextmanager
def naming_unread_input() -> Iterator[None]:
    """Says so if standard input has data waiting: at the start or, for a slow writer, at the end.

    It stays unread, since it may be meant for a shell's loop, or never end.
    """
    if said := _input_waits():
        emit(_IGNORED, sys.stderr)
    yield
    if not said and _input_waits():
        emit(_IGNORED, sys.stderr)


def _input_waits() -> bool:
    with contextlib.suppress(OSError):
        mode = os.fstat(0).st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode):
            return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False
