"""The two scripted models: the public one, and the tests' HTTP server."""

import pytest

from agent_box.runner.model.scripted import ScriptedModel, call, say
from agent_box.runner.model.types import AssistantMessage, ModelError, Request, ToolCall, ToolResult, UserMessage
from tests.runner.model.helpers import ask, model_at
from tests.support.model_server import ModelServer


def test_replies_come_in_order_and_then_run_out():
    model = ScriptedModel(
        call("bash", " Two  words\n", command="ls") + call("glob"), lambda r: say(r.messages[-1].text)
    )
    first = ask(model).message
    assert (first.provider, first.text) == ("scripted", " Two  words\n")
    assert [(c.name, c.arguments) for c in first.calls] == [("bash", '{"command": "ls"}'), ("glob", "{}")]
    assert ask(model).message.text == "Hello"
    with pytest.raises(ModelError, match="no reply for request 3"):
        ask(model)


def test_requests_are_kept_as_they_were():
    model, messages = ScriptedModel(say("Hi")), [UserMessage("a")]
    ask(model, Request("", (), messages))
    messages.append(UserMessage("b"))
    assert model.requests[0].messages == (UserMessage("a"),)


CALL = AssistantMessage(calls=(ToolCall("a", "f", "{}"),))
RESULT = ToolResult("a", "ok")


@pytest.mark.parametrize("messages", [[CALL], [RESULT], [CALL, UserMessage("x"), RESULT], [CALL, RESULT, RESULT]])
def test_the_server_refuses_a_broken_history(messages):
    with ModelServer() as server, pytest.raises(ModelError, match="answered 400"):
        ask(model_at(server.url), Request("", (), messages))
    assert len(server.rejected) == 1


def test_the_server_lists_each_result_once():
    request = Request("", (), [CALL, RESULT])
    with ModelServer() as server:
        ask(model_at(server.url), request, request)
    assert server.results == ["ok"]


def test_a_tools_arguments_may_have_any_name():
    assert call("app__note", text="a", tool="b").calls == (("app__note", '{"text": "a", "tool": "b"}'),)
