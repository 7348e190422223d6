"""Schemas, efforts and windows, fitted to a model."""

import pytest

from agent_box.runner.model.effort import Effort
from agent_box.runner.model.family import nearest_relative
from agent_box.runner.model.tool_schema import plain_schema, portable_schema
from agent_box.runner.model.types import Request, ToolSpec
from tests.runner.model.helpers import TASK, model_at, sent


def test_a_portable_schema_keeps_a_property_that_is_named_like_a_keyword():
    schema = {"type": "object", "properties": {"exclusiveMinimum": {"type": "number", "exclusiveMinimum": 0}}}
    assert "exclusiveMinimum" not in portable_schema(schema)["properties"]["exclusiveMinimum"]


def test_a_plain_schema_has_no_references_and_no_unions_with_null():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}, "kind": {"const": "a"}}}
    properties = {"tree": {"$ref": "#/$defs/node"}, "size": {"type": ["integer", "null"]}, "tags": {"type": "array"}}
    schema = {"type": "object", "$defs": {"node": node}, "properties": properties, "required": ["tree", "gone"]}
    assert plain_schema(schema) == {
        "type": "object",
        "required": ["tree"],
        "properties": {
            "tree": {
                "type": "object",
                "properties": {"next": {"type": "object"}, "kind": {"type": "string", "enum": ["a"]}},
            },
            "size": {"type": "integer", "nullable": True},
            "tags": {"type": "array", "items": {}},
        },
    }


@pytest.mark.parametrize(
    ("model", "asked", "given"),
    [("anthropic/claude-sonnet-5-5", "none", "low"), ("openai/gpt-6.2-sol", "minimal", "low")],
)
def test_an_effort_that_is_known_to_be_refused_becomes_the_nearest(model, asked, given):
    info = model_at("http://127.0.0.1:1/v1", model, reasoning=asked).info
    assert info.settings["reasoning"].value == given
    assert any(f"--reasoning {asked}" in notice for notice in info.notices)


@pytest.mark.parametrize(
    ("asked", "complaint", "given"),
    [
        ("none", "unsupported value for reasoning.effort. supported values are: 'low', 'high'", "low"),
        ("max", "reasoning_effort must be one of low, medium, high", "high"),
        ("high", "max_tokens must be one of low numbers", "high"),
    ],
)
def test_an_effort_that_the_server_refuses_becomes_the_nearest(asked, complaint, given):
    effort = Effort(asked, is_default=False)
    assert len(list(effort.repairs(complaint))) == (asked != given)
    assert effort.value == given


def test_reasoning_is_turned_on_where_it_is_off_by_default():
    assert sent("openai/gpt-5.2")["reasoning"]["effort"] == "medium"
    assert sent("mistral/mistral-medium-3-5")["reasoning_effort"] == "high"


def test_claude_streams_arguments_and_gets_cache_markers_behind_a_gateway():
    request = Request("Be brief.", (ToolSpec("f", "Does.", {"type": "object"}),), (TASK,))
    assert sent("anthropic/claude-sonnet-5-5", request)["tools"][0]["eager_input_streaming"]
    assert "cache_control" in sent("openai-compatible/claude-sonnet-5-5", request)["messages"][-1]["content"][0]


@pytest.mark.parametrize(
    ("name", "relative"),
    [
        ("claude-sonnet-9", "claude-sonnet-5"),
        ("us.anthropic.claude-haiku-9-1", "claude-haiku-4-5"),
        ("claude-sonnet-1", None),
        ("other-9", None),
    ],
)
def test_a_new_models_nearest_relative(name, relative):
    windows = {"claude-sonnet-4-5": 200_000, "claude-sonnet-5": 1_000_000, "claude-haiku-4-5": 200_000}
    assert nearest_relative(name, windows) == relative


def test_a_reference_may_lead_through_a_list():
    first = {"anyOf": [{"type": "string"}, {"type": "integer"}]}
    schema = {"type": "object", "properties": {"a": first, "b": {"$ref": "#/properties/a/anyOf/1"}}}
    assert plain_schema(schema)["properties"]["b"] == {"type": "integer"}
