"""Checks the arguments that the user passes on to an agent.

Only options that are known to be harmless pass, since any new version may add one that gives a tool back.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import shorten

Takes = Literal["nothing", "value", "optional value", "path"]


@dataclass(frozen=True)
class Arguments:
    """A command line, taken apart."""

    options: Sequence[tuple[str, str | None]]  # each by its long name, with its value
    words: Sequence[str]  # the rest: a subcommand, a prompt

    def spelt(self) -> list[str]:
        """Returns the options in the one form that no parser can read otherwise: each as one word."""
        return [name if value is None else f"{name}={value}" for name, value in self.options]


def parse(program: str, given: Sequence[str], allowed: Mapping[str, Takes]) -> Arguments:
    """Takes arguments apart, and raises `UsageError` for an option that is not allowed.

    Each key of `allowed` has an option's spellings, the long one last, such as "-m --model". A path is made absolute,
    since the program starts in another folder.
    """
    known = {name: (names.split()[-1], takes) for names, takes in allowed.items() for name in names.split()}
    options: list[tuple[str, str | None]] = []
    words: list[str] = []
    rest = list(given)
    while rest:
        word = rest.pop(0)
        if word == "--":
            words += rest
            break
        if word == "-" or not word.startswith("-"):
            words.append(word)
            continue
        name, value = _split(word)
        if name not in known:
            long_names = ", ".join(sorted({long for long, _ in known.values()}))
            raise UsageError(
                f"{shorten(name, 60)!r} is not passed on to {program}, since it could give it tools, settings or "
                f"servers on the host; leave it out. These are: {long_names}."
            )
        long, takes = known[name]
        if takes == "nothing" and value is not None:
            raise UsageError(f"{name} takes no value; give each of {program}'s options as a word of its own.")
        if takes != "nothing" and value is None:
            if rest and not (takes == "optional value" and rest[0].startswith("-")):
                value = rest.pop(0)
            elif takes != "optional value":
                raise UsageError(f"{name} needs a value; give one after it.")
        options.append((long, os.path.abspath(value) if value and takes == "path" else value))
    return Arguments(options, words)


def _split(word: str) -> tuple[str, str | None]:
    """Returns an option's name, and the value that is joined to it."""
    if not word.startswith("--"):
        return word[:2], word[2:].removeprefix("=") or None
    name, equals, value = word.partition("=")
    return name, value if equals else None
