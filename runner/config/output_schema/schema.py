"""Reads a schema, and refuses one that can't work."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agent_box.runner.config.output_schema.parsing import parse
from agent_box.runner.util.errors import UsageError

MAX_BYTES = 64 << 10  # it goes to the model whole, and outlives every compaction
Schema = dict[str, Any]


def load_schema(given: Path | str | Mapping[str, Any]) -> Schema:
    """Returns the schema in a file, or a copy of the one given. Raises `UsageError` if it can't work."""
    name = "The output schema" if isinstance(given, Mapping) else f"The output schema {given}"
    try:
        return checked(given if isinstance(given, Mapping) else _read(Path(given)))
    except ValueError as error:
        raise UsageError(f"{name} {error}.") from None


def checked(value: object) -> Schema:
    """Returns a copy of a schema. Raises ValueError, with a phrase that gives the cause and the fix."""
    from agent_box.runner.config.output_schema.validation import check_schema

    if not isinstance(value, Mapping):
        raise ValueError('is not an object; write one such as {"type": "object"}')
    try:
        text = as_text(dict(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"can't be written as JSON ({error}); use only JSON's types") from None
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise ValueError(f"is over {MAX_BYTES >> 10} KiB, without its white space; shorten it")
    schema: Schema = _parse(text)
    check_schema(schema)
    return schema


def as_text(schema: Mapping[str, Any]) -> str:
    """Writes a schema on one line, as the model gets it."""
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))


def _read(path: Path) -> object:
    most = 16 * MAX_BYTES  # with room for indentation
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise ValueError(f"can't be read ({error.strerror}); give the path of a JSON file") from None
    if len(data) > most:
        raise ValueError(f"is over {MAX_BYTES >> 10} KiB; shorten it")
    return _parse(data)


def _parse(text: str | bytes) -> Any:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{error}; correct it") from None
