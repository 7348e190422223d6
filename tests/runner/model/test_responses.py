from dataclasses import replace

import pytest

from agent_box.runner.model.failures import Peer
from agent_box.runner.model.responses_stream import ResponsesReader
from agent_box.runner.model.types import ModelError, ToolCall, ToolResult, ToolSpec, Usage
from tests.runner.model.helpers import HELLO, TASK, history, read_split, sent
from tests.support.model_dialects import item_events, message_item

REASONING = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "blob-1"}
MESSAGE = message_item("Hé\u2028llo", id="msg", phase="commentary")
CALL = {"type": "function_call", "id": "fc", "call_id": "a", "name": "f", "arguments": '{"x":1}'}


def read(*events, ending="completed", **response):
    last = [{"type": f"response.{ending}", "response": response}] if ending else []
    return read_split(lambda: ResponsesReader(Peer("server", "KEY")), "openai", [*events, *last])


def items(*values):
    return [event for index, item in enumerate(values) for event in item_events(index, item)]


def replayed(message, model="openai/m"):
    return sent(model, history(message, *(ToolResult(call.id, "ok") for call in message.calls), TASK))


def test_items_go_back_as_they_were_when_done():
    reply = read(
        *item_events(0, REASONING, "reasoning_summary_text", "hm"),
        *item_events(1, MESSAGE, "output_text", "Hé\u2028llo"),
        *item_events(2, CALL, "function_call_arguments", CALL["arguments"]),
        output=[REASONING | {"encrypted_content": "blob-2"}, MESSAGE, CALL],
        usage={"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 2},
    )
    message = reply.message
    assert (message.text, message.reasoning, reply.usage) == ("Hé\u2028llo", "hm", Usage(9, 4, 0, 2))
    assert replayed(message)["input"][1:4] == [REASONING, MESSAGE, CALL]
    assert not any("blob" in str(replayed(message, other)) for other in ("anthropic/m", "openai-compatible/m"))
    for changed in (replace(message, native=None), replace(message, calls=())):
        assert not any("id" in item for item in replayed(changed)["input"])


def test_reasoning_that_would_be_refused_stays_out():
    assert replayed(read(*items(REASONING)).message)["input"] == [{"role": "user", "content": "Go"}] * 2
    assert "blob" not in str(replayed(read(*items(MESSAGE, REASONING)).message)["input"])
    unstored = read(*items({"type": "reasoning", "id": "rs"}, CALL)).message
    assert replayed(unstored)["input"][1] == {key: CALL[key] for key in CALL if key != "id"}


def test_calls_without_an_index_or_an_id_stay_apart():
    calls = [{"type": "function_call", "call_id": name, "name": name, "arguments": "{}"} for name in "ab"]
    first, second = ([{"type": e["type"], "item": e["item"]} for e in item_events(0, call)] for call in calls)
    message = read(first[0], second[0], first[1], second[1]).message
    assert message.calls == (ToolCall("a", "a", "{}"), ToolCall("b", "b", "{}"))


def test_output_that_comes_only_at_the_end_counts():
    message = read(output=[MESSAGE, CALL]).message
    assert (message.text, message.calls) == ("Hé\u2028llo", (ToolCall("a", "f", '{"x":1}'),))


def test_cuts_and_refusals():
    unclosed = item_events(0, CALL, "function_call_arguments", '{"x')[:-1]
    reply = read(*unclosed, ending="incomplete", incomplete_details={"reason": "max_output_tokens"})
    assert (reply.finish.reason, reply.message.calls[0].arguments) == ("length", '{"x')
    finish = read(*items(MESSAGE | {"content": [{"type": "refusal", "refusal": "No."}]})).finish
    assert (finish.reason, finish.detail) == ("refusal", "No.")
    assert read(ending="incomplete", incomplete_details={"reason": "content_filter"}).finish.reason == "refusal"


@pytest.mark.parametrize(
    ("events", "kind"),
    [
        (items(CALL), "transient"),
        ([{"type": "error", "error": {"code": "insufficient_quota", "message": "Pay"}}], "fatal"),
        ([{"type": "error", "code": "context_length_exceeded", "message": "Long"}], "overflow"),
        ([{"type": "response.failed", "response": {"error": {"code": "invalid_prompt"}}}], "fatal"),
        ([{"type": "response.failed", "response": {"error": None}}], "transient"),
    ],
)
def test_failures(events, kind):
    with pytest.raises(ModelError) as caught:
        read(*events, ending=None)
    assert caught.value.kind == kind


def test_parameters():
    request = replace(HELLO, tools=[ToolSpec("f", "Does.", {})], session="s")
    assert sent("openai/gpt-5.4", request, reasoning="low", context_window=8000) == {
        "model": "gpt-5.4",
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"effort": "low", "summary": "auto"},
        "max_output_tokens": 2000,
        "prompt_cache_key": "s",
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": "f", "description": "Does.", "parameters": {}, "strict": False}],
        "input": [{"role": "user", "content": "Hello"}],
    }
    assert not sent("openai/gpt-4o").keys() & {"include", "reasoning", "max_output_tokens"}
