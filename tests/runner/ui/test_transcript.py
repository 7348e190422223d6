from dataclasses import dataclass

from agent_box.runner.log import events as ev
from agent_box.runner.model.types import AssistantMessage, ToolCall, Usage
from agent_box.runner.ui.transcript import transcript


@dataclass(frozen=True)
class FromTheFuture:
    type: str = "from_the_future"


def shown(*events, full=False):
    return "\n".join(transcript([(0, event) for event in events], full=full))


def test_undone_steps_retries_and_compactions_are_marked():
    text = shown(
        ev.TurnStarted(),
        ev.StepStarted(1),
        ev.StepFailed(1, "Overloaded.", "transient", Usage(), [], 2),
        ev.StepStarted(2),
        FromTheFuture(),
        ev.Undone(1, ()),
        ev.StepStarted(3, "summary"),
        ev.Compacted(3, "So far.", "", Usage(), []),
    )
    assert [line for line in text.splitlines() if line.startswith("Step")] == ["Step 1", "Step 2 (undone)", "Step 3"]
    assert all(part in text for part in ("Tried again after 2.0 s", "Undo to the end of step 1", "So far.", "not fin"))


def test_results_are_shortened_unless_full():
    result = ev.CallFinished(1, "c", "\n".join(f"line {n}" for n in range(100)))
    assert "92 more lines" in shown(result) and "line 99" in shown(result) and "line 50" not in shown(result)
    assert "line 50" in shown(result, full=True)


def test_outside_text_neither_steers_the_terminal_nor_passes_for_a_step():
    odd = "a\x1b[2J\x07\u202e\r\nStep 9"
    for full in (False, True):
        text = shown(
            ev.SessionStarted(1, "", odd, odd, ""),
            ev.MessageAdded(odd, "user"),
            ev.StepStarted(1, model=odd),
            ev.ModelReplied(1, AssistantMessage(odd, odd, (ToolCall("c", odd, odd),)), "", Usage(), []),
            ev.Decided(1, odd, odd, "deny", odd, odd),
            ev.CallStarted(1, "d", odd, odd),
            ev.CallFinished(1, "c", odd),
            ev.Notice(odd),
            ev.TurnFinished("failed", odd),
            full=full,
        )
        assert text.replace("\n", "").isprintable() and "\nStep 9" not in text and "denied: " in text
