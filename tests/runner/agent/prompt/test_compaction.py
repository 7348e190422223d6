import random

import pytest

from agent_box.runner.agent.prompt.compaction import fresh_start, summary_request
from agent_box.runner.log import events as ev
from agent_box.runner.log.history import History
from agent_box.runner.model.types import AssistantMessage, ToolCall, Usage
from agent_box.runner.workspace.tree import Change


def conversation(rng, steps):
    history = History()
    history.take(ev.MessageAdded("Mode: auto", "context", {"Mode": "auto"}))
    history.take(ev.MessageAdded("the-first-task", "user"))
    for step in range(steps):
        calls = tuple(ToolCall(f"c{n}", "bash", f"<call {step}.{n}>" + "x" * rng.choice([0, 9000])) for n in range(2))
        history.take(ev.ModelReplied(step, AssistantMessage("é" * rng.randrange(500), calls=calls), "", Usage(), []))
        history.take(ev.FilesChanged(step, "agent", (Change(f"file{step}.py", None, None),)))
        for n, call in enumerate(calls):
            text = f"<result {step}.{n}>" + "😀" * rng.choice([0, 50, 7000])
            history.take(ev.CallFinished(step, call.id, text, output=f"/outputs/step{step}-{n}.txt"))
        if rng.random() < 0.2:
            history.take(ev.MessageAdded("more " * rng.randrange(300), "user"))
    history.take(ev.MessageAdded("the-latest-task", "user"))
    return history


@pytest.mark.parametrize("seed", range(25))
def test_both_requests_fit_and_what_matters_survives(seed):
    rng = random.Random(seed)
    steps, room = rng.choice([3, 30, 300]), rng.choice([12_000, 40_000, 400_000])
    history = conversation(rng, steps)
    asked = summary_request(history, room, room).messages[0].text
    fresh = fresh_start(history, "the-summary " * rng.choice([1, 50_000]), room)
    assert len(asked.encode()) <= room and len(fresh.encode()) <= room * 0.8
    last = steps - 1
    for kept in (
        "the-first-task",
        "the-latest-task",
        "the-summary",
        "Mode: auto",
        f"file{last}.py",
        f"step{last}-1.txt",
    ):
        assert kept in fresh
    for text in (asked, fresh):
        assert f"<result {last}.1>" in text
        assert all((f"<call {step}.0>" in text) == (f"<result {step}.0>" in text) for step in range(steps))
