"""A log that release 0.1.0 wrote, in format 1, is read as today's."""

import json
from pathlib import Path

import pytest

from agent_box.runner.log import events as ev
from agent_box.runner.log.file import parse_log, read_log, to_json
from agent_box.runner.log.turns import Group
from agent_box.runner.util.errors import UsageError

FIXTURE = Path(__file__).with_name("fixtures") / "events-1.jsonl"


def read(*more):
    lines = [*FIXTURE.read_bytes().splitlines(keepends=True), *(f"{line}\n".encode() for line in more)]
    return Group([event for _, event in parse_log(lines, "log")])


def test_every_event_of_a_call_or_command_gets_its_id():
    log = read()
    assert [(each.target, each.call_id) for each in log.every(ev.Decided)] == [
        ("touch api/a", "call_1_0"),
        ("rm made", "call_1_1"),
        ("curl -s http://example.com", "call_2_0"),
        ("example.com", "call_2_0"),
    ]
    assert [each.call_id for each in log.every(ev.FilesChanged)] == ["task1", "call_1_0"]
    for kind in (ev.CommandStarted, ev.CommandFinished):
        assert [each.call_id for each in log.every(kind)] == ["task1", "check2"]


def test_what_stood_only_in_wording_gets_its_field():
    log = read()
    assert [each.comment for each in log.every(ev.Decided)] == ["", "keep it", "", ""]
    nested = log.every(ev.MessageAdded)[-1]
    assert (nested.instructions_of, nested.facts) == ("api", {})
    assert [run.settings["model"]["model"] for run in log.every(ev.RunStarted)] == [None, "openai-compatible/test"]


def test_counts_that_are_now_refused_fall_back_to_their_defaults():
    run = {"type": "run_started", "repo": "r", "mode": "ask", "layers": []}
    old = json.dumps(run | {"settings": {"attempts": 0, "max_retries": 0}})
    assert read(old).events[-1].settings == {"attempts": None, "max_retries": 0}


def test_events_that_a_later_release_appended_are_left_as_they_are():
    later = [ev.RunStarted("r", "ask", [], {}), ev.Decided(3, "bash", "x", "deny", "the user said no: by rule")]
    assert read(*map(to_json, later)).events[-2:] == later


def test_a_log_that_a_newer_release_went_on_with_says_to_upgrade():
    with pytest.raises(UsageError, match="upgrade"):
        read(to_json(ev.RunStarted("r", "ask", [], {}, format=ev.FORMAT + 1)))


def test_upgraded_events_are_written_and_read_back_unchanged(tmp_path):
    events = read().events
    (tmp_path / "log").write_text("".join(f"{to_json(event)}\n" for event in events))
    assert list(read_log(tmp_path / "log")) == events
