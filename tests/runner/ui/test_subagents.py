"""Subagents, and calls that overlap, as each front end shows them."""

import io
import re
import threading

import pytest

from agent_box.runner.log import events as ev
from agent_box.runner.ui.plain import PlainProgress
from agent_box.runner.ui.screen import Screen
from agent_box.runner.ui.subagents import SubagentRows, account
from agent_box.runner.ui.view import View
from tests.support.model_server import after, bash, say
from tests.support.subagents import delegate, once, read, team

NESTED = [
    "delegate 1.1: left",
    "read a",
    "found-left",
    "delegate 1.2: right",
    "read b",
    "bash",
    "found-right",
    "read c",
]


@pytest.fixture
def run(core):
    core.commit({name: f"text-{name}\n" for name in "abc"})
    right_is_done = threading.Event()
    script = team(
        [delegate("left", "right") + read("c"), say("Over.")],
        left=[once(right_is_done, say("musing") + read("a")), say("found-left")],
        right=[read("b") + bash("true"), after(right_is_done.set, say("found-right"))],
    )
    return core.run(then=script).expect("completed")


def in_order(text, parts):
    return re.search(".*".join(map(re.escape, parts)), text, re.DOTALL)


@pytest.mark.parametrize("front_end", [PlainProgress, lambda out: View(Screen(out))])
def test_progress_has_each_subagents_calls_under_its_own_without_their_output(run, front_end):
    out = io.StringIO()
    subscriber = front_end(out)
    for event in run.events:
        subscriber(event)
    text = out.getvalue()
    assert in_order(text, NESTED) and "\n  ● read a\n" in text and "\n● read c\n" in text
    assert "text-a" not in text and "musing" not in text and text.count("found-left") == 1


def test_show_has_their_steps_and_results_indented(core, run):
    text = core.cli("show", run.session).expect(0).stdout
    assert in_order(text, NESTED) and in_order(text, ["Subagent 1.1, step 1", "      ● read a", "text-a", "step 2"])
    assert re.findall("^Step .", text, re.MULTILINE) == ["Step 1", "Step 2"]


def test_the_report_folds_them_under_their_calls(core, run):
    core.cli("report", run.session, "-o", core.folder / "page.html").expect(0)
    page = (core.folder / "page.html").read_text()
    assert in_order(page.partition("<main>")[2], ["Subagent 1.1", "text-a", "Subagent 1.2", "text-b", "text-c"])
    assert page.count('<details class="subagent"') == 2 and "4 more by subagents" in page


def test_many_subagents_and_many_calls_take_few_rows():
    live = SubagentRows()
    for number in range(1, 31):
        live.take(ev.CallStarted(1, f"c{number}", "delegate", "look\nhere", subagent=f"1.{number}"))
    live.take(ev.StepFailed(1, "no", "fatal", None, [], agent="1.1"))
    calls = [ev.CallStarted(1, "c", "read", f"f{number}", agent="1.2") for number in range(40)]
    for event in calls:
        live.take(event)
    rows = [row.plain for row in live.rows()]
    assert rows[:2] == ["● delegate 1.2: look here", "  40 calls · read f39"] and rows[10:] == ["… and 25 more"]
    assert live.at_work == 29
    kept = [row.plain for row in account([ev.Decided(1, "read", "x", "deny", "a rule", agent="1.2"), *calls])]
    assert kept[:3] == ["  … 34 earlier lines", "  ✗ read x: denied, a rule", "  ● read f34"] and len(kept) == 8
