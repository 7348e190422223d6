"""The streams here are made up, each after a habit of some provider."""

import json
import random

import pytest

from agent_box.runner.model.assemble import Assembler
from agent_box.runner.model.chat_stream import ChatReader
from agent_box.runner.model.failures import Peer
from agent_box.runner.model.sse import Splitter
from agent_box.runner.model.types import ModelError, ModelInfo, Usage
from tests.support.model_server import delta, event

ECHO = ("reasoning_content", "reasoning_details", "extra_content")


def assemble(*pieces):
    splitter, reader, assembler = Splitter(), ChatReader(Peer("here", "KEY"), ECHO), Assembler(ModelInfo("p", "m"), 7)
    for data in [*(data for piece in pieces for data in splitter.feed(piece)), *splitter.close()]:
        for chunk in reader.read(data):
            assembler.add(chunk)
    for chunk in reader.end():
        assembler.add(chunk)
    return assembler.reply()


def read(*values):
    """The reply, which must not depend on where the bytes are cut."""
    stream = b"".join(map(event, values))
    reply = assemble(stream)
    for cut in range(len(stream)):
        assert assemble(stream[:cut], stream[cut:]) == reply
    return reply


def part(index=None, id=None, name=None, arguments=None, **more):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **more}


ONE = [("a", "f", '{"x":1}')]
TWO = [*ONE, ("b", "g", "{}")]
CALLS = {
    "nulls": ([part(0, "a", "f"), part(0, arguments='{"x"'), part(0, arguments=":1}")], ONE),
    "empty id and name": ([part(0, "a", "f", '{"x"'), part(0, "", "", ":1}"), part(1, "", "", "")], ONE),
    "repeated id and name": ([part(0, "a", "f", '{"x"'), part(0, "a", "f", ":1}")], ONE),
    "late id": ([part(0, None, "f", '{"x"'), part(0, "a", None, ":1}")], ONE),
    "sent twice": ([part(0, "a", "f", '{"x":1}')] * 2, ONE),
    "object arguments": ([part(0, "a", "f", {"x": 1})], [("a", "f", '{"x": 1}')]),
    "from one": ([part(1, "a", "f", '{"x":1}'), part(2, "b", "g", "")], TWO),
    "interleaved": ([part(0, "a", "f", '{"x"'), part(1, "b", "g", "{}"), part(0, arguments=":1}")], TWO),
    "one index": ([part(0, "a", "f", '{"x":1}'), part(0, "b", "g", "{"), part(0, arguments="}")], TWO),
    "no index": ([part(None, "a", "f", '{"x"'), part(arguments=":1}"), part(None, "b", "g", "null")], TWO),
    "only ids": ([part(None, "a", "f", '{"x"'), part(None, "b", "g"), part(None, "a", None, ":1}")], TWO),
    "one id": ([part(0, "a", "f", '{"x":1}'), part(1, "a", "g")], [*ONE, ("c00007000", "g", "{}")]),
    "neither": ([part(name="f", arguments="{}")] * 2, [("c00007000", "f", "{}"), ("c00007001", "f", "{}")]),
    "nested braces": (
        [part(0, "a", "f", '{"x":'), part(0, "a", "f", '{"x":'), part(0, "a", "f", "1}}")],
        [("a", "f", '{"x":{"x":1}}')],
    ),
    "malformed": ([part(0, "a", "f", "{x")], [("a", "f", "{x")]),
}


@pytest.mark.parametrize(("parts", "calls"), CALLS.values(), ids=CALLS)
def test_calls(parts, calls):
    reply = read(*(delta(tool_calls=[p]) for p in parts), delta("stop"))
    assert [(c.id, c.name, c.arguments) for c in reply.message.calls] == calls
    assert reply.finish.reason == "tool_calls"
    assert assemble(event(delta(tool_calls=parts)), event("[DONE]")) == reply


def test_text_among_things_to_ignore():
    noise = [{"choices": []}, {"choices": None, "error": None}, "ping", "3", delta(content=None, novel=1)]
    reply = read(*noise, delta(content="a\u2028\ud83d"), delta("stop", content="\ude00\udc00"), *noise)
    assert (reply.message.text, reply.message.native, reply.usage) == ("a\u2028😀\ufffd", None, Usage())


@pytest.mark.parametrize(
    ("values", "reason", "detail"),
    [
        (["[DONE]"], "stop", ""),
        ([delta("length", tool_calls=[part(0, "a", "f", "{")]), delta("stop")], "length", ""),
        ([delta("content_filter")], "refusal", "content_filter"),
        ([delta(refusal="I won"), delta("stop", refusal="'t.")], "refusal", "I won't."),
        ([delta("bored")], "stop", "bored"),
    ],
)
def test_endings(values, reason, detail):
    finish = read(*values).finish
    assert (finish.reason, finish.detail) == (reason, detail)


