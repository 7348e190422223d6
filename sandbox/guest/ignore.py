"""Git's ignore rules, judged without git, so that the host and the guest give the same answers.

Git matches bytes, so patterns and paths are compared with one character for each byte.
"""

from __future__ import annotations

import itertools
import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Container, Iterator, Mapping

# A bracket's first member may be `]`. No text can be read in two ways, so an unclosed one fails in linear time.
_BRACKET = r"\[(?:[!^]|(?![!^]))(?:\]|(?!\]))(?:\[:[a-z]*:\]|\\.|(?!\[:[a-z]*:\])[^\]\\])*\]"
_TOKEN = re.compile(rf"\\.|\*+|{_BRACKET}|.", re.DOTALL)
_MEMBER = re.compile(r"\[:([a-z]*):\]|(\\.|.)(?:-(\\.|.))?", re.DOTALL)
POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_ENDING = re.compile(r"\*[^*?\[\\]+")
_NEVER = "(?!)"
_MOST_REMEMBERED = 10_000


class _Pattern(NamedTuple):
    """One line of an ignore file."""

    negated: bool
    folders_only: bool
    anchored: bool
    parts: list[str]  # A glob for each level of the path


class Rules:
    """A tree's ignore rules. `files` maps a folder ("" is the root) to the text of its ignore file."""

    def __init__(self, files: Mapping[str, str], ignore_case: bool = False) -> None:
        self._flags = re.ASCII | (re.IGNORECASE if ignore_case else 0)
        self._files: dict[str, _File] = {}
        self._covered: dict[str, bool] = {}  # by folder, since its files are mostly asked about in turn
        self.matches_anywhere = False  # whether a pattern could match in any folder
        for folder, text in files.items():
            self.add(folder, text)

    def add(self, folder: str, text: str) -> None:
        """Sets one folder's ignore file."""
        file = _File(list(_parse(text)), self._flags)
        self._files[_narrow(folder)] = file
        self._covered = {}
        self.matches_anywhere |= any(not pattern.anchored or pattern.parts[0] == "**" for pattern in file.patterns)

    def matches(self, path: str, is_dir: bool) -> bool:
        """Whether this path itself is ignored, given that none of its parents is."""
        return bool(self.verdict(path, is_dir))

    def verdict(self, path: str, is_dir: bool) -> bool | None:
        """Like `matches`, but None if no pattern speaks of the path."""
        for file, rest in self._above(_narrow(path)):
            verdict = file.judge(rest, is_dir)
            if verdict is not None:
                return verdict
        return None

    def covers(self, path: str, is_dir: bool = False) -> bool:
        """Whether this path or a folder above it is ignored."""
        if not path:
            return False
        folder = path.rpartition("/")[0]
        covered = self._covered.get(folder)
        if covered is None:
            if len(self._covered) > _MOST_REMEMBERED:
                self._covered = {}
            covered = self._covered[folder] = self._covers_folder(folder)
        return covered or self.matches(path, is_dir)

    def _covers_folder(self, folder: str) -> bool:
        while folder:
            if self.matches(folder, True):
                return True
            folder = folder.rpartition("/")[0]
        return False

    def leads_into(self, folder: str) -> bool:
        """Whether an anchored pattern could match something below `folder`."""
        inside = _narrow(folder) + "/" if folder else ""
        places = list(self._above(inside))
        places += [(file, "") for name, file in self._files.items() if name.startswith(inside)]
        return any(
            _remainders(pattern.parts, rest.split("/")[:-1], self._flags)
            for file, rest in places
            for pattern in file.patterns
            if pattern.anchored and pattern.parts[0] != "**"
        )

    def _above(self, path: str) -> Iterator[tuple[_File, str]]:
        """Yields the files that govern `path`, nearest first, each with the path as seen from there."""
        cut = len(path)
        while cut > 0:
            cut = path.rfind("/", 0, cut)
            file = self._files.get(path[: max(cut, 0)])
            if file is not None:
                yield file, path[cut + 1 :]


def rebase(text: str, folder: str, ignore_case: bool = False) -> str:
    """Rewrites an ignore file so that it means the same when it is moved down into `folder`."""
    names = _narrow(folder).split("/") if folder else []
    flags = re.ASCII | (re.IGNORECASE if ignore_case else 0)
    lines = []
    for pattern in _parse(text):
        start = "!" if pattern.negated else ""
        end = "/" if pattern.folders_only else ""
        rests = _remainders(pattern.parts, names, flags) if pattern.anchored else [["**", *pattern.parts]]
        for rest in rests:
            line = start + ("" if rest[0] == "**" else "/") + "/".join(rest) + end
            lines.append(line + ("\r\n" if line.endswith("\r") else "\n"))
    return "".join(lines).encode("latin-1").decode("utf-8", "surrogateescape")


def is_dependency_folder(name: str, children: Container[str]) -> bool:
    """Whether a folder holds installed packages or a cache."""
    named = name in ("node_modules", "__pycache__") or name.endswith(".egg-info")
    return named or "pyvenv.cfg" in children or "CACHEDIR.TAG" in children


