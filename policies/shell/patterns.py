"""The WORDS of `bash(WORDS)`, and what they match."""

import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from agent_box.policies.shell.words import Word, excerpt

_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""", re.DOTALL)
_BUNDLE = re.compile(r"-[A-Za-z0-9]+")
# Any other option may take the next word as its value.
_NO_VALUE = frozenset({"--", "--no-pager", "--paginate", "--bare", "--no-optional-locks", "--literal-pathspecs"})


@dataclass(frozen=True)
class Pattern:
    """The words of a `bash(WORDS)` rule."""

    words: tuple[str, ...]
    open: bool  # it ends in `*`

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parses a rule's words. Raises ValueError with the cause and the fix."""
        text = text.strip()
        if not text:
            raise ValueError("The rule names no command. Write one, as in bash(pytest *).")
        is_open = text == "*" or (text[-1] == "*" and (text[-2] in "\t:" or unicodedata.category(text[-2]) == "Zs"))
        body = text[:-2] if is_open else text
        _check_unquoted(_QUOTED.sub("_", body), text)
        return cls(tuple(shlex.split(body)), is_open)

    def __str__(self) -> str:
        words = [shlex.quote(word) for word in self.words]
        if self.open:
            words.append("*")
        return " ".join(words)

    @property
    def program(self) -> str:
        """The first word without its folder; empty for a lone `*`."""
        return self.words[0].rpartition("/")[2] if self.words else ""

    @cached_property
    def options(self) -> list[str]:
        """The words after the program that start with `-`."""
        return [text for text in self.words[1:] if text.startswith("-")]

    @cached_property
    def operands(self) -> list[str]:
        """The words after the program that are not options."""
        return [text for text in self.words[1:] if not text.startswith("-")]

    def allows(self, words: Sequence[Word]) -> bool:
        """Matches a command as an allow rule does: word for word, with no expansion among the rule's words."""
        if len(words) < len(self.words) or (len(words) > len(self.words) and not self.open):
            return False
        return all(word.exact and word.text == text for word, text in zip(words, self.words, strict=False))

    def catches(self, words: Sequence[Word], *, possibly: bool = False) -> bool:
        """Matches a command of this program as a deny or ask rule does.

        The rule's options count wherever they stand, and other options are passed over. With `possibly`, an expansion
        stands for whatever would match.
        """
        arguments = words[1:]
        options = self.options
        operands = self.operands
        if not all(self._has_option(arguments, option, possibly) for option in options):
            return False
        if not self.words or (self.open and not operands):
            return True
        matched = {0}  # how many operands may have been seen so far
        may_be_value = False
        for word in arguments:
            if possibly and word.splits:
                return True
            is_option = word.head.startswith("-")
            if is_option and not self.open and len(operands) in matched and not self._names(word, options):
                matched.discard(len(operands))  # a rule with no `*` does not cover further words
            following = {n + 1 for n in matched if n < len(operands) and _is(word, operands[n], possibly)}
            may_vanish = not word.exact and (not word.bare or (possibly and word.could_be_option))
            matched = following | matched if is_option or may_be_value or may_vanish else following
            if not matched or (self.open and len(operands) in matched):
                break
            may_be_value = is_option and "=" not in word.text and word.text not in _NO_VALUE
            may_be_value |= possibly and not word.exact and word.could_be_option
            may_be_value &= self.open or len(operands) not in matched
        return len(operands) in matched

    def _names(self, word: Word, options: Sequence[str]) -> bool:
        letters = "".join(option for option in options if _BUNDLE.fullmatch(option))
        return not word.exact or word.text.partition("=")[0] in options or set(word.text) <= set(letters)

    def _has_option(self, arguments: Sequence[Word], option: str, possibly: bool) -> bool:
        if any(_is(word, option, possibly) or word.bare.startswith(option + "=") for word in arguments):
            return True
        if len(option) > 4 or not _BUNDLE.fullmatch(option) or self.program == "find":
            return False
        return set(option) <= set("".join(word.bare for word in arguments if _BUNDLE.fullmatch(word.bare)))


def leading_operands(words: Sequence[Word], count: int) -> set[str] | None:
    """Returns the words that could be among a command's first `count` operands, or None if any could."""
    texts = set()
    after_option = False
    for word in words[1:]:
        if not word.exact:
            return None
        texts.add(word.text)
        if not (after_option or word.text.startswith("-")):
            count -= 1
        after_option = word.text.startswith("-")
        if not count:
            break
    return texts


def _is(word: Word, text: str, possibly: bool) -> bool:
    return word.bare == text or (possibly and word.could_be(text))


def _check_unquoted(unquoted: str, text: str) -> None:
    if re.search(r"""['"\\]""", unquoted):
        raise ValueError(f"{excerpt(text)} has an unclosed quote or ends in a backslash. Close it, as in a shell.")
    if operator := re.search(r"[;&|<>()`\n]+", unquoted):
        name = "a line break" if operator[0].isspace() else excerpt(operator[0])
        raise ValueError(f"A rule matches one simple command, so it can't hold {name}. Write a rule for each command.")
    if "*" in unquoted:
        raise ValueError(
            f"In {excerpt(text)}, * is not a last word of its own. Write it as in bash(git push *), or quote it."
        )
    if re.search(r"\$[\w{]", unquoted):
        raise ValueError(f"Variables are not expanded in {excerpt(text)}. Write the value, or end the rule with *.")
