"""The one reader for YAML files: policies, the user's config and task files.

It works from the parser's events, so that limits apply before anything is built. Plain values are typed as in
YAML 1.2, where `no` and `1:30` are text.
"""

import codecs
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import yaml

from agent_box.policies.errors import PolicyError
from agent_box.policies.parsed import Document, Place
from agent_box.policies.spelling import quoted
from agent_box.policies.validation import validate

__all__ = ["Document", "Place", "content_of", "read_document", "validate"]

MAX_BYTES = 1 << 20
MAX_VALUES = 20_000
MAX_DEPTH = 32
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_document(data: bytes, name: str, *, foreign: bool = False) -> Document:
    """Parses a YAML file. Raises `PolicyError`, with the line, if it is malformed or past a limit.

    A `foreign` file is another tool's: it may have merge keys and Compose's tags, and its values stay text, or None.
    """
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{name}:1: the file is larger than {MAX_BYTES >> 20} MiB; shorten it.")
    try:
        return _Reader(name, data, foreign).read()
    except yaml.MarkedYAMLError as error:
        raise PolicyError(_syntax_message(error, data, name)) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise PolicyError(f"{name}:{line}: this is not text ({error.reason}); save the file as UTF-8.") from None


def content_of(data: bytes) -> bytes:
    """Returns all that a valid YAML file says, without its comments and layout."""
    parts = ("anchor", "tag", "value", "style")
    events = yaml.parse(data, _LOADER)
    return repr([(type(each).__name__, *(getattr(each, part, None) for part in parts)) for each in events]).encode()


def _syntax_message(error: yaml.MarkedYAMLError, data: bytes, name: str) -> str:
    line = error.problem_mark.line if error.problem_mark else 0
    start = error.context_mark.line if error.context_mark else line
    lines = data.splitlines()
    if line >= len(lines) or "simple key" in (error.context or ""):
        line = min(start, max(len(lines) - 1, 0))
    fix = "check the indentation, and put quotes around text that holds `: `, `#`, `*`, commas or brackets"
    if any(re.match(rb" *\t", each) for each in lines[line : line + 1]):
        fix = "indent with spaces, not tabs"
    elif any(each.startswith(b"```") for each in lines[line : line + 1]):
        fix = "remove the Markdown fence"
    elif any("\u00a0".encode() in each for each in lines[max(line - 1, 0) : line + 1]):
        fix = "replace the no-break spaces on this line or the one before with plain ones"
    elif "nesting" in (error.problem or ""):  # the parser's own limit, which it can meet while it looks ahead
        fix = f"values may be nested at most {MAX_DEPTH} deep"
    elif "escape" in (error.problem or ""):
        fix = "put text that holds a backslash in single quotes"
    within = f", {error.context} from line {start + 1}" if error.context and start != line else ""
    return f"{name}:{line + 1}: this is not valid YAML ({error.problem}{within}); {fix}."


