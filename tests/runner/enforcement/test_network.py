"""One judge serves commands, set-up and a sandbox by itself. Nothing here makes a connection."""

import asyncio
from contextlib import ExitStack

import pytest

from agent_box import Answer
from agent_box.policies.policy import Policy
from agent_box.policies.rules import parse_rule
from agent_box.runner.api.open_log import new_log
from agent_box.runner.enforcement import network
from agent_box.runner.enforcement.approvals import Approvals
from agent_box.runner.enforcement.call import CallTracker
from agent_box.runner.log import events as ev
from agent_box.runner.util.home import Home
from tests.support.core import YES, Answers

RULES = {"net(named.example.com)": "allow", "net(*.wild.example.com)": "allow", "net(no.example.com)": "deny"}
POLICY = Policy("auto", tuple(parse_rule(text, verdict, "the test") for text, verdict in RULES.items()))


@pytest.fixture
def log(tmp_path):
    with ExitStack() as files:
        yield files.enter_context(new_log(Home(tmp_path), tmp_path))


def for_calls(log, *answers):
    calls = CallTracker()
    approvals = Approvals(log, POLICY, Answers(*answers) if answers else None, save=lambda _: None)
    return network.judge_for_calls(log, approvals, calls), calls


def permit(judge, name):
    return asyncio.run(judge.permit(f"{name}.example.com", 443))


def decisions(log):
    return [event for event in log.events() if isinstance(event, ev.Decided)]


@pytest.mark.parametrize(("purpose", "unlisted"), [("calls", False), ("set-up", True), ("sandbox", False)])
def test_rules_bind_alike_and_each_decision_is_logged_once(log, purpose, unlisted):
    judge = {
        "calls": for_calls(log)[0],
        "set-up": network.judge_for_set_up(log, POLICY),
        "sandbox": network.judge_without_session(POLICY, log.emit),
    }[purpose]
    for _ in range(2):
        permits = [permit(judge, name) for name in ("named", "a.wild", "no", "other")]
        assert [each.allowed for each in permits] == [True, True, False, unlisted]
        assert [each.private for each in permits] == [True, False, False, False]
        judge.refused("a.wild.example.com", 443, "its address is private", private=True)
    assert [each.allowed for each in decisions(log)] == [True, True, False, unlisted, False]
    assert next(iter(judge.denied)) == "no.example.com" and judge.denied_as_private == ["a.wild.example.com"]


def test_a_yes_holds_for_good_and_a_no_for_the_call(log):
    judge, calls = for_calls(log, YES, Answer(False, "never"), YES)
    with calls.running("one") as call:
        assert [permit(judge, name).allowed for name in "abab"] == [True, False, True, False]
    assert call.notes == ["a connection to b.example.com was denied: the user said no: never"]
    judge.forget_refusals()
    assert [permit(judge, name).allowed for name in "ab"] == [True, True]
    assert [each.call_id for each in decisions(log)] == ["one", "one", None]


@pytest.mark.parametrize(
    ("name", "rules", "stays"),
    [
        ("named", {"net(named.example.com)": "allow"}, True),
        ("named", {"net(*.example.com)": "allow"}, False),  # it may be at a private address
        ("named", {}, False),
        ("a.wild", {"net(*)": "allow"}, True),
        ("a.wild", {"net(*)": "ask"}, False),
        ("approved", {}, True),
        ("approved", {"net(*)": "deny"}, False),
    ],
)
def test_an_open_connection_stays_only_with_a_rule_or_a_yes(log, name, rules, stays):
    approvals = Approvals(log, POLICY, Answers(YES), save=lambda _: None)
    judge = network.judge_for_calls(log, approvals, CallTracker())
    given = permit(judge, name)
    approvals.enforce(Policy("ask", tuple(parse_rule(text, verdict, "the test") for text, verdict in rules.items())))
    assert given.allowed and judge.still_permits(f"{name}.example.com", 443, private=given.private) == stays


def test_a_program_that_tries_host_after_host_does_not_flood_the_log(log):
    judge, _ = for_calls(log)
    assert "allow net(h.example.com)" in permit(judge, "h").reason
    assert not any(permit(judge, f"h{number}").allowed for number in range(80))
    assert len(decisions(log)) == 50 and permit(judge, "named").allowed
