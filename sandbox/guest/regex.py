"""Translates ripgrep's regular expressions into Python's, to be matched against one line at a time.

Lines are decoded with `surrogateescape`. As in ripgrep, no class matches a byte that is not UTF-8.
"""

from __future__ import annotations

import itertools
import re
import sys
import unicodedata
from typing import Callable, NamedTuple

from .ignore import POSIX_CLASSES

_STRAY_BYTES = r"\udc80-\udcff"
_SPACE = r"\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_SHORTHANDS = {"d": r"\d", "w": r"\w", "s": _SPACE}
_NAMED = {**POSIX_CLASSES, "space": r"\t-\r ", "ascii": r"\x00-\x7f", "word": "0-9A-Za-z_"}
_CONTROLS = {"a": "\a", "f": "\f", "t": "\t", "n": "\n", "r": "\r", "v": "\v"}
_BOUNDARIES = {
    "b{start}": r"\b(?=\w)",
    "b{end}": r"\b(?<=\w)",
    "b{start-half}": r"(?<!\w)",
    "b{end-half}": r"(?!\w)",
    "<": r"\b(?=\w)",
    ">": r"\b(?<=\w)",
    "b": r"\b",
    "B": r"(?!\b)",  # Python's own never matches an empty line
    "A": "^",
    "z": "$",
}
_CATEGORY = re.compile(r"l[ultmo]?|m[nce]?|n[dlo]?|p[cdseifo]?|s[mcko]?|z[slp]?|c[cfon]?")
_CATEGORIES = {
    "any": "",
    "letter": "l",
    "uppercaseletter": "lu",
    "lowercaseletter": "ll",
    "mark": "m",
    "number": "n",
    "decimalnumber": "nd",
    "punctuation": "p",
    "symbol": "s",
    "separator": "z",
    "control": "cc",
}
# Python has no table of scripts, but a character's name starts with its script's.
_SCRIPTS = {
    "han": ("CJK UNIFIED", "CJK COMPATIBILITY IDEOGRAPH", "CJK RADICAL", "KANGXI RADICAL"),
    **{
        name: (name.upper() + " ",)
        for name in re.findall(r"\w+", "arabic cyrillic devanagari greek hangul hebrew hiragana katakana latin thai")
    },
}


class Invalid(Exception):
    """The pattern is not one that ripgrep takes, or one that can't be translated."""


class Regex(NamedTuple):
    """A compiled pattern, and a quick test that rules most lines out."""

    pattern: re.Pattern[str]
    needles: list[bytes]  # every match holds one of these, if there are any
    folded: bool  # whether the needles are to be looked for in text that `fold` has been applied to


class _Piece(NamedTuple):
    """A part of a pattern."""

    source: str  # in Python's syntax
    needles: tuple[str, ...] = ()
    literal: bool = False  # whether its one needle is all that it matches


class _Set(NamedTuple):
    """A set of characters."""

    source: str  # matches one of them
    members: str = ""  # the same as the inside of a bracket, where it can be written so


def translate(pattern: str, ignore_case: bool) -> Regex:
    """Compiles a pattern. Raises `Invalid`."""
    parser = _Parser(pattern, "iu" if ignore_case else "u")
    try:
        whole = parser.alternatives()
        if parser.take(r"\)"):
            raise Invalid("unopened group")
        compiled = re.compile(whole.source)
    except (RecursionError, OverflowError, re.error):
        raise Invalid("the pattern is too large or too deeply nested") from None
    needles = [each.encode(errors="surrogateescape") for each in whole.needles]
    return Regex(compiled, [*map(fold, needles)] if parser.folds else needles, parser.folds)


def fold(text: bytes) -> bytes:
    """Turns all that matches an ASCII letter, in either case, into the small one."""
    text = text.lower()
    return text if text.isascii() else text.replace("\u212a".encode(), b"k").replace("\u017f".encode(), b"s")


