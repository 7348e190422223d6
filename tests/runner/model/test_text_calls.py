"""Tool calls and reasoning that arrive as a reply's text."""

import json
import random

import pytest

from agent_box.runner.model.text_calls import find_text_calls
from agent_box.runner.model.think import ThinkHabit, ThinkSplitter
from agent_box.runner.model.types import ReasoningChunk, ToolSpec

SCHEMA = {"properties": {"command": {"type": "string"}, "timeout": {"type": "number"}}}
TOOLS = [ToolSpec("bash", "Runs.", SCHEMA)]
ARGUMENTS = '{"command": "12", "timeout": 5}'
CALL = f'{{"name": "bash", "arguments": {ARGUMENTS}}}'
FORMS = [
    CALL,
    f"```json\n{CALL}\n```",
    f"[{CALL}]",
    f"I will look.\n<tool_call>\n{CALL}\n</tool_call>",
    f'<|python_tag|>{{"name": "bash", "parameters": {ARGUMENTS}}}',
    f"[TOOL_CALLS]bash[ARGS]{ARGUMENTS}",
    f"<function=bash>{ARGUMENTS}</function>",
    "<tool_call><function=bash>\n<parameter=command>\n12\n</parameter>\n<parameter=timeout>5</parameter></function>",
    "<tool_call>bash<arg_key>command</arg_key><arg_value>12</arg_value><arg_key>timeout</arg_key>"
    "<arg_value>5</arg_value></tool_call>",
    f"<|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
    json.dumps({"tool_calls": [{"type": "function", "function": {"name": "bash", "arguments": ARGUMENTS}}]}),
]


@pytest.mark.parametrize("text", FORMS)
def test_each_models_own_form_is_read(text):
    found = find_text_calls(text, TOOLS)
    assert (found.certainty, found.calls) == ("meant", (("bash", ARGUMENTS),))


@pytest.mark.parametrize(
    ("text", "certainty"),
    [
        ("All done.", None),
        ('{"name": "left-pad", "version": "1.0.0"}', None),
        ("Models write `<tool_call>{...}` for that.", None),
        (f"A call looks like {CALL}, as you see.", "quoted"),
        (f"Next I run {CALL}", "doubtful"),
        ('{"name": "bash", "arguments": {"command": "ls}}', "meant"),
        (f'<tool_call>{CALL}</tool_call><tool_call>{{"name": "bash", "argu', "meant"),
    ],
)
def test_nothing_else_gives_a_call_to_run(text, certainty):
    found = find_text_calls(text, TOOLS)
    assert (found and found.certainty) == certainty
    assert not (found and found.calls)


def test_damaged_text_gives_only_whole_calls():
    rng = random.Random(15)
    read = 0
    for _ in range(2000):
        pieces = (form[rng.randrange(20) : rng.randrange(40, 160)] for form in rng.choices(FORMS, k=2))
        found = find_text_calls("".join(pieces), TOOLS)
        for _, arguments in found.calls if found else ():
            read += 1
            assert isinstance(json.loads(arguments), dict)
    assert read


def split(pieces, habit):
    """Returns the reasoning and the text, as a reader of the chunks would have them in the end."""
    splitter = ThinkSplitter(habit)
    reasoning = text = ""
    for chunk in [*(chunk for piece in pieces for chunk in splitter.feed(piece)), *splitter.flush()]:
        if not isinstance(chunk, ReasoningChunk):
            text += chunk.text
        elif chunk.claims_text:
            reasoning, text = reasoning + text, ""
        else:
            reasoning += chunk.text
    return reasoning, text


@pytest.mark.parametrize("is_habit", [False, True])
@pytest.mark.parametrize(
    ("reply", "reasoning", "text"),
    [
        ("<think>Hm.</think>\n\nYes.", "Hm.", "Yes."),
        ("Hm.\n</think>\n\nYes.", "Hm.\n", "Yes."),
        ("</think>Yes.", "", "Yes."),
        ("Yes, a < b.", "", "Yes, a < b."),
        ("Strip `</think>` first.", "", "Strip `</think>` first."),
        ("It ends at </think> there.", "", "It ends at </think> there."),
    ],
)
def test_reasoning_is_split_off_wherever_the_stream_is_cut(reply, reasoning, text, is_habit):
    for at in range(len(reply)):
        assert split([reply[:at], reply[at:]], ThinkHabit(is_habit)) == (reasoning, text)
