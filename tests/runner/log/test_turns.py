import random

import pytest

from agent_box.runner.log import events as ev
from agent_box.runner.log.turns import group_turns
from agent_box.runner.model.types import AssistantMessage, ToolCall, Usage
from agent_box.runner.workspace.tree import Change

CHANGES = (Change("a", None, None),)


def reply(step, *ids):
    calls = tuple(ToolCall(each, "bash", "{}") for each in ids)
    return ev.ModelReplied(step, AssistantMessage(calls=calls), "stop", Usage(), [])


def kinds(group):
    return [event.type for event in group.events]


def test_a_result_that_is_logged_after_a_crash_belongs_to_its_step():
    killed = [ev.TurnStarted("one"), ev.StepStarted(1), reply(1, "c"), ev.CallStarted(1, "c", "bash", "x")]
    repair = [ev.FilesChanged(1, "agent", CHANGES, call_id="c"), ev.CallFinished(1, "c", "?", interrupted=True)]
    resumed = [ev.RunStarted("r", "auto", [], {}), ev.TurnStarted("two"), *repair, ev.TurnFinished("completed")]
    _, first, second = group_turns([*killed, *resumed], range(9))
    step = first.items[0]
    assert kinds(step.by_call()["c"]) == ["call_started", "files_changed", "call_finished"] and step.end == 3
    assert (first.ending, first.run, second.run.mode, second.ending.status) == (None, None, "auto", "completed")


def test_calls_that_overlap_are_told_apart_by_their_ids():
    events = [ev.TurnStarted(), ev.StepStarted(1), reply(1, "a", "b")]
    events += [ev.Decided(1, "read", each, "allow", "", call_id=each) for each in "ba"]
    events += [ev.CallFinished(1, each, each) for each in "ab"]
    calls = group_turns(events)[1].items[0].by_call()
    assert [(calls[each].one(ev.Decided).target, calls[each].one(ev.CallFinished).text) for each in "ab"] == [
        ("a", "a"),
        ("b", "b"),
    ]


@pytest.mark.parametrize("seed", range(30))
def test_every_event_is_in_exactly_one_item_whatever_the_order(seed):
    chance = random.Random(seed)
    makers = [
        lambda n: ev.TurnStarted(),
        lambda n: ev.TurnFinished("completed"),
        lambda n: ev.StepStarted(n + 1),
        lambda n: reply(n, "c"),
        lambda n: ev.CallFinished(n, "c", ""),
        lambda n: ev.Decided(n, "net", "", "allow", "", call_id=chance.choice([None, "c"])),
        lambda n: ev.FilesChanged(n, chance.choice(["agent", "user", "task"]), CHANGES),
        lambda n: ev.CommandStarted("check", "", {}, 1, "", call_id="check1"),
        lambda n: ev.CommandFinished("check", 0, "", call_id="check1"),
        lambda n: ev.Undone(chance.randrange(n + 1), ()),
        lambda n: ev.Notice(""),
    ]
    events = [chance.choice(makers)(number) for number in range(80)]
    grouped = [id(event) for turn in group_turns(events) for item in turn.items for event in item.events]
    assert sorted(grouped) == sorted(id(event) for event in events if not isinstance(event, ev.TurnStarted))
