import asyncio
import json

import pytest

from agent_box import UsageError
from agent_box.runner.config.output_schema import replies
from agent_box.runner.config.output_schema.parsing import parse, unfenced
from agent_box.runner.config.output_schema.schema import load_schema
from agent_box.runner.config.output_schema.validation import mistakes

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def nested(depth, key):
    return {key: nested(depth - 1, key)} if depth else {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not JSON"),
        ("type: object", "line 1, column 1"),
        ("[]", "is not an object"),
        ('{"type": "object", "type": "array"}', "'type' twice"),
        ('{"maximum": NaN}', "no finite number"),
        ("[" * 100_000, "nested more than 64"),
        (nested(70, "not"), "nested more than 64"),
        ({"description": "x" * 70_000}, "over 64 KiB"),
        (" " * 2_000_000, "over 64 KiB"),
        ({"properties": {"a": {"type": "int"}}}, r"\$.properties.a.type: 'int'"),
        ({"pattern": "("}, "is not a 'regex'"),
        ({"pattern": "a{99999999999999999999}"}, "too large"),
        ({"$schema": "https://example.com/mine"}, "unknown .schema"),
        ({"$schema": 7}, "unknown .schema"),
        ({"$schema": "http://["}, "unknown .schema"),
        ({"$id": "http://[", "$ref": "a"}, "malformed"),
        ({"$schema": DRAFT_4, "$ref": 7}, "refers to 7"),
        ({"name": "answer", "schema": {"type": "object"}}, "no keyword that checks anything"),
        ({"items": {"$ref": "#/$defs/absent"}}, "which is not in it"),
        ({"$ref": "#/x", "x": {"items": {"$ref": "other.json"}}}, "nothing is fetched"),
        ({"$ref": "#/required", "required": ["a"]}, "not a valid JSON Schema"),
        ({"$ref": "#"}, "without end"),
        ({"$defs": {"a": {"anyOf": [{"$ref": "#"}]}}, "$ref": "#/$defs/a"}, "without end"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_schema_that_cannot_work_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "s.json").write_text(text if isinstance(text, str) else json.dumps(text))
    with pytest.raises(UsageError, match=f"s.json .*{cause}"):
        load_schema(path)


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_reference_reads_no_file_even_if_it_is_there(tmp_path, keyword):
    (other := tmp_path / "other.json").write_text('{"type": "integer"}')
    schema = {keyword: other.as_uri()}
    with pytest.raises(UsageError, match="nothing is fetched"):
        load_schema(schema)
    with pytest.raises(Exception, match="Unresolvable"):
        mistakes(schema, 1)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"$ref": "#"}},
        {"$defs": {"a": {"$anchor": "list", "type": "array", "items": {"$ref": "#list"}}}, "$ref": "#/$defs/a"},
        {"$schema": DRAFT_7, "definitions": {"a": {"type": "array"}}, "items": [{"$ref": "#/definitions/a"}]},
        {"$id": "https://example.com/a", "$defs": {"b": {"$id": "b", "type": "array"}}, "items": {"$ref": "b"}},
        {"items": {"type": "array"}, "default": {"$ref": "data"}, "properties": {"$ref": True}},
        {"$schema": DRAFT_4, "items": {"type": "array"}, "additionalProperties": False},
    ],
)
def test_references_inside_a_schema_work(schema):
    assert load_schema(schema) == schema
    assert not mistakes(schema, [[]])
    assert mistakes(schema, [1]) == ["$[0]: 1 is not of type 'array'"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_is_read_as_people_save_it(tmp_path, encoding):
    (path := tmp_path / "s.json").write_bytes('{\r\n"const": "é"\r\n}\r\n'.encode(encoding))
    assert load_schema(path) == {"const": "é"}


@pytest.mark.parametrize("reply", ['"```"', ' ```json\r\n"```"\r\n```\n', '````\n"```"\n````', '~~~ JSON\n"```"\n~~~'])
def test_a_reply_is_bare_or_in_one_fence(reply):
    assert parse(unfenced(reply)) == "```"


@pytest.mark.parametrize(
    "reply",
    ["", "Here:\n```\n1\n```", "```\n1\n```\n```\n2\n```", "1e999", "9" * 5000, '"\\ud800"', f'"{"x" * (1 << 20)}"'],
    ids=lambda reply: reply[:20],
)
def test_anything_else_is_a_mistake(reply):
    judgement = asyncio.run(replies.judge(reply, {}, str))
    assert judgement.data is None and judgement.mistakes[0].startswith("it ")


def test_mistakes_are_few_and_short():
    found = mistakes({"items": {"type": "integer"}}, ["x" * 10_000] * 1000)
    assert len(found) == 21 and found[0].endswith("… is not of type 'integer'") and len(found[0]) < 200


def test_a_pattern_that_backtracks_is_stopped(monkeypatch):
    monkeypatch.setattr(replies, "CPU_SECONDS", 0.1)
    judgement = asyncio.run(replies.judge(f'"{"a" * 100}!"', {"pattern": "^(a+)+$"}, str))
    assert judgement.data is None and "backtracks" in judgement.mistakes[0]
