"""Words and simple commands, as far as they are known before the shell runs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)\+?=")
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|[0-7]{1,3}|c.|.)", re.DOTALL)
_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}|\{(\w)\.\.\2\}")
_MAX_ALTERNATIVES = 64


@dataclass(slots=True)
class Word:
    """One word of a command, and what is certain about it before expansion."""

    text: str = ""  # without quotes; an expansion stands as `$_`
    bare: str = ""  # what is left if every variable is empty
    head: str = ""  # what it is certain to start with
    tail: str = ""  # and to end with
    exact: bool = True
    many: bool = False  # may become several words, or none
    splits: bool = False  # and those after the first may be anything
    braces: bool = False
    quoted: bool = False
    assigns: str = ""  # the variable, if it is written as an assignment
    start: int = 0

    def add(self, text: str) -> None:
        """Appends literal text."""
        self.text += text
        self.bare += text
        self.tail += text
        if self.exact:
            self.head = self.text

    def add_unknown(self, text: str = "$_", bare: str = "", *, many: bool = False, splits: bool = False) -> None:
        """Appends an expansion, whose value is not known."""
        self.text += text
        self.bare += bare
        self.tail = ""
        self.exact = False
        self.many |= many or splits
        self.splits |= splits

    def could_be(self, text: str) -> bool:
        """Says whether the word could expand to `text`."""
        if self.exact:
            return text == self.text
        return self.splits or (text.startswith(self.head) and text.endswith(self.tail))

    @property
    def could_be_option(self) -> bool:
        """Whether the word could expand to something that starts with `-`."""
        return self.splits or self.head.startswith("-") or not (self.exact or self.head)

    @property
    def program(self) -> str:
        """The program that the word names, without its folder."""
        return self.bare.rpartition("/")[2]


@dataclass(slots=True)
class Command:
    """One simple command."""

    words: list[Word] = field(default_factory=list)
    assignments: int = 0  # how many of the first words set variables
    source: str = ""  # for messages


def literal(text: str) -> Word:
    """Makes a word with no expansions."""
    return Word(text, text, text, text)


def nul_joined(words: Iterable[Word]) -> str:
    """Joins words with a NUL after each, so that one regex can match a list of arguments. No word holds a NUL."""
    return "".join(word.text + "\0" for word in words)


def unescape(text: str) -> str:
    """Returns the value of `$'text'`. Unlike the shell, it does not stop at a NUL."""
    return _ESCAPE.sub(_character, text)


def _character(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "01234567":
        return chr(int(code, 8) & 0xFF)
    if len(code) == 1:
        return _LETTERS.get(code, match[0])
    return chr(ord(code[1]) & 0x1F if code[0] == "c" else min(int(code[1:], 16), 0x10FFFF))


def expand_braces(word: Word) -> list[Word]:
    """Returns the first words that `{a,b}` stands for.

    It can't tell which braces were quoted, so it serves only to refuse.
    """
    if not word.braces:
        return [word]
    done: list[Word] = []
    todo = [word.bare]
    for _ in range(_MAX_ALTERNATIVES):
        if not todo:
            break
        text = todo.pop()
        if match := _BRACES.search(text):
            choices = (match[1] or match[2]).split(",", _MAX_ALTERNATIVES)
            todo += [text[: match.start()] + choice + text[match.end() :] for choice in reversed(choices)]
        elif text:
            done.append(literal(text))
    return [*done, word] if todo else done


def excerpt(text: str) -> str:
    """Quotes the start of a text for a message, short and printable."""
    short = " ".join(text[:200].split())
    short = short if len(short) <= 80 else short[:79] + "…"
    return "`" + "".join(each if each.isprintable() else "?" for each in short) + "`"
