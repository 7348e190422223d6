"""Rewrites a tool's JSON Schema for servers that know only part of the standard.

The result may allow more than the original, never less: the tool still checks its own arguments.
"""

import json
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from agent_box.runner.model.values import as_dict, as_list, as_text

Schema = dict[str, Any]

_MAX_REFERENCES = 200  # that are written out in one schema, since each may multiply its size
_MAX_DEPTH = 32
_ONE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_MANY = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_PLAIN = {
    *("type", "title", "description", "default", "nullable", "enum", "format", "pattern", "anyOf", "items"),
    *("properties", "required", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
}


def portable_schema(schema: Schema) -> Schema:
    """Returns the schema with inclusive bounds for exclusive ones, which several gateways refuse."""
    result = _with_parts(schema, portable_schema)
    for exclusive, inclusive, step in (("exclusiveMinimum", "minimum", 1), ("exclusiveMaximum", "maximum", -1)):
        bound = result.pop(exclusive, None)
        if type(bound) in (int, float):
            whole = result.get("type") == "integer" and type(bound) is int
            result.setdefault(inclusive, bound + step if whole else bound)
    result.pop("$schema", None)
    return result


def plain_schema(schema: Schema) -> Schema:
    """Returns the schema in the keywords that Gemini knows, with its references written out."""
    root = portable_schema(schema)
    references = iter(range(_MAX_REFERENCES))

    def plain(node: Schema, within: tuple[str, ...]) -> Schema:
        node = dict(node)
        bases = as_list(node.pop("allOf", None))
        if reference := as_text(node.pop("$ref", None)):
            target = referenced(root, reference)
            endless = reference in within or len(within) > _MAX_DEPTH or next(references, None) is None
            bases = [{"type": target.get("type", "object")} if endless else target, *bases]
            within = (*within, reference)
        own = _with_parts(_in_plain_keywords(node), lambda part: plain(part, within))
        merged: Schema = {}
        for part in (*(plain(as_dict(base), within) for base in bases), own):
            merged = _merged(merged, part)
        return merged

    return _tidied(plain(root, ("#",)))


def referenced(root: Schema, reference: str) -> Schema:
    """Returns the part of a schema that a `$ref` points to, or an empty one. Nothing is ever fetched."""
    start, *steps = unquote(reference).split("/")
    node: object = root if start == "#" else None
    for step in steps:
        members = {str(n): each for n, each in enumerate(node)} if isinstance(node, list) else as_dict(node)
        node = members.get(step.replace("~1", "/").replace("~0", "~"))
    return as_dict(node)


def _with_parts(schema: Schema, rewrite: Callable[[Schema], Schema]) -> Schema:
    """Returns a copy with each schema directly inside it rewritten. Names and sample values are left alone."""

    def one(value: object) -> object:
        return rewrite(value) if isinstance(value, dict) else value

    result = dict(schema)
    for key, value in schema.items():
        if key in _MANY and isinstance(value, list):
            result[key] = [one(each) for each in value]
        elif key in _NAMED and isinstance(value, dict):
            result[key] = {name: one(each) for name, each in value.items()}
        elif key in _ONE:
            result[key] = one(value)
    return result


def _in_plain_keywords(node: Schema) -> Schema:
    """Says what it can of one level in plain keywords, and drops the rest."""
    result = {key: value for key, value in node.items() if key in _PLAIN}
    if "oneOf" in node:
        result.setdefault("anyOf", node["oneOf"])
    if kinds := as_list(node.get("type")):
        del result["type"]
        others = [{"type": kind} for kind in kinds if kind != "null"]
        result |= {"nullable": True} if "null" in kinds else {}
        result = (others[0] if len(others) == 1 else {"anyOf": others}) | result
    if values := [node["const"]] if "const" in node else as_list(result.pop("enum", None)):
        if all(isinstance(value, str) for value in values):
            result |= {"type": "string", "enum": values}
        else:  # only strings can be listed
            listed = ", ".join(json.dumps(value) for value in values)
            result["description"] = f"{as_text(node.get('description'))} One of: {listed}.".lstrip()
    if result.get("format") != "date-time":
        result.pop("format", None)
    if positions := as_list(node.get("prefixItems")) or as_list(node.get("items")):
        result["items"] = {"anyOf": positions}
    return result


def _merged(base: Schema, more: Schema) -> Schema:
    result = base | more
    if "properties" in result:
        result["properties"] = as_dict(base.get("properties")) | as_dict(more.get("properties"))
    if "required" in result:
        names = (*as_list(base.get("required")), *as_list(more.get("required")))
        result["required"] = list(dict.fromkeys(map(as_text, names)))
    return result


def _tidied(node: object) -> Schema:
    """Mends what Gemini refuses in a schema of plain keywords: `true` for a schema, a null branch, a missing part."""
    result = dict(as_dict(node))
    branches = [_tidied(each) for each in as_list(result.pop("anyOf", None))]
    if others := [each for each in branches if each.get("type") != "null"]:
        result |= {"nullable": True} if len(others) < len(branches) else {}
        return _merged(others[0], _tidied(result)) if len(others) == 1 else _tidied(result) | {"anyOf": others}
    if "properties" in result:
        result["properties"] = {name: _tidied(each) for name, each in as_dict(result["properties"]).items()}
    if "required" in result:
        result["required"] = [name for name in result["required"] if name in result.get("properties", ())]
    if result.get("type") == "array" or "items" in result:
        result["items"] = _tidied(result.get("items"))
    return result
