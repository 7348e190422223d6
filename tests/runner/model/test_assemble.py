import pytest

from agent_box.runner.model.assemble import MAX_CALLS, MAX_REPLY_CHARACTERS, Assembler
from agent_box.runner.model.types import CallChunk, Finish, ModelError, ModelInfo, ReasoningChunk, TextChunk, Usage


def fed(*chunks, step=1):
    assembler = Assembler(ModelInfo("p", "m"), step)
    for chunk in chunks:
        assembler.add(chunk)
    return assembler


def test_usage_outlives_a_reply_with_no_finish():
    assembler = fed(Usage(1), TextChunk("half"), Usage(2))
    with pytest.raises(ModelError) as caught:
        assembler.reply()
    assert (caught.value.kind, assembler.usage) == ("transient", Usage(2))


def test_invented_ids_avoid_given_ones_and_other_steps():
    def ids(step):
        chunks = CallChunk(0), CallChunk(1, "c00001000"), CallChunk(2, "c00001000"), Finish("tool_calls")
        return [call.id for call in fed(*chunks, step=step).reply().message.calls]

    assert ids(1) == ["c00001001", "c00001000", "c00001002"]
    assert ids(2) == ["c00002000", "c00001000", "c00002001"]


@pytest.mark.parametrize(("reason", "arguments"), [("tool_calls", "{}"), ("length", "")])
def test_no_arguments_are_an_empty_object_unless_cut_off(reason, arguments):
    assert fed(CallChunk(0, "a", "f"), Finish(reason)).reply().message.calls[0].arguments == arguments


def test_surrogates_are_joined_or_replaced_everywhere():
    halves = "\ud83d", "\ude00\ud83d"
    chunks = [c for half in halves for c in (TextChunk(half), ReasoningChunk(half), CallChunk(0, half, half, half))]
    message = fed(*chunks, Finish("stop", native={"a": ["".join(halves)]})).reply().message
    assert {message.text, message.reasoning, message.calls[0].arguments, message.native["a"][0]} == {"😀\ufffd"}
    assert message.calls[0].id == message.calls[0].name == "\ufffd"


def test_a_reply_is_bounded():
    half = "x" * (MAX_REPLY_CHARACTERS // 2)
    with pytest.raises(ModelError, match="characters"):
        fed(TextChunk(half), CallChunk(0, arguments=half), ReasoningChunk("x"))
    with pytest.raises(ModelError, match="tool calls"):
        fed(*map(CallChunk, range(MAX_CALLS + 1)))
