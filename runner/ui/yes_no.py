"""A yes-or-no question from a command that has no screen of its own."""

import sys

from agent_box.runner.util.safe_text import emit


def can_ask() -> bool:
    """Whether there is a terminal at which to ask."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def says_yes(question: str) -> bool:
    """Asks, and reads one line. Anything but a yes is a no, even a line that is not UTF-8."""
    emit(f"{question} [y/N] ", sys.stderr, end="")
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")
