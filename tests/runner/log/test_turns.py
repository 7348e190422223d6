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
    assert kinds(step)[2:] == ["call_started", "files_changed", "call_finished"] and step.end == 3
    assert (first.ending, first.run, second.run.mode, second.ending.status) == (None, None, "auto", "completed")


def test_a_subagents_events_are_part_of_the_step_that_started_it():
    own = [ev.StepStarted(1), reply(1, "a"), ev.CallStarted(1, "a", "delegate", "x", subagent="1.1")]
    nested = [ev.MessageAdded("x", "parent", agent="1.1"), ev.StepStarted(1, agent="1.1"), ev.Notice("!", agent="1.1")]
    result = ev.CallFinished(1, "a", "found")
    (step,) = group_turns([ev.TurnStarted(), *own, *nested, result])[1].items
    assert (step.of_agent(None).events, step.of_agent("1.1").events) == ([*own, result], nested)
    assert step.outside_calls.events == own[:2]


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
