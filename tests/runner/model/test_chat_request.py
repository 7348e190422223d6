import re
from dataclasses import replace

import pytest

from agent_box.runner.model.types import AssistantMessage, ToolResult, ToolSpec, UserMessage
from tests.runner.model.helpers import HELLO, TASK, ask, history, model_at, sent, step
from tests.support.model_server import ModelServer, delta, event, raw


def test_a_plain_request_sets_nothing_unasked():
    assert sent("ollama/a/b", replace(HELLO, tools=[ToolSpec("f", "Does.", {"type": "object"})], session="s")) == {
        "model": "a/b",
        "stream": True,
        "stream_options": {"include_usage": True},
        "tools": [
            {"type": "function", "function": {"name": "f", "description": "Does.", "parameters": {"type": "object"}}}
        ],
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}],
    }


def test_settings_take_the_providers_spelling():
    mistral = sent("mistral/m", max_output_tokens=9, reasoning="high")
    assert (mistral["max_tokens"], mistral["reasoning_effort"], "stream_options" in mistral) == (9, "high", False)
    assert sent("openrouter/m", reasoning="low")["reasoning"] == {"effort": "low"}


@pytest.mark.parametrize(
    ("provider", "field", "value"),
    [
        ("deepseek", "reasoning_content", "marker"),
        ("xai", "reasoning_content", "marker"),
        ("llamacpp", "reasoning_content", "marker"),
        ("openai-compatible", "reasoning_content", "marker"),
        ("ollama", "reasoning", "marker"),
        ("openrouter", "reasoning_details", [{"type": "reasoning.encrypted", "data": "marker"}]),
        ("gemini", "extra_content", {"google": {"thought_signature": "marker"}}),
        ("mistral", "content", "<think>marker</think>\n"),
    ],
)
def test_opaque_parts_go_back_only_to_their_provider(provider, field, value):
    opening = {"id": "a", "function": {"name": "f"}}
    with ModelServer(raw(event(delta("stop", tool_calls=[opening], **{field: value})))) as server:
        message = ask(model_at(server.url, f"{provider}/m")).message
    request = history(message, ToolResult("a", "ok"))
    echoed = sent(f"{provider}/m", request)["messages"][2]
    assert (echoed["tool_calls"][0] if field == "extra_content" else echoed)[field] == value
    assert "marker" not in str(sent("xai/m" if provider == "openai-compatible" else "openai-compatible/m", request))


def test_groq_gets_only_its_own_field_back():
    with ModelServer(raw(event(delta("stop", content="Hi", reasoning="hm")))) as server:
        message = ask(model_at(server.url, "groq/m")).message
    echoed = sent("groq/m", history(message, TASK))["messages"][2]
    assert echoed == {"role": "assistant", "content": "Hi", "reasoning": "hm"}


def test_another_providers_calls_get_the_required_stand_ins():
    request = history(*step("a", "b", provider="groq"))
    assert sent("deepseek/m", request)["messages"][2]["reasoning_content"] == ""
    calls = sent("gemini/m", request)["messages"][2]["tool_calls"]
    assert ["extra_content" in call for call in calls] == [True, False]


@pytest.mark.parametrize(
    ("written", "replayed"),
    [
        *((broken, "{}") for broken in ("", "{x", "[1]", '{"a": NaN}')),
        pytest.param("[" * 100_000, "{}", id="deep"),
        ('{ "a":"\\u00e9" }', '{ "a":"\\u00e9" }'),
        ('{"a": "\\ud800"}', '{"a": "\ufffd"}'),
    ],
)
def test_replayed_calls_are_valid(written, replayed):
    call = sent("groq/m", history(*step("a", arguments=written, name="a b")))["messages"][2]["tool_calls"][0]
    assert call["function"] == {"name": "a_b", "arguments": replayed}


def test_empty_replies_and_lone_surrogates_stay_out():
    messages = sent("groq/m", history(AssistantMessage(" ", reasoning="hm"), UserMessage("\udcff")))["messages"]
    assert [message["content"] for message in messages] == ["Be brief.", "Go", "\ufffd"]


def ids(body):
    return [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"]


def test_ids_change_only_for_another_model():
    own = {"provider": "groq", "model": "m"}
    request = history(*step("0", "functions.f:1", **own), *step("0", **own), *step("x" * 41))
    assert ids(sent("groq/m", request))[:3] == ["0", "functions.f:1", "0"]
    moved = ids(sent("groq/other", request))
    assert len(set(moved)) == 4 and all(re.fullmatch(r"\w{1,40}", call_id) for call_id in moved)


def test_mistral_gets_its_ids_and_no_user_straight_after_a_tool():
    body = sent("mistral/m", history(*step("call_1", "abcDEF123"), TASK))
    assert re.fullmatch("[A-Za-z0-9]{9}", ids(body)[0]) and ids(body)[1] == "abcDEF123"
    assert [message["role"] for message in body["messages"][-3:]] == ["tool", "assistant", "user"]


def test_claude_through_openrouter_gets_a_fixed_and_a_moving_cache_marker():
    requests = history(), history(*step("a"))
    messages = sent("openrouter/anthropic/claude", *requests)["messages"]
    assert ["cache_control" in str(message) for message in messages] == [True, False, False, True]
    assert "cache_control" not in str(sent("openrouter/other/model", *requests))


def test_a_request_does_not_depend_on_earlier_ones():
    first, longer, other = history(*step("a")), history(*step("a"), TASK, *step("a")), history(*step("b"))
    for requests in ([first, longer], [longer, first], [longer, other], [first, other, longer]):
        assert sent("mistral/m", *requests) == sent("mistral/m", requests[-1])
