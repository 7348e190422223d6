"""The names and schemas of a server's tools, as the model gets them."""

import json
import random
import re

from agent_box.runner.tools.mcp.specs import valid_name, valid_schema


def test_any_name_is_made_valid_and_distinct():
    chance, taken = random.Random(9), set()
    for _ in range(2000):
        name = chance.choice(["t", "1t"]) + "__" + "".join(chance.choices("a._/ é\n", k=chance.choice([0, 2, 80])))
        made = valid_name(name, taken)
        assert re.fullmatch(r"[A-Za-z][\w-]{0,63}", made, re.ASCII) and made not in taken
        taken.add(made)


def test_a_schema_is_a_plain_object_within_bounds():
    either = {"anyOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}, True]}
    assert valid_schema(either) == {"type": "object", "properties": {"a": {}, "b": {}}}
    assert valid_schema(json.loads('{"a":' * 30 + "1" + "}" * 30)) is None
    assert valid_schema({"maximum": float("inf")}) is None


def test_parts_and_references_at_the_top_keep_their_properties():
    base = {"properties": {"id": {"type": "string"}}, "required": ["id"], "allOf": [{"$ref": "#/$defs/a~1b"}]}
    kinds = [{"properties": {"kind": {"const": kind}, kind: {}}, "required": ["kind", kind]} for kind in "xy"]
    schema = {"$defs": {"a/b": base}, "allOf": [{"$ref": "#/$defs/a~1b"}, {"oneOf": kinds}, {"$ref": "#/none"}]}
    made = valid_schema(schema)
    assert made["required"] == ["id", "kind"] and made["properties"] == {
        "id": {"type": "string"},
        "kind": {"anyOf": [{"const": "x"}, {"const": "y"}]},
        "x": {},
        "y": {},
    }
    assert valid_schema({"$ref": "#/$defs/a~1b", "$defs": {"a/b": base}})["properties"] == base["properties"]
