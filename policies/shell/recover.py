"""Finds every command that a line could be seen to run, for deny and ask rules."""

import re
from collections.abc import Iterator, Sequence

from agent_box.policies.shell import wrappers
from agent_box.policies.shell.scan import Budget, Scan, scan
from agent_box.policies.shell.words import Command, Word, expand_braces, unescape

# Builtins that take a variable's name, and so run a substitution in its subscript.
_EVALUATORS = frozenset({"let", "declare", "typeset", "local", "read", "printf", "test", "[", "[[", "unset"})


def recover(first: Scan, budget: Budget) -> Iterator[Command]:
    """Yields each command, once for every wrapper around it, with its program first. Raises `TooComplex`."""
    scans = [first]
    while scans:
        found = scans.pop()
        scripts = list(found.scripts)
        templates = list(found.templates)
        programs = set()
        for command in found.commands:
            for words in _unwrapped(command, budget):
                yield Command(list(words), 0, command.source)
                name = words[0].program
                code = wrappers.code_in(name, words[1:]) if wrappers.takes_code(name) else []
                scripts += code
                if not code:
                    programs.add(name)
        if _reads_code(found, programs):
            scripts += found.inputs + _printed(found)
        elif found.evaluates:
            scripts += found.inputs
        if found.evaluates or programs & _EVALUATORS:
            marker = re.compile(r"\$\(|`" if found.evaluates else r"^\w*=?\w+\[(?:\$\(|`)")
            templates += [word.text for each in found.commands for word in each.words if marker.search(word.text)]
        scans += [scan(text, budget) for text in dict.fromkeys(scripts)]
        scans += [scan(text, budget, template=True) for text in dict.fromkeys(templates)]


def _unwrapped(command: Command, budget: Budget) -> Iterator[Sequence[Word]]:
    todo = [command.words]
    if braced := [word for word in command.words if word.braces]:
        budget.spend(sum(16 + len(word.text) for word in braced))
        todo.append([each for word in command.words for each in expand_braces(word)])
    while todo:
        words = todo.pop()
        at: int | None = 0
        while words and at is not None:
            budget.spend((len(words) - at) // 4)
            yield words[at:]
            if words[at].program == "find":
                todo += wrappers.find_actions(words[at:])
            outer = at
            at = wrappers.inner_command_start(words, at)
            if at and words[outer].program == "xargs":
                words = wrappers.with_input(words[outer:at], words[at:])
                at = 0


def _reads_code(found: Scan, programs: set[str]) -> bool:
    """Whether a shell may be fed from a pipe, a here-document or a substitution."""
    if programs & wrappers.SHELLS:
        return True
    for command in found.commands:
        name, *arguments = command.words
        if name.text in ("source", ".") and any(word.text.startswith("/dev/") for word in arguments):
            return True
        if (name.text == "eval" or name.program in wrappers.SHELLS) and any(word.text == "$_" for word in arguments):
            return True
    return False


def _printed(found: Scan) -> list[str]:
    texts = []
    for command in found.commands:
        if command.words[0].program in ("echo", "printf"):
            operands = [unescape(word.text) for word in command.words[1:] if not re.fullmatch("-[neE]+", word.text)]
            texts += [" ".join(operands), *operands]
    return texts


def loose_words(line: str) -> set[str]:
    """Returns whatever looks like a word, for a line that is too much to scan."""
    plain = line.replace("\\\n", "").translate(str.maketrans(";&|()<>`{},=/", " " * 13, "'\"\\$\0"))
    return set(plain.split())
