import pytest

from action import publish, run


@pytest.mark.parametrize(
    ("result", "output"),
    [({}, None), ({"data": None}, "null"), ({"data": ["\x1b\n"]}, r'["\u001b\n"]'), ({"data": "x" * 100_000}, None)],
)
def test_data_is_whole_json_or_empty(result, output):
    assert publish.outputs(result)["data"] == output


@pytest.mark.parametrize(
    ("runner", "racing", "value"),
    [("github-hosted", False, "0"), ("github-hosted", True, None), ("self-hosted", False, None)],
)
def test_a_machine_that_is_thrown_away_makes_no_shared_base(monkeypatch, runner, racing, value):
    monkeypatch.setenv("RUNNER_ENVIRONMENT", runner)
    assert run.default_variables(racing=racing).get("AGENT_BOX_OVERLAY") == value
