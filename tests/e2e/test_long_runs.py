"""A retry, a compaction and a loop, through the command. `tests/runner/agent` has their details."""

import itertools

import pytest

from tests.support.model_server import OVERFLOW, bash, error, say


def test_a_run_outlasts_a_rate_limit_and_an_overflow_and_is_stopped_in_a_loop(project):
    calls = itertools.cycle([bash("echo a > f"), bash("echo b > f")])
    script = error(429, "slow down", {"Retry-After": "1"}), bash("seq 5000"), OVERFLOW, say("the-summary")
    run = project.run(*script, then=lambda _: next(calls)).expect(5, "loop")
    refused, retried, too_long, _, shorter, *_, last = run.server.requests
    assert retried.raw == refused.raw and "Trying again in 1.0 s" in run.stderr
    assert len(shorter.raw) < len(too_long.raw) and "the-summary" in shorter.text
    assert "same results" in last.text and not project.has("f")


@pytest.mark.slow
def test_the_flags_of_a_long_run_reach_it(project):
    flags = ["--max-retries", 0, "--summary-model", "openai-compatible/cheap"]
    run = project.run(bash("seq 5000"), OVERFLOW, then=error(503, "busy"), flags=flags).expect(6, "model_error")
    assert [seen.body["model"] for seen in run.server.requests] == ["test", "test", "cheap"]
    assert "price" in project.run(flags=["--cost-budget", 1]).expect(2).stderr
