import json

import pytest

from agent_box.policies.policy import Policy
from agent_box.runner.model.types import ToolCall
from agent_box.runner.tools.registry import BadCall, Registry, built_in


def parse(name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return Registry(built_in(jobs=None), Policy("auto")).parse(ToolCall("id", name, text))[1]


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("Bash", {}, ["Did you mean bash?"]),
        ("", {}, ["bash, job, read, write, edit, grep, glob"]),
        pytest.param("x" * 100_000, {}, ["no tool named"], id="long name"),
        ("bash", '{"command": "ls', ["not valid JSON", "Nothing was run"]),
        ("bash", '{"command": "a"}{"command": "b"}', ["not valid JSON"]),
        ("bash", r'{"command": "\ud800"}', ["not valid JSON"]),
        pytest.param("bash", "[" * 100_000, ["not valid JSON"], id="deep"),
        ("bash", '["ls"]', ["not an object"]),
        ("bash", "", ["`command` is required"]),
        ("bash", {"cmd": "ls"}, ["`cmd` is not an argument", "takes: command, timeout (optional)"]),
        ("bash", {"command": "ls", "timeout": "soon"}, ["`timeout`", "number"]),
        ("bash", {"command": "ls", "timeout": 0}, ["`timeout`", "greater than 0"]),
        ("bash", '{"command": "ls", "timeout": NaN}', ["`timeout`"]),
        ("bash", {"command": "ls", **{f"{n}" * 500: 1 for n in range(99)}}, ["not an argument"]),
        ("read", {"path": "a\0"}, ["`path`", "NUL"]),
        ("write", {"path": "a", "content": {"a": 1}}, ["`content`", "string"]),
        ("edit", {"path": "a", "old_string": "", "new_string": "x"}, ["use write"]),
        ("edit", {"path": "a", "old_string": "x", "new_string": "x"}, ["the same"]),
    ],
)
def test_a_bad_call_gets_a_short_answer_that_says_what_to_correct(name, arguments, words):
    with pytest.raises(BadCall) as caught:
        parse(name, arguments)
    message = str(caught.value)
    assert all(word in message for word in words) and len(message) < 1000, message


def test_slips_with_one_meaning_are_accepted():
    read = parse("read", {"path": 7, "offset": "3", "limit": None})
    assert (read.path, read.offset, read.limit) == ("7", 3, 2000)
    edit = parse("edit", {"path": "a", "old_string": " x\n", "new_string": "", "replace_all": "false"})
    assert (edit.old_string, edit.new_string, edit.replace_all) == (" x\n", "", False)


def test_specs_name_what_the_contract_requires():
    required = {
        spec.name: set(spec.parameters["required"]) for spec in Registry(built_in(jobs=None), Policy("ask")).specs()
    }
    assert required == {
        "job": {"id"},
        "bash": {"command"}, "read": {"path"}, "write": {"path", "content"},
        "edit": {"path", "old_string", "new_string"}, "grep": {"pattern"}, "glob": {"pattern"},
    }  # fmt: skip


def test_the_docstrings_of_arguments_stay_out_of_the_specs():
    for tool in built_in(None):
        assert tool.arguments.__doc__
        assert "description" not in tool.spec().parameters
