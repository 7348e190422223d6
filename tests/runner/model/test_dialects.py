"""What holds in every dialect."""

import json
import random
from dataclasses import replace
from itertools import pairwise

import pytest

from agent_box.runner.model.config import ModelConfig
from agent_box.runner.model.registry import ModelSettings, open_model
from agent_box.runner.model.types import AssistantMessage, ModelError, Request, ToolResult, ToolSpec, UserMessage
from tests.runner.model.helpers import HELLO, KEY, TASK, ask, history, model_at, sent, step
from tests.support.model_server import ModelServer, bash, dropped, error, say, stalled

MODELS = ["anthropic/m", "openai/m", "deepseek/m"]
TOOLS = [ToolSpec("bash", "Runs.", {"type": "object"})]


def failure(model, request=HELLO):
    with pytest.raises(ModelError) as caught:
        ask(model, request)
    return caught.value


@pytest.mark.parametrize("name", MODELS)
def test_a_round_trip(name):
    with ModelServer(say("Both.") + bash("ls") + bash("pwd")) as server:
        model, request = model_at(server.url, name), replace(HELLO, tools=TOOLS)
        message = ask(model, request).message
        results = [ToolResult(call.id, json.loads(call.arguments)["command"]) for call in message.calls]
        assert ask(model, replace(request, messages=[TASK, message, *results])).message.text == "Done."
    seen = server.requests[1]
    assert (seen.tools, seen.results, seen.text) == (["bash"], ["ls", "pwd"], "Be brief.\nGo\nBoth.\nls\npwd")
    assert KEY in seen.headers["x-api-key" if name == "anthropic/m" else "authorization"]


@pytest.mark.parametrize("name", MODELS)
def test_a_dropped_or_stalled_reply_is_transient(name):
    with ModelServer(dropped(bash("ls")), stalled(say("half"))) as server:
        assert failure(model_at(server.url, name)).kind == "transient"
        model = open_model(ModelSettings(name, server.url), {"LLM_API_KEY": KEY}, ModelConfig(stall_seconds=0.1))
        assert "stalled for 0.1 seconds" in str(failure(model))


@pytest.mark.parametrize("name", [*MODELS, "gemini/m"])
def test_any_history_is_valid_and_only_grows(name):
    chance, messages, requests = random.Random(4), [TASK], []
    for _ in range(40):
        ids = chance.sample(["0", "a.b:1", "é", "call_1"], chance.randrange(4))
        reply = {"text": chance.choice(["", " ", "Hi"]), "provider": chance.choice([name.split("/")[0], "other"])}
        messages += step(*ids, arguments=chance.choice(["{}", "{x", "[]"]), name="a b", **reply)
        messages += [UserMessage('"]} \udcff')] * chance.randrange(0 if ids else 1, 3)
        requests.append(Request("Be brief.", TOOLS, list(messages)))
    with ModelServer() as server:
        ask(model_at(server.url, name), *requests)
    marker = b',"cache_control":{"type":"ephemeral"}'
    for earlier, later in pairwise(seen.raw.replace(marker, b"") for seen in server.requests):
        assert later.startswith(earlier.removesuffix(b"]}"))
    assert sent(name, requests[-1]) == server.requests[-1].body


def test_gemini_gets_a_stand_in_for_its_own_dropped_signature():
    body = sent("gemini/m", history(*step("a", provider="gemini", model="m")))
    assert body["messages"][2]["tool_calls"][0]["extra_content"]["google"]["thought_signature"]


SIGNED = {"content": [{"type": "thinking", "thinking": "", "signature": "stale"}]}


@pytest.mark.parametrize(
    ("name", "settings", "complaint", "gone", "come"),
    [
        ("groq/m", {"max_output_tokens": 9}, "Unsupported parameter: 'max_tokens'", "max_tokens", 'ion_tokens":9'),
        ("groq/m", {}, "Unknown field stream_options", "stream_options", ""),
        ("groq/m", {"context_window": 64_000}, "max_tokens must be at most 8192", "16000", "8192"),
        ("openai/m", {}, "Unknown parameter: 'prompt_cache_key'", "prompt_cache_key", ""),
        ("openai/m", {}, "Encrypted content is not supported with this model", "include", ""),
        ("openai/o3", {"reasoning": "low"}, "Verify to generate reasoning summaries", "summary", '"effort":"low"'),
        ("anthropic/m", {}, "max_tokens: 16000 > 8192, the most for m-20241022", "16000", "8192"),
        ("anthropic/m", {}, "cache_control: Extra inputs are not permitted", "cache_control", ""),
        ("anthropic/m", {}, "This block is bound to a different conversation", "stale", ""),
        ("anthropic/claude-x-9", {}, "thinking.adaptive.display: not permitted", "display", "adaptive"),
        ("anthropic/claude-x-9", {}, "adaptive thinking is not supported on this model", "adaptive", ""),
        (
            "anthropic/claude-x-4",
            {"reasoning": "low"},
            '"thinking.type.enabled" is not supported',
            "budget",
            "adaptive",
        ),
    ],
)
def test_a_refused_default_is_mended_and_no_request_is_sent_twice(name, settings, complaint, gone, come):
    request = replace(history(AssistantMessage("Hi", provider="anthropic", native=SIGNED), TASK), session="s")
    with ModelServer(then=error(400, complaint)) as server:
        model = model_at(server.url, name, **settings)
        while failure(model, request).kind == "transient":
            assert len(server.requests) < 4
    bodies = [seen.raw.decode() for seen in server.requests]
    assert gone in bodies[0] and gone not in bodies[1] and come in bodies[1] and len(set(bodies)) == len(bodies)


@pytest.mark.parametrize(
    ("name", "settings", "complaint"),
    [
        ("anthropic/m", {"max_output_tokens": 16_000}, "max_tokens: 16000 > 8192"),
        ("openai/m", {"reasoning": "low"}, "Unsupported parameter: 'reasoning.effort'"),
        ("groq/m", {}, "Unsupported parameter: 'max_tokens'"),
        ("anthropic/m", {}, "Invalid signature"),
    ],
)
def test_the_callers_choices_and_what_was_never_sent_are_not_mended(name, settings, complaint):
    with ModelServer(error(400, complaint)) as server:
        assert failure(model_at(server.url, name, **settings)).kind == "fatal"


@pytest.mark.parametrize(
    ("complaint", "fields"),
    [
        ("prompt is too long: 9000 tokens > 8192 maximum", {}),
        ("The maximum context length is 8192 tokens; you asked for 9000", {}),
        ("The input token count (9000) exceeds the maximum number of tokens allowed (8192)", {}),
        ("Too much", {"type": "exceed_context_size_error", "n_ctx": 8192}),
    ],
)
def test_an_overflow_names_the_window_and_the_default_cap_follows(complaint, fields):
    with ModelServer(error(400, complaint, **fields)) as server:
        model = model_at(server.url, "anthropic/m")
        overflow = failure(model)
    assert (overflow.kind, overflow.window, model.info.max_output_tokens) == ("overflow", 8192, 2048)