class _Reader:
    """Builds a `Document` from the parser's events, counting values against the limits as it goes."""

    def __init__(self, name: str, data: bytes, foreign: bool) -> None:
        self._foreign = foreign
        self._name = name
        self._data = data
        self._events: Iterator[Any] = yaml.parse(data, _LOADER)
        self._lines: dict[Place, int] = {}
        self._texts: dict[Place, str] = {}
        self._anchors: dict[str, tuple[Place, Any]] = {}
        self._line = 1
        self._values = 0
        self._characters = 0

    def read(self) -> Document:
        """Reads the file's one document."""
        data = None
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if not isinstance(event, yaml.NodeEvent):
                continue
            if data is None:
                self._lines[()] = self._line
                data = self._value(event, ())
            elif not isinstance(event, yaml.ScalarEvent) or event.value:
                raise self._error("a second YAML document starts here; remove the `---` before it.")
        return Document(self._name, data, self._lines, self._texts)

    def _next(self) -> Any:
        event = next(self._events)
        self._line = event.start_mark.line + 1
        return event

    def _error(self, cause: str) -> PolicyError:
        return PolicyError(f"{self._name}:{self._line}: {cause}")

    def _count(self, place: Place, text: str = "") -> None:
        self._values += 1
        self._characters += len(text)
        if len(place) > MAX_DEPTH:
            raise self._error(f"values are nested more than {MAX_DEPTH} deep; flatten them.")
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            raise self._error(
                f"the file holds more than {MAX_VALUES:,} values or {MAX_BYTES >> 20} MiB of text, "
                "with aliases written out; shorten it."
            )

    def _value(self, event: Any, place: Place) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                alias = quoted(f"*{event.anchor}")
                raise self._error(f"{alias} is an alias of nothing before it; put quotes around it if it is text.")
            return self._copy(*self._anchors[event.anchor], place)
        is_text = event.tag == "tag:yaml.org,2002:str"
        if event.tag and not is_text and not (self._foreign and event.tag in ("!reset", "!override")):
            raise self._error(
                f"the tag {quoted(event.tag)} is not supported; put quotes around text that starts with `!`."
            )
        self._count(place, getattr(event, "value", ""))
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._texts[place] = event.value
            value = event.value if event.style or is_text else _typed(event.value)
            if self._foreign and value is not None:
                value = event.value
        else:
            value = self._list(place) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = place, value
        return value

    def _list(self, place: Place) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            self._lines[*place, len(items)] = self._line
            if isinstance(event, yaml.ScalarEvent) and not event.style and not self._foreign:
                self._refuse_joined_item(event)
            items.append(self._value(event, (*place, len(items))))
        return items

    def _refuse_joined_item(self, item: Any) -> None:
        """Raises if the next item is indented too far. YAML reads both as one text, which may even be a valid rule."""
        for index in range(item.start_mark.line + 1, item.end_mark.line + 1):
            if self._written_lines[index].lstrip().startswith("- "):
                raise PolicyError(
                    f"{self._name}:{index + 1}: this item is indented further than the one on line {self._line}, "
                    "so YAML joins the two; line up their `-`, or put quotes around them if they are one text."
                )

    @cached_property
    def _written_lines(self) -> list[str]:
        is_utf16 = self._data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return self._data.decode("utf-16" if is_utf16 else "utf-8", errors="replace").splitlines()

    def _mapping(self, place: Place) -> dict[str, Any]:
        items: dict[str, Any] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent) or event.tag:
                raise self._error("a key must be plain text; put quotes around a value that starts with `{` or `[`.")
            key = event.value
            if key == "<<" and not self._foreign:
                raise self._error("merge keys (`<<`) are not supported; write the keys out.")
            if key in items:
                first = self._lines[*place, key]
                raise self._error(f"the key {quoted(key)} is repeated from line {first}; join the two into one.")
            self._characters += len(key)
            self._lines[*place, key] = self._line
            items[key] = self._value(self._next(), (*place, key))
        merged = items.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise self._error("`<<` takes a mapping, or a list of them; give it an alias of one.")
            items |= {key: value for key, value in base.items() if key not in items}
        return items

    def _copy(self, origin: Place, value: Any, place: Place) -> Any:
        self._count(place, self._texts.get(origin, ""))
        self._lines.setdefault(place, self._line)
        if isinstance(value, list):
            return [self._copy((*origin, n), item, (*place, n)) for n, item in enumerate(value)]
        if isinstance(value, dict):
            self._characters += sum(map(len, value))
            return {key: self._copy((*origin, key), item, (*place, key)) for key, item in value.items()}
        self._texts[place] = self._texts.get(origin, value or "")  # one that was merged in has no text of its own
        return value


def _typed(text: str) -> Any:
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if len(text) > 40:
        return text
    if re.fullmatch(r"[-+]?[0-9]+", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text) else text
