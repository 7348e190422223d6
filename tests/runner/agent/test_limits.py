"""Loops and budgets."""

import itertools

import pytest

from agent_box import UsageError
from tests.support.core import skip_time
from tests.support.model_server import bash


def test_a_loop_is_warned_about_and_then_stopped(core):
    calls = itertools.cycle([bash("echo a > f"), bash("echo b > f")])
    run = core.run(then=lambda _: next(calls)).expect("loop")
    assert "same results" in run.server.requests[-1].text and not core.has("f")


def test_the_step_limit_keeps_the_changes_out_of_the_working_tree(core):
    run = core.run(then=bash("echo x >> a"), max_steps=3).expect("limit")
    assert len(run.server.requests) == run.result.steps == 3 and "--max-steps" in run.result.error
    assert run.result.changed_files == ("a",) and not core.has("a")


def test_the_token_budget_ends_the_turn_at_the_next_step(core):
    counter = itertools.count()
    usage = core.run(then=lambda _: bash(f"echo {next(counter)}"), token_budget=5000).expect("limit").result.usage
    assert 5000 <= usage.input_tokens + usage.output_tokens < 7500


def test_the_time_budget_stops_a_command_and_keeps_its_work(core):
    run = core.run(bash("touch made; sleep 600"), time_budget=60, on_sleep=lambda: skip_time(60)).expect("limit")
    assert "--time-budget" in run.result.error and run.result.changed_files == ("made",)


def test_a_cost_budget_needs_a_price(core):
    with pytest.raises(UsageError, match="price"):
        core.run(cost_budget=1)
