"""A task's inputs: from text on the command line to typed values, and on to variables for its commands."""

import difflib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import from_json

from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import shorten

MAX_BYTES = 100_000  # Linux refuses a variable of 128 KiB
Kind = Literal["string", "integer", "number", "boolean", "json"]
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_EXPECTED = {
    "integer": "a whole number, such as 3",
    "number": "a number, such as 1.5",
    "boolean": "true or false",
    "json": 'JSON, such as {"a": 1}',
}


@dataclass(frozen=True)
class Input:
    """An input that a task file declares."""

    kind: Kind
    where: str  # `file:line`
    required: bool = True
    default: Any = None


def read_inputs(declared: Mapping[str, Input], given: Sequence[str]) -> dict[str, Any]:
    """Returns each input's typed value, from NAME=VALUE pairs and the defaults."""
    texts: dict[str, str] = {}
    for pair in given:
        name, equals, text = pair.partition("=")
        if not equals:
            raise UsageError(f"--input {shorten(pair, 60)!r} has no value; write NAME=VALUE.")
        if name not in declared:
            near = difflib.get_close_matches(name.lower(), declared, 1)
            fix = f"did you mean {near[0]}?" if near else f"it has {', '.join(declared) or 'none'}."
            raise UsageError(f"The task has no input {shorten(name, 60)!r}; {fix}")
        if texts.setdefault(name, text) != text:
            raise UsageError(f"--input {name} is given twice, with different values; keep one.")
    return {name: _value(name, spec, texts.get(name)) for name, spec in declared.items()}


def _value(name: str, spec: Input, text: str | None) -> Any:
    # A CI form gives an empty string for a field that was left blank.
    if text is None or (not text.strip() and spec.kind != "string" and not spec.required):
        if spec.required:
            raise UsageError(f"{spec.where}: the input {name} has no default; give it with --input {name}=VALUE.")
        return spec.default
    try:
        return coerce(text, spec.kind)
    except ValueError as error:
        raise UsageError(f"{spec.where}: the input {name} {error}.") from None


def coerce(text: str, kind: Kind) -> Any:
    """Turns text into a value of that kind. Raises ValueError, with a phrase that says what it must be."""
    data = text.encode(errors="replace")
    if len(data) > MAX_BYTES or b"\0" in data:
        raise ValueError(f"must be text of at most {MAX_BYTES:,} bytes; put more in a file")
    word = text.strip().lower()
    try:
        if kind == "string":
            return data.decode()
        if kind == "boolean":
            return _BOOLEANS[word]
        if kind == "json":
            return parse_json(text)
        if re.fullmatch(r"[+-]?[0-9]+(\.0*)?", word):
            return int(word.partition(".")[0])
        if kind == "number" and "_" not in word and math.isfinite(float(word)):
            return float(word)
    except (ValueError, KeyError):
        pass
    raise ValueError(f"must be {_EXPECTED[kind]}, not {shorten(text, 60)!r}")


def parse_json(text: str) -> Any:
    """Parses JSON. Raises ValueError, also for NaN and for nesting past pydantic's limit."""
    return from_json(text.removeprefix("\ufeff").encode(errors="replace"), allow_inf_nan=False)


def as_text(value: Any) -> str:
    """Returns a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def variable(name: str) -> str:
    """Returns the name of the variable in which commands find an input."""
    return "INPUT_" + name.upper().replace("-", "_")