class _Parser:
    """Reads one pattern from left to right."""

    def __init__(self, text: str, flags: str) -> None:
        self._text = text
        self._at = 0
        self._flags = set(flags)
        self.folds = False  # whether any letter is matched in either case

    def take(self, pattern: str) -> re.Match[str] | None:
        """Moves past what matches `pattern`, if that comes next."""
        found = re.compile(pattern, re.DOTALL).match(self._text, self._at)
        if found:
            self._at = found.end()
        return found

    def alternatives(self) -> _Piece:
        """Reads up to the end of the group or the pattern."""
        choices = [self._sequence()]
        while self.take(r"\|"):
            choices.append(self._sequence())
        needles = [needle for each in choices for needle in each.needles]
        certain = all(each.needles for each in choices)
        return _Piece("|".join(each.source for each in choices), tuple(needles) if certain else ())

    def _need(self, pattern: str, problem: str) -> re.Match[str]:
        found = self.take(pattern)
        if not found:
            raise Invalid(problem)
        return found

    def _skip_comments(self) -> None:
        if "x" in self._flags:
            self.take(r"(?:\s|#[^\n]*)*")

    def _sequence(self) -> _Piece:
        pieces: list[_Piece] = []
        self._skip_comments()
        while not self.take(r"(?=[|)])|\Z"):
            piece = self._atom()
            self._skip_comments()
            if piece:
                pieces.append(self._repeated(piece))
        options: list[tuple[str, ...]] = []
        for literal, run in itertools.groupby(pieces, lambda piece: piece.literal):
            needles = [piece.needles for piece in run]
            options += [("".join(each[0] for each in needles),)] if literal else filter(None, needles)
        rarest = max(options, key=lambda needles: min(map(len, needles)), default=())
        return _Piece("".join(piece.source for piece in pieces), rarest)

    def _repeated(self, piece: _Piece) -> _Piece:
        while mark := self.take(r"[*+?{]"):
            count, optional = mark[0], mark[0] != "+"
            if count == "{":
                bounds = self._need(r"\s*([0-9]+)\s*(,?)\s*([0-9]*)\s*\}", r"invalid repetition; for a brace, write \{")
                if bounds[3] and (not bounds[2] or int(bounds[3]) < int(bounds[1])):
                    raise Invalid("invalid repetition count range")
                count, optional = "{" + "".join(bounds.groups()) + "}", not int(bounds[1])
            lazy = bool(self.take(r"\?")) != ("U" in self._flags)
            piece = _Piece(f"(?:{piece.source}){count}{'?' * lazy}", () if optional else piece.needles)
            self._skip_comments()
        return piece

    def _atom(self) -> _Piece | None:
        """Reads one thing that can be repeated. A change of flags is none."""
        if self.take(r"[*+?{]"):
            raise Invalid("repetition operator missing expression")
        if self.take(r"\("):
            return self._group()
        if self.take(r"\["):
            return self._one_of(self._bracket())
        if self.take(r"\."):
            return _Piece(f"[^{_STRAY_BYTES}]" if "u" in self._flags else ".")
        if anchor := self.take(r"[$^]"):
            return _Piece(r"(?=\r?$)" if anchor[0] == "$" and "R" in self._flags else anchor[0])
        if boundary := self.take(rf"\\({'|'.join(map(re.escape, _BOUNDARIES))})"):
            return _Piece(self._flagged(_BOUNDARIES[boundary[1]]))
        member = self._member()
        if isinstance(member, _Set):
            return self._one_of(member)
        if member == "\n":
            raise Invalid('the literal "\\n" is not allowed in a regex')
        if "i" not in self._flags or member.lower() == member.upper():
            return _Piece(re.escape(member), (member,), True)
        self.folds = True
        source = self._flagged(member)
        return _Piece(source, (member,), True) if member.isascii() else _Piece(source)

    def _one_of(self, characters: _Set) -> _Piece:
        return _Piece(self._flagged(characters.source))

    def _flagged(self, source: str) -> str:
        return f"(?{'i' * ('i' in self._flags)}{'a' * ('u' not in self._flags)}:{source})"

    def _group(self) -> _Piece | None:
        if self.take(r"\?<?[=!]"):
            raise Invalid("look-around, including look-ahead and look-behind, is not supported")
        outer = self._flags
        if not self.take(r"\?P?<[^\W\d][\w.\[\]]*>") and self.take(r"\?"):
            change = self._need(r"(?!\))([imsUuxR]*)(?:-([imsUuxR]+))?([:)])", "unrecognized flag")
            self._flags = (outer | set(change[1])) - set(change[2] or "")
            if change[3] == ")":
                return None
        inner = self.alternatives()
        self._need(r"\)", "unclosed group")
        self._flags = outer
        return _Piece(f"(?:{inner.source})", inner.needles)

    def _member(self) -> str | _Set:
        """Reads a character, or an escape that stands for one or for a set."""
        if not self.take(r"\\"):
            return self._need(".", "unclosed character class")[0]
        letter = self._need(".", "incomplete escape sequence")[0]
        if letter in "dswDSW":
            named = _plain(_SHORTHANDS[letter.lower()])
            return _without(named) if letter.isupper() else named
        if letter in "pP":
            name = self._need(r"\{([^}]*)\}|([^{])", "incomplete escape sequence")
            named = _property(name[2] or name[1])
            return _without(named) if letter == "P" else named
        if letter in "xuU":
            width = {"x": 2, "u": 4, "U": 8}[letter]
            digits = self._need(rf"\{{([0-9A-Fa-f]+)\}}|([0-9A-Fa-f]{{{width}}})", "invalid hexadecimal digit")
            number = int(digits[1] or digits[2], 16)
            if number > sys.maxunicode or 0xD800 <= number < 0xE000:
                raise Invalid("hexadecimal literal is not a Unicode scalar value")
            is_byte = "u" not in self._flags and number <= 0xFF
            return bytes([number]).decode(errors="surrogateescape") if is_byte else chr(number)
        if letter in _CONTROLS:
            return _CONTROLS[letter]
        if letter.isdigit():
            raise Invalid("backreferences are not supported")
        if letter.isalpha() or letter in "<>" or not letter.isascii():
            raise Invalid("unrecognized escape sequence")
        return letter

    def _bracket(self) -> _Set:
        negated = self.take(r"\^")
        start = self.take(r"\]?-*")
        found = self._union([_plain(re.escape(start[0]))] if start and start[0] else [])
        while operator := self.take("&&|--|~~"):
            left, right = found.source, self._union([]).source
            forms = {"&&": f"(?={left}){right}", "--": f"(?!{right}){left}"}
            found = _Set(f"(?:{forms.get(operator[0], f'(?!{right}){left}|(?!{left}){right}')})")
        self.take(r"\]")
        return _without(found) if negated else found

    def _union(self, sets: list[_Set]) -> _Set:
        self._skip_comments()
        while not self.take(r"(?=\]|&&|--|~~)"):
            if named := self.take(rf"\[:(\^?)({'|'.join(_NAMED)}):\]"):
                sets.append(_without(_plain(_NAMED[named[2]])) if named[1] else _plain(_NAMED[named[2]]))
            else:
                sets.append(self._bracket() if self.take(r"\[") else self._range())
            self._skip_comments()
        if sets and all(each.members for each in sets):
            return _plain("".join(each.members for each in sets))
        return _Set(f"(?:{'|'.join(each.source for each in sets) or '(?!)'})")

    def _range(self) -> _Set:
        low = self._member()
        if not self.take(r"-(?![-\]])"):
            return low if isinstance(low, _Set) else _plain(re.escape(low))
        high = self._member()
        if isinstance(low, _Set) or isinstance(high, _Set) or low > high:
            raise Invalid("invalid character class range")
        return _plain(_span(ord(low), ord(high)))


