"""Yes-or-no questions that take a whole line, for when no screen of ours holds the keyboard."""

import sys
import termios

from agent_box.runner.util.safe_text import emit, wrapped


def can_ask() -> bool:
    """Whether there is a terminal at which to ask."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def says_yes(question: str) -> bool:
    """Asks whether a command should go ahead."""
    return _ask(f"{question} [y/N] ")


def confirm(text: str) -> bool:
    """Shows what is to be trusted or set up, and asks whether to allow it."""
    print(wrapped(text, sys.stderr), file=sys.stderr)
    termios.tcflush(0, termios.TCIFLUSH)  # so that no stray key grants trust
    return _ask("Allow? Type y or n, then Enter: ")


def _ask(prompt: str) -> bool:
    """Reads one line. Anything but a yes is a no, even a line that is not UTF-8."""
    emit(prompt, sys.stderr, end="")
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")
