"""The images that building a Dockerfile would use. It errs towards too many, since a ceiling is held to them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from agent_box.sandbox.docker.dockerfile import MAX_VALUE, Instruction, instructions, split_instruction

_SYNTAX = re.compile(r"""^[ \t]*(?:#|//)[ \t]*syntax[ \t]*=[ \t]*(\S+)""", re.I | re.M)
_PLAIN = r"[\w.:/@+-]*"
_VARIABLE = re.compile(rf"\$(?:([A-Za-z_]\w*)|\{{(\w+)(?::-({_PLAIN}))?\}})", re.ASCII)
_SET_BY_ENGINE = re.compile(r"(BUILD|TARGET)(PLATFORM|OS|OSVERSION|ARCH|VARIANT|STAGE)|(?i:\w+_proxy)")
_FROM_OPTION = re.compile(r"(?:--|--mount=|,)\s*from=([^,\s]*)", re.I)
_OPTIONS = re.compile(r"""(?:--(?:"[^"]*"|'[^']*'|\\.|\S)*\s*)*""")
_UNKNOWN = "\0"


@dataclass(frozen=True)
class Reference:
    """An image that a Dockerfile names."""

    written: str  # for messages, such as `FROM ${BASE}`
    image: str | None  # None if only the engine can tell


def references(dockerfile: str, arguments: Mapping[str, str]) -> list[Reference]:
    """Lists the images in `FROM`, `COPY --from`, `--mount from=` and `# syntax=`, in all stages."""
    found = [Reference(f"# syntax={name}", _known(name)) for name in _SYNTAX.findall(dockerfile)]
    if name := arguments.get("BUILDKIT_SYNTAX"):
        found.append(Reference("BUILDKIT_SYNTAX", _known(name)))
    if dockerfile.lstrip().startswith("{"):  # BuildKit also takes its front end's name from a JSON file
        found.append(Reference("{", None))
    # Builders differ on where an instruction ends, so what one takes for a text's line another may run.
    readings = [instructions(dockerfile), _without_heredocs(dockerfile, "\\")]
    if re.search(r"escape[ \t]*=[ \t]*`", dockerfile, re.I):
        readings.append(_without_heredocs(dockerfile, "`"))
    for reading in readings:
        found += _in_instructions(reading, arguments)
    return list(dict.fromkeys(found))


def _without_heredocs(text: str, escape: str) -> Iterator[Instruction]:
    code = "\n".join(line for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#"))
    mark = re.escape(escape)
    for line in re.sub(rf"(?<!{mark}){mark}[ \t]*\r?\n", "", code).split("\n"):
        yield *split_instruction(line), False


def _in_instructions(reading: Iterable[Instruction], arguments: Mapping[str, str]) -> Iterator[Reference]:
    values: dict[str, str] = {}  # of the ARGs before the first FROM, which are all that a FROM sees
    stages: list[str] = []
    for keyword, flags, rest, _ in reading:
        if keyword == "ONBUILD":
            keyword, flags, rest = split_instruction(rest)
        words = rest.split()
        if keyword == "ARG" and not stages:
            values |= _declared(words, values, arguments)
        elif keyword == "FROM" and words and words[1:2] != ["import"]:  # which is Python's, in a here-document
            image = _known(_filled_in(words[0], values))
            if image != "scratch" and not (image and image.lower() in stages):
                yield Reference(f"FROM {words[0]}", image)
            stages.append(words[2].lower() if len(words) == 3 else "/")
        elif keyword in ("COPY", "ADD", "RUN") and (options := _OPTIONS.match(" ".join([*flags, rest]))):
            for name in _FROM_OPTION.findall(re.sub(r"""["'\\]""", "", options[0])):
                is_stage = name.lower() in stages[:-1] or (name.isdigit() and len(name) < 4)
                if name not in ("", "scratch") and not is_stage:
                    yield Reference(f"{keyword} from={name}", _known(name))


def _declared(words: list[str], values: Mapping[str, str], arguments: Mapping[str, str]) -> dict[str, str]:
    """Returns what one ARG line sets. A value that builders may work out differently is unknown."""
    pairs = [word.partition("=") for word in words]
    if not all(re.fullmatch(r"""\w+(=("[^"\\]*"|'[^'\\]*'|[^"'\\]*))?""", word) for word in words):
        return {name: arguments.get(name, _UNKNOWN) for name, _, _ in pairs}
    declared: dict[str, str] = {}
    for name, equals, default in pairs:
        if name in arguments:
            declared[name] = arguments[name]
        elif _SET_BY_ENGINE.fullmatch(name) or (not equals and (name in values or name in declared)):
            declared[name] = _UNKNOWN
        else:
            declared[name] = _filled_in(default, {**values, **dict.fromkeys(declared, _UNKNOWN)})
    return declared


def _filled_in(word: str, values: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        return values.get(name, _UNKNOWN if _SET_BY_ENGINE.fullmatch(name) else "") or found[3] or ""

    if quoted := re.fullmatch(r"'([^']*)'", word):
        return quoted[1]
    filled = _VARIABLE.sub(value, re.sub(r'^"([^"]*)"$', r"\1", word[:MAX_VALUE]))
    return filled if max(len(word), len(filled)) < MAX_VALUE else _UNKNOWN


def _known(name: str) -> str | None:
    return name if name and re.fullmatch(_PLAIN, name, re.ASCII) else None