def _plain(members: str) -> _Set:
    return _Set(f"[{members}]", members)


def _without(characters: _Set) -> _Set:
    if characters.members:
        return _Set(f"[^{characters.members}{_STRAY_BYTES}]")
    return _Set(f"(?:(?!{characters.source})[^{_STRAY_BYTES}])")


def _span(low: int, high: int) -> str:
    """Returns the characters from `low` to `high` for a bracket, without the surrogates in between."""
    if low < 0xD800 and high >= 0xE000:
        return _span(low, 0xD7FF) + _span(0xE000, high)
    return f"\\U{low:08x}-\\U{high:08x}"


def _property(written: str) -> _Set:
    """Returns the characters of a general category or a script."""
    name = re.sub(r"^(?:gc|generalcategory|sc|script)[=:]", "", re.sub(r"[ _-]", "", written.lower()))
    if name == "ascii":
        return _plain(_NAMED[name])
    if name in _SCRIPTS:
        return _those(lambda character: unicodedata.name(character, "").startswith(_SCRIPTS[name]))
    if name not in _CATEGORIES and not _CATEGORY.fullmatch(name):
        raise Invalid(f"the Unicode property {written} is unknown without ripgrep; write a range of characters")
    prefix = _CATEGORIES.get(name, name).capitalize()
    return _those(lambda character: unicodedata.category(character).startswith(prefix))


def _those(belongs: Callable[[str], bool]) -> _Set:
    characters = map(chr, itertools.chain(range(0xD800), range(0xE000, sys.maxunicode + 1)))
    runs = (list(run) for inside, run in itertools.groupby(characters, belongs) if inside)
    return _plain("".join(_span(ord(run[0]), ord(run[-1])) for run in runs))
