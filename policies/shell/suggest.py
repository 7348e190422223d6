"""The rule that "always" saves for a command."""

import re
from collections.abc import Sequence
from itertools import pairwise

from agent_box.policies.shell import programs, wrappers
from agent_box.policies.shell.patterns import Pattern
from agent_box.policies.shell.programs import is_among
from agent_box.policies.shell.words import Word

_VALUED = (
    "-C",
    "-c",
    "--prefix",
    "--git-dir",
    "--work-tree",
    "--directory",
    "--cwd",
    "--filter",
    "-f",
    "--manifest-path",
)
_PLAIN = ("--no-pager", "-q", "--quiet", "--silent", "--offline", "--locked")
_RUN_A_NAMED_SCRIPT = (["npm", "run"], ["pnpm", "run"])
_ADD_THEIR_INPUT = ("xargs", "parallel")
_GIVES_CODE = re.compile(r"-[A-Za-z]*[ceE]|-[fm]|--(command|eval|execute|file)")
_STANDARD_INPUT = re.compile(r"-[is]?|--interactive|/dev/(stdin|fd/.*)|/proc/.*")


def suggest(words: Sequence[Word]) -> Pattern | None:
    """Returns a pattern of the program, its subcommand if it has any, and `*`.

    For an interpreter, a wrapper or a destructive command it has all the words, and no `*`. None if no pattern can
    say what the command does, since that depends on an expansion or on its input.
    """
    count = _deciding_words(words)
    kept = words[:count]
    if not all(map(_can_be_saved, kept)) or (count is None and _obeys_its_input(words)):
        return None
    return Pattern(tuple(word.text for word in kept), open=count is not None)


def _deciding_words(words: Sequence[Word]) -> int | None:
    """Returns how many of the first words settle what a command does, or None if all of them matter."""
    name = words[0].program
    if [word.text for word in words[:2]] in _RUN_A_NAMED_SCRIPT and len(words) > 2 and not words[2].could_be_option:
        return 3
    if wrappers.is_wrapper(name) or wrappers.inner_command_start(words, 0):
        return None
    if not is_among(name, programs.WITH_SUBCOMMANDS):
        return None if programs.is_known(name) or _looks_risky(words) else 1
    at = 1
    while at < len(words) and words[at].text.startswith(("-", "+")):
        option = words[at].text
        if not (option in _VALUED or option in _PLAIN or "=" in option or option.startswith("+")):
            return None  # the next word may be its value, and the subcommand still to come
        at += 2 if option in _VALUED else 1
    if (
        at >= len(words)
        or words[at].text in programs.RISKY_SUBCOMMANDS
        or not re.fullmatch(r"[\w:@-]+", words[at].text)
    ):
        return None
    return at + 1


def _looks_risky(words: Sequence[Word]) -> bool:
    """Says whether a program that no list has is used like a wrapper, or with a subcommand that destroys."""
    texts = [word.text for word in words[1:]]
    operands = [text for text in texts if not text.startswith("-")]
    return "--" in texts[:-1] or not programs.RISKY_SUBCOMMANDS.isdisjoint(operands[:2])


def _can_be_saved(word: Word) -> bool:
    """Says whether a rule can stand for the word. It can't tell a quoted `~` from the home folder."""
    visible = re.sub("[\n\t]", "", word.text).isprintable()
    return word.exact and visible and not (word.quoted and word.text.startswith("~"))


def _obeys_its_input(words: Sequence[Word]) -> bool:
    """Says whether the same words could do anything else, given another pipe or here-document."""
    while start := wrappers.inner_command_start(words, 0):
        if words[0].program in _ADD_THEIR_INPUT:
            count = _deciding_words(words[start:])
            return count is None or (wrappers.has_placeholder(words[1:start]) and count > 1)
        words = words[start:]
    name = words[0].program
    arguments = [word.text for word in words[1:]]
    if wrappers.is_wrapper(name):  # with no command, as in `sudo -s`, many start a shell
        return name != "xargs"
    is_console = is_among(name, programs.CONSOLES)
    if not (is_console or is_among(name, programs.INTERPRETERS)):
        starts_a_shell = name in ("su", "script", "at", "batch", "crontab") or (name == "ssh" and len(arguments) < 2)
        last = words[-1].program  # as in `docker exec -i db sh`
        return starts_a_shell or ("." not in last and is_among(last, programs.INTERPRETERS))
    if any(map(_STANDARD_INPUT.fullmatch, arguments)):
        return True
    if any(_GIVES_CODE.fullmatch(option) and not value.startswith("-") for option, value in pairwise(arguments)):
        return False
    names_a_script = any(not each.startswith("-") and (n == 0 or "." in each) for n, each in enumerate(arguments))
    return is_console or not names_a_script