class _File:
    """One ignore file, compiled when first used."""

    def __init__(self, patterns: list[_Pattern], flags: int) -> None:
        self.patterns = patterns
        self._flags = flags
        self._runs: dict[bool, list[tuple[bool, re.Pattern[str], re.Pattern[str]]]] = {}

    def judge(self, path: str, is_dir: bool) -> bool | None:
        """Whether the path is ignored; None if no pattern matches."""
        if is_dir not in self._runs:
            self._runs[is_dir] = list(self._compile(is_dir))
        name = path[path.rfind("/") + 1 :] + "/"
        path += "/"
        for negated, by_name, by_path in self._runs[is_dir]:
            if by_name.fullmatch(name) or by_path.fullmatch(path):
                return not negated
        return None

    def _compile(self, is_dir: bool) -> Iterator[tuple[bool, re.Pattern[str], re.Pattern[str]]]:
        """Compiles the patterns, last first.

        The last match wins, so neighbours with the same verdict can share an expression.
        """
        patterns = [pattern for pattern in reversed(self.patterns) if is_dir or not pattern.folders_only]
        ids = itertools.count()
        for negated, run in itertools.groupby(patterns, lambda pattern: pattern.negated):
            endings: list[str] = []
            names: list[str] = []
            paths: list[str] = []
            for pattern in run:
                if not pattern.anchored and _ENDING.fullmatch(pattern.parts[0]):
                    endings.append(pattern.parts[0][1:] + "/")
                else:
                    (paths if pattern.anchored else names).append(_path_regex(pattern.parts, ids))
            if endings:
                # Patterns like `*.o` are the commonest, and share one pass over the name.
                names.append(f"[^/]*(?:{'|'.join(map(re.escape, endings))})")
            by_name, by_path = (re.compile("|".join(group) or _NEVER, self._flags) for group in (names, paths))
            yield negated, by_name, by_path


def _narrow(text: str) -> str:
    return text if text.isascii() else text.encode("utf-8", "surrogateescape").decode("latin-1")


def _parse(text: str) -> Iterator[_Pattern]:
    for line in _narrow(text[1:] if text.startswith("\ufeff") else text).replace("\r\n", "\n").split("\n"):
        negated = line.startswith("!")
        tokens = _TOKEN.findall(line[1:] if negated else line)
        while tokens and tokens[-1] == " ":
            tokens.pop()
        folders_only = tokens[-1:] == ["/"]
        if folders_only:
            tokens.pop()
        # Git matches nothing with an unclosed bracket or a dangling backslash.
        if not tokens or line.startswith("#") or "[" in tokens or "\\" in tokens:
            continue
        anchored = any("/" in token for token in tokens)
        parts = [""]
        for token in tokens[1:] if tokens[0] == "/" else tokens:
            if token in ("/", "\\/"):
                parts.append("")
            else:
                parts[-1] += token[:2] if token[0] == "*" else token
        if parts[-1] == "**":
            parts[-1:] = ["**", "*"] if anchored else ["*"]
        if all(parts):
            yield _Pattern(negated, folders_only, anchored, parts)


def _remainders(parts: list[str], names: list[str], flags: int) -> list[list[str]]:
    """Returns what can be left of a pattern after it has matched the folders `names`."""
    places = {0}
    for name in names:
        reached = set()
        for place, part in enumerate(parts):
            if place not in places:
                continue
            if part == "**":
                reached.add(place)
                places.add(place + 1)
            elif re.fullmatch(_name_regex(part, itertools.count()), name + "/", flags):
                reached.add(place + 1)
        places = reached
    return [parts[place:] for place in sorted(places) if place < len(parts)]


def _path_regex(parts: list[str], ids: Iterator[int]) -> str:
    pieces = [""]
    for part in parts:
        if part == "**":
            pieces.append("")
        else:
            pieces[-1] += _name_regex(part, ids)
    return _join(pieces, "(?:[^/]*/)*", ids)


def _name_regex(glob: str, ids: Iterator[int]) -> str:
    pieces = [""]
    for token in _TOKEN.findall(glob):
        if token[0] == "*":
            pieces.append("")
        elif token[0] == "[":
            pieces[-1] += _bracket_regex(token[1:-1])
        else:
            pieces[-1] += "[^/]" if token == "?" else re.escape(token[-1])
    return _join(pieces, "[^/]*", ids) + "/"


def _join(pieces: list[str], gap: str, ids: Iterator[int]) -> str:
    """Puts wildcards between fixed pieces, without backtracking.

    The earliest match of an inner piece is always the best one. A captured lookahead commits to it,
    standing in for the atomic groups that Python 3.8 lacks.
    """
    if len(pieces) == 1:
        return pieces[0]
    inner = "".join(f"(?=(?P<g{n}>{gap}?{piece}))(?P=g{n})" for piece, n in zip(pieces[1:-1], ids))
    return pieces[0] + inner + gap + pieces[-1]


def _bracket_regex(body: str) -> str:
    negated = body.startswith(("!", "^"))
    members = ""
    for match in _MEMBER.finditer(body[1:] if negated else body):
        name, low, high = match.groups()
        if name is None:
            first = ord(low[-1])
            last = ord((high or low)[-1])
            members += f"\\x{first:02x}-\\x{max(first, last):02x}"
        elif name in POSIX_CLASSES:
            members += POSIX_CLASSES[name]
        else:
            return _NEVER
    if not members:
        return _NEVER
    return f"(?!/)[^{members}]" if negated else f"(?!/)[{members}]"
