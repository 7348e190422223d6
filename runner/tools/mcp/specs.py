"""Names and schemas that providers take, from whatever a server lists."""

import hashlib
import json
import re
from collections.abc import Collection
from typing import Any

MAX_NAME = 64
MAX_SCHEMA_BYTES = 16_000
MAX_SCHEMA_DEPTH = 24
_BRANCHES = ("allOf", "anyOf", "oneOf")


def valid_name(name: str, taken: Collection[str]) -> str:
    """Returns a tool name that providers take. One that is too long or is `taken` gets a hash at its end."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    plain = plain if plain[0].isalpha() else f"s{plain}"
    result = plain
    seed = name.encode(errors="replace")
    while len(result) > MAX_NAME or result in taken:
        seed = hashlib.sha256(seed).digest()
        result = f"{plain[: MAX_NAME - 9]}_{seed[:4].hex()}"
    return result


def valid_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Returns a schema that providers take; None if it is past the bounds.

    Providers want a plain object at the top, so alternatives there are merged.
    """
    if not _within(schema, MAX_SCHEMA_DEPTH):
        return None
    branches = [each for key in _BRANCHES if isinstance(schema.get(key), list) for each in schema[key]]
    properties: dict[str, Any] = {}
    for each in (*branches, schema):
        if isinstance(each, dict) and isinstance(each.get("properties"), dict):
            properties |= each["properties"]
    plain = {key: value for key, value in schema.items() if key not in (*_BRANCHES, "$schema", "enum", "not", "title")}
    plain |= {"type": "object", "properties": properties}
    try:
        return plain if len(json.dumps(plain, allow_nan=False)) <= MAX_SCHEMA_BYTES else None
    except ValueError:
        return None


def _within(value: object, depth: int) -> bool:
    if depth <= 0:
        return False
    if isinstance(value, dict):
        return all(_within(part, depth - 1) for part in value.values())
    if isinstance(value, list):
        return all(_within(part, depth - 1) for part in value)
    return True
