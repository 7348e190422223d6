"""Names and schemas that providers take, from whatever a server lists."""

import hashlib
import json
import re
from collections.abc import Collection
from typing import Any

from agent_box.runner.model.tool_schema import referenced
from agent_box.runner.model.values import as_text

MAX_NAME = 64
MAX_SCHEMA_BYTES = 16_000
MAX_SCHEMA_DEPTH = 24
_BRANCHES = ("allOf", "anyOf", "oneOf")
_MAX_UNMERGED_BYTES = 4 * MAX_SCHEMA_BYTES

_Fields = tuple[dict[str, Any], list[str]]  # properties, and the names of those that are required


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


def is_object_schema(schema: object) -> bool:
    """Whether a schema can describe a tool's arguments. One that names no type is taken for an object's."""
    if not isinstance(schema, dict) or schema.get("type") not in (None, "object"):
        return False
    properties = schema.get("properties")
    required = schema.get("required")
    return (
        properties is None
        or (isinstance(properties, dict) and all(isinstance(each, dict | bool) for each in properties.values()))
    ) and (required is None or (isinstance(required, list) and all(isinstance(each, str) for each in required)))


def valid_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Returns a schema that providers take; None if it is past the bounds.

    Providers want a plain object at the top, so the parts and alternatives there are merged.
    """
    if not _within(schema, MAX_SCHEMA_DEPTH) or not _fits(schema, _MAX_UNMERGED_BYTES):
        return None
    properties, required = _merged(schema, schema, {}, MAX_SCHEMA_DEPTH)
    dropped = (*_BRANCHES, "$ref", "$schema", "enum", "not", "title")
    plain = {key: value for key, value in schema.items() if key not in dropped}
    plain |= {"type": "object", "properties": properties} | ({"required": required} if required else {})
    return plain if _fits(plain, MAX_SCHEMA_BYTES) else None


def _merged(part: Any, root: dict[str, Any], known: dict[int, _Fields], depth: int) -> _Fields:
    """Returns the properties that a part of a schema has, its references and branches included, and those it needs."""
    if not depth or not is_object_schema(part):
        return {}, []
    if id(part) in known:
        return known[id(part)]
    known[id(part)] = {}, []  # for a reference that leads back here

    def each_of(parts: object) -> list[_Fields]:
        return [_merged(each, root, known, depth - 1) for each in parts] if isinstance(parts, list) else []

    base = referenced(root, as_text(part.get("$ref")))
    parts = [*each_of([base] if base else []), *each_of(part.get("allOf"))]
    parts += [_any_of(each_of(part.get(key))) for key in ("anyOf", "oneOf")]
    parts.append((part.get("properties") or {}, part.get("required") or []))
    properties: dict[str, Any] = {}
    for name, value in (pair for fields, _ in parts for pair in fields.items()):
        former = properties.get(name)
        properties[name] = former | value if isinstance(former, dict) and isinstance(value, dict) else value
    known[id(part)] = properties, list(dict.fromkeys(name for _, names in parts for name in names))
    return known[id(part)]


def _any_of(branches: list[_Fields]) -> _Fields:
    """Merges alternatives: a property may have any branch's form, and is needed only if all of them need it."""
    forms: dict[str, list[Any]] = {}
    for name, value in (pair for fields, _ in branches for pair in fields.items()):
        own = forms.setdefault(name, [])
        own += [each for each in _forms_of(value) if each not in own]
    required = [name for _, names in branches[:1] for name in names if all(name in others for _, others in branches)]
    return {name: own[0] if len(own) == 1 else {"anyOf": own} for name, own in forms.items()}, required


def _forms_of(value: Any) -> list[Any]:
    is_choice = isinstance(value, dict) and value.keys() == {"anyOf"} and isinstance(value["anyOf"], list)
    return value["anyOf"] if is_choice else [value]


def _fits(schema: dict[str, Any], most_bytes: int) -> bool:
    try:
        return len(json.dumps(schema, allow_nan=False)) <= most_bytes
    except ValueError:
        return False


def _within(value: object, depth: int) -> bool:
    if depth <= 0:
        return False
    if isinstance(value, dict):
        return all(_within(part, depth - 1) for part in value.values())
    if isinstance(value, list):
        return all(_within(part, depth - 1) for part in value)
    return True