@pytest.mark.parametrize(
    ("values", "kind", "words"),
    [
        ([], "transient", "before the reply was whole"),
        ([delta(content="half")], "transient", "before the reply was whole"),
        (['{"choices": [', "[DONE]"], "transient", "not valid JSON"),
        ([delta("error"), "[DONE]"], "transient", "gave up"),
        ([delta("stop"), {"error": {"code": 502, "message": "upstream left"}}], "transient", "upstream left"),
        ([{"choices": [{"error": {"code": 400, "message": "no good"}}]}], "fatal", "no good"),
        ([{"error": {"code": "insufficient_quota"}}], "fatal", "credit"),
        ([{"error": {"code": "tool_use_failed", "status_code": 400}}], "transient", "tool_use_failed"),
        ([{"object": "error", "message": "maximum context length is 9"}], "overflow", "is 9"),
    ],
)
def test_failures(values, kind, words):
    with pytest.raises(ModelError, match=words) as caught:
        read(*values)
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"completion_tokens": 2, "total_tokens": 15}, Usage(10, 0, 0, 5)),
        ({"prompt_cache_hit_tokens": 4, "cost": 0.5}, Usage(10, 4, cost_usd=0.5)),
        ({"prompt_tokens_details": {"cached_tokens": 3, "cache_write_tokens": 6}}, Usage(10, 3, 6)),
        ({"prompt_tokens_details": None, "completion_tokens": -1, "cost": float("nan")}, Usage(10)),
    ],
)
def test_the_last_usage_counts(usage, expected):
    last = {"usage": {"prompt_tokens": 10, **usage}}
    assert read({"usage": {"prompt_tokens": 1}}, last, delta("stop") | {"usage": None}).usage == expected
    assert read({"x_groq": last}, "[DONE]").usage == expected


@pytest.mark.parametrize(
    ("fields", "native"),
    [
        ({"reasoning": "hm"}, None),
        ({"reasoning": "hm", "reasoning_content": "hm"}, {"fields": {"reasoning_content": "hmhm"}}),
        ({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]}, None),
    ],
)
def test_reasoning(fields, native):
    message = read(delta(**fields), delta(**fields), delta("stop", content=[{"type": "text", "text": "Yes"}])).message
    assert (message.reasoning, message.text, message.native) == ("hmhm", "Yes", native)


@pytest.mark.parametrize(
    ("content", "reasoning", "text"),
    [
        ("\n<think>a </b</think>\n\nYes <think>", "a </b", "Yes <think>"),
        ("<think>cut </thi", "cut </thi", ""),
        (" <thing>", "", " <thing>"),
        ("<thi", "", "<thi"),
    ],
)
def test_inline_thinking(content, reasoning, text):
    for pieces in [list(content), *([content[:cut], content[cut:]] for cut in range(len(content)))]:
        message = assemble(*(event(delta(content=piece)) for piece in pieces), event("[DONE]")).message
        assert (message.reasoning, message.text) == (reasoning, text)
        assert (message.native or {}).get("think", "") + message.text == content


def test_reasoning_details_are_joined_but_encrypted_ones_stay_apart():
    text = {"type": "reasoning.text", "index": 0}
    sealed = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "xy"]
    details = [text | {"text": "a"}, text | {"text": "b", "signature": ""}, text | {"signature": "s"}]
    reply = read(*(delta(reasoning_details=[d]) for d in [*details, text | {"text": "c"}, *sealed]), "[DONE]")
    joined = [text | {"text": "ab", "signature": "s"}, text | {"text": "c"}, *sealed]
    assert reply.message.native == {"fields": {"reasoning_details": joined}}


def test_a_signature_comes_with_its_call_or_alone():
    extra = {"google": {"thought_signature": "s"}}
    attached = read(delta("stop", tool_calls=[part(None, "a", "f", extra_content=extra)]))
    alone = read(delta(tool_calls=[part(None, "a", "f")]), delta("stop", extra_content=extra))
    assert attached.message.native == alone.message.native == {"extra_content": {"0": extra}}


def test_a_field_of_any_type_gives_a_reply_or_a_model_error():
    rng = random.Random(2)
    junk = [None, True, -1, 1e999, "", "\ud800", [], [None], {}, {"a": []}]

    def spoil(value):
        if rng.random() < 0.1:
            return rng.choice(junk)
        if isinstance(value, dict):
            return {name: spoil(item) for name, item in value.items()}
        return [spoil(item) for item in value] if isinstance(value, list) else value

    details = [{"type": "reasoning.text", "index": 0, "text": "t"}]
    sample = delta("stop", content="a", reasoning_details=details, tool_calls=[part(0, "a", "f", "{}")])
    sample |= {"usage": {"prompt_tokens": 1, "cost": 1}, "error": None}
    replies = 0
    for _ in range(1000):
        try:
            message = assemble(*(event(json.dumps(spoil(sample))) for _ in range(2))).message
        except ModelError:
            continue
        json.dumps(vars(message), default=vars, ensure_ascii=False).encode()
        replies += 1
    assert replies > 500
