from dataclasses import replace

import pytest

from agent_box.runner.model.failures import Peer
from agent_box.runner.model.messages_stream import MessagesReader
from agent_box.runner.model.types import ModelError, ToolCall, ToolResult, Usage
from agent_box.runner.util.errors import UsageError
from tests.runner.model.helpers import HELLO, TASK, history, model_at, read_split, sent, step
from tests.support.model_dialects import block_events

THINKING = {"type": "thinking", "thinking": "hé\u2028", "signature": "sig-1"}
REDACTED = {"type": "redacted_thinking", "data": "blob"}
USE = {"type": "tool_use", "id": "a", "name": "f"}


def read(*events, reason="end_turn"):
    ending = [{"type": "message_delta", "delta": {"stop_reason": reason}}] if reason else []
    return read_split(lambda: MessagesReader(Peer("server", "KEY")), "anthropic", [*events, *ending])


def test_thinking_goes_back_untouched_in_order_and_text_before_calls():
    message = read(
        *block_events(0, {"type": "thinking"}, {"thinking": "hé\u2028"}, {"signature": "sig"}, {"signature": "-1"}),
        *block_events(1, REDACTED),
        *block_events(2, {"type": "thinking", "thinking": ""}, {"signature": "bare"}),
        {"type": "ping"},
        *block_events(3, {"type": "text", "text": ""}),
        *block_events(4, USE, {"partial_json": ""}),
        *block_events(5, {"type": "text", "text": "Af"}, {"text": "ter"}),
    ).message
    assert (message.text, message.reasoning, message.calls) == ("After", "hé\u2028", (ToolCall("a", "f", "{}"),))
    request = history(message, ToolResult("a", "", is_error=True))
    reply, results = sent("anthropic/m", request)["messages"][1:]
    bare = {"type": "thinking", "thinking": "", "signature": "bare"}
    assert reply["content"] == [THINKING, REDACTED, bare, {"type": "text", "text": "After"}, USE | {"input": {}}]
    assert results["content"][0]["is_error"] is True
    assert not any("sig-1" in str(sent(other, request)) for other in ("openai/m", "openrouter/anthropic/m"))
    without_calls = sent("anthropic/m", history(replace(message, calls=()), TASK))["messages"][1]["content"]
    assert without_calls == [THINKING, REDACTED, bare, {"type": "text", "text": "After"}]


def test_usage_adds_the_cache_and_later_numbers_replace_earlier_ones():
    usage = {"input_tokens": 3, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1}
    later = {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 9}}
    assert read({"type": "message_start", "message": {"usage": usage}}, later).usage == Usage(123, 100, 20, 9)


def test_input_in_the_opening_event_counts_but_a_servers_own_tool_does_not():
    own = block_events(1, {"type": "server_tool_use", "id": "s"}, {"partial_json": "{}"})
    assert read(*block_events(0, USE | {"input": {"x": 1}}), *own).message.calls == (ToolCall("a", "f", '{"x": 1}'),)


def test_a_cut_leaves_arguments_broken_and_drops_unsigned_thinking():
    thinking = block_events(0, {"type": "thinking"}, {"thinking": "hm"})
    reply = read(*thinking, *block_events(1, USE, {"partial_json": '{"x'})[:-1], reason="max_tokens")
    assert (reply.finish.reason, reply.message.calls[0].arguments, reply.message.native) == ("length", '{"x', None)


@pytest.mark.parametrize(
    ("reason", "finish"),
    [("refusal", ("refusal", "refusal")), ("pause_turn", ("length", "")), ("novel", ("stop", "novel"))],
)
def test_stop_reasons(reason, finish):
    got = read(reason=reason).finish
    assert (got.reason, got.detail) == finish


@pytest.mark.parametrize(
    ("events", "reason", "kind"),
    [
        (block_events(0, USE), None, "transient"),
        ([{"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}], "end_turn", "transient"),
        ([], "model_context_window_exceeded", "overflow"),
        ([], "schema_enforcement_failed", "transient"),
    ],
)
def test_failures(events, reason, kind):
    with pytest.raises(ModelError) as caught:
        read(*events, reason=reason)
    assert caught.value.kind == kind


def test_markers_sit_on_the_system_prompt_and_the_ends_of_this_request_and_the_last():
    body = sent("anthropic/m", history(*step("a"), *step("b", "c"), TASK))
    assert "cache_control" in body["system"][0]
    marked = ["cache_control" in message["content"][-1] for message in body["messages"]]
    assert marked == [False, False, True, False, False, True]
    assert "cache_control" not in str(sent("anthropic/m", HELLO))


ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("name", "settings", "cap", "thinking"),
    [
        ("claude-sonnet-5-5", {}, 64_000, ADAPTIVE),
        ("claude-opus-4-6", {"context_window": 12_000}, 3000, ADAPTIVE),
        ("claude-opus-5", {"reasoning": "none"}, 64_000, {"type": "disabled"}),
        ("claude-haiku-4-5-20251001", {}, 32_000, None),
        ("claude-sonnet-4-20250514", {"reasoning": "Low"}, 32_000, {"type": "enabled", "budget_tokens": 2048}),
        ("claude-3-5-haiku-latest", {}, 8192, None),
        ("claude-3-haiku-20240307", {}, 4096, None),
        ("other", {"max_output_tokens": 7}, 7, None),
    ],
)
def test_defaults_by_model(name, settings, cap, thinking):
    body = sent(f"anthropic/{name}", **settings)
    assert (body["max_tokens"], body.get("thinking")) == (cap, thinking)


def test_effort():
    assert sent("anthropic/claude-opus-5", reasoning="max")["output_config"] == {"effort": "max"}
    unsigned = history(*step("a"))
    assert "thinking" not in sent("anthropic/claude-haiku-4-5", unsigned, reasoning="low")
    for settings in ({"reasoning": "lots"}, {"reasoning": "low", "max_output_tokens": 1024}):
        with pytest.raises(UsageError, match="--reasoning"):
            model_at(None, "anthropic/claude-haiku-4-5", **settings)
