import asyncio

import pytest

from agent_box.runner.cli.live_check import round_trip
from agent_box.runner.model.types import ModelError
from tests.runner.model.helpers import model_at
from tests.support.model_server import Answer, ModelServer, call, error, say

CALL = call("get_code", door="front")


def check(*answers, model="openai-compatible/m"):
    notes = []
    with ModelServer(*answers) as server:
        return asyncio.run(round_trip(model_at(server.url, model, context_window=200_000), notes.append)), notes


@pytest.mark.parametrize("model", ["openai-compatible/m", "anthropic/m", "openai/m"])
def test_a_round_trip_in_each_dialect(model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    outcome, notes = check(CALL, lambda seen: say(f"It is {seen.results[0]}."), model=model)
    assert "called a tool" in outcome and notes == []


def test_an_answer_that_ignores_the_result_gets_a_note():
    assert "too weak" in check(CALL, say("Hello."))[1][0]


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([error(401, "No")], "first request failed.*check the key"),
        ([say("I can't.")], "without a tool call"),
        ([say('{"name": "get_code", "arguments": {"door": "front"}}')], "as text"),
        ([Answer(calls=(("get_code", "{broken"),))], "not a JSON object"),
        ([CALL, error(400, "No role named tool")], "tool's result failed.*No role named tool"),
    ],
)
def test_a_failure_says_which_step_failed(answers, cause):
    with pytest.raises(ModelError, match=cause):
        check(*answers)
