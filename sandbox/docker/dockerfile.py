"""What a Dockerfile takes from its context, and whether it needs BuildKit. Its mistakes are for Docker to report."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

MAX_VALUE = 4096
_ESCAPE = re.compile(r"(?:#[ \t]*\w+[ \t]*=.*\n)*?#[ \t]*escape[ \t]*=[ \t]*`", re.I)
_HEREDOC = re.compile(r"""\d*<<-?\s*["']?([A-Za-z_][\w.-]*)["']?""")
_WORD = re.compile(r"""\$?\(\(.*?\)\)|(?:\d*<<-?\s+)?(?:"[^"]*"|'[^']*'|\S)+""")  # in ((1 << n)), it is a shift
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(:?[-+])?([^}]*)\})")
_PLATFORM = re.compile(r"\$\{?((?:BUILD|TARGET)(?:PLATFORM|OS|ARCH|VARIANT))\b")
_REMOTE = re.compile(r"\w+://|git@")
_CLASSIC_FLAGS = ("--from", "--chown")

Instruction = tuple[str, list[str], str, bool]  # the keyword, the flags, the rest, and whether it has a here-document


@dataclass
class Needs:
    """The files that a Dockerfile reads, and what in it needs BuildKit."""

    sources: list[str] = field(default_factory=list)  # patterns
    buildkit: str | None = None  # the first thing that only BuildKit understands


def needs_of(dockerfile: str, arguments: Mapping[str, str]) -> Needs:
    """Works out what a Dockerfile needs, given its build arguments."""
    needs = Needs()
    variables: dict[str, str] = {}
    for keyword, flags, rest, has_heredoc in instructions(dockerfile):
        features = ["a here-document"] if has_heredoc else []
        features += [f"${name}" for name in _PLATFORM.findall(" ".join([*flags, rest])) if name not in variables]
        if keyword in ("ARG", "ENV"):
            _assign(keyword, _words(rest), variables, arguments)
        elif keyword in ("RUN", "COPY", "ADD"):
            features += [f"{keyword} {name}" for flag in flags if (name := flag.split("=")[0]) not in _CLASSIC_FLAGS]
            needs.sources += [_expand(source, variables) for source in _sources(keyword, flags, rest)]
        needs.buildkit = needs.buildkit or next(iter(features), None)
    return needs


def instructions(text: str) -> Iterator[Instruction]:
    """Yields a Dockerfile's instructions, without the text of their here-documents."""
    escape = "`" if _ESCAPE.match(text) else "\\"
    lines = (line.rstrip() for line in text.split("\n"))
    pending: list[str] = []
    for line in lines:
        if not line or line.lstrip().startswith("#"):
            continue
        pending.append(line.removesuffix(escape))
        if not line.endswith(escape):
            keyword, flags, rest = split_instruction("".join(pending))
            pending = []
            words = _WORD.findall(rest) if keyword in ("RUN", "COPY", "ADD") else []
            ends = [found[1] for word in words if (found := _HEREDOC.fullmatch(word))]
            for end in ends:
                next((body for body in lines if body.lstrip("\t") == end), None)
            yield keyword, flags, rest, bool(ends)
    if pending:
        yield *split_instruction("".join(pending)), False


def split_instruction(instruction: str) -> tuple[str, list[str], str]:
    """Returns an instruction's keyword in capitals, its flags, and the rest."""
    found = re.fullmatch(r"\s*(\S*)\s*((?:--\S+\s*)*)(.*)", instruction, re.DOTALL)
    assert found
    return found[1].upper(), found[2].split(), found[3]


def _sources(keyword: str, flags: list[str], rest: str) -> Iterator[str]:
    if keyword == "RUN":
        for flag in flags:
            fields = flag.removeprefix("--mount=").replace('"', "").split(",")
            mount = {key: value for key, _, value in (each.partition("=") for each in fields)}
            if flag.startswith("--mount=") and mount.get("type", "bind") == "bind" and "from" not in mount:
                yield mount.get("source") or mount.get("src") or "."
    elif not any(flag.startswith("--from=") for flag in flags):
        words = _words(rest)
        if rest.startswith("["):
            with suppress(ValueError, RecursionError):
                words = [str(word) for word in json.loads(rest)]
        yield from (word for word in words[:-1] if not word.startswith("<<") and not _REMOTE.match(word))


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _assign(keyword: str, words: list[str], variables: dict[str, str], arguments: Mapping[str, str]) -> None:
    if keyword == "ENV" and words and "=" not in words[0]:
        words = [f"{words[0]}={' '.join(words[1:])}"]
    for name, equals, value in (word.partition("=") for word in words):
        if keyword == "ARG" and name in arguments:
            variables[name] = arguments[name]
        elif equals:
            variables[name] = _expand(value, variables)


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """Fills in variables. What can't be known here, such as a variable of the base image, becomes a wildcard."""

    def value(found: re.Match[str]) -> str:
        known = variables.get(found[1] or found[2])
        operator = found[3] or ""
        word = found[4] or ""
        if operator.endswith("-"):
            return known or _expand(word, variables)
        if operator:
            return _expand(word, variables) if known else ""
        return "*" if known is None or word else known

    return _VARIABLE.sub(value, text[:MAX_VALUE])[:MAX_VALUE]
