"""The compatibility promise: what each format wrote stays readable."""

import re
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pytest

from agent_box.runner.api.open_log import stored_log
from agent_box.runner.archive.bundle.leaks import Leaks
from agent_box.runner.archive.bundle.reading import read_bundle
from agent_box.runner.archive.bundle.writing import write_bundle
from agent_box.runner.log import events as ev
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.store import Store
from tests.runner.archive.bundle.parts import FIXTURE, Parts

COMMON = ("type", "agent")  # described once, for all events


@pytest.fixture
def stored(alone, parts):
    """The fixture's log and content, laid out as a session in a state folder."""
    home, started = Home.find(), parts.events[0]
    home.make("sessions", started["session"])
    home.log(started["session"]).write_bytes(parts.log())
    with Store(home.store(started["store"])) as store:
        for data in parts.members.values():
            store.put(data)
    return home, started["session"]


def test_the_fixtures_log_opens_whole_as_a_stored_session(stored, parts):
    with stored_log(*stored) as log:
        assert [event.type for event in log.events()] == [event["type"] for event in parts.events]
        assert log.history.requests == ["Fix add.", "Join them."]
        assert log.store.get(log.trees.current["both"].digest).endswith(b"return a + b\n")
        assert log.trees.current["link"].kind == "link" and not log.trees.pending()


@pytest.mark.parametrize("log_format", range(1, ev.FORMAT + 1))
def test_the_fixture_of_each_format_replays(project, log_format):
    fixture = FIXTURE.with_name(f"format-{log_format}.bundle")
    assert Parts(fixture).events[0]["format"] == log_format
    run = project.cli("replay", fixture, "--mode", "auto", "--output", "json").expect(0, "completed")
    assert {"both", "calc.py", "data.bin", "link", "version"} <= set(run.result["changed_files"])


def test_exporting_it_again_loses_nothing(stored, parts, store, tmp_path):
    assert write_bundle(*stored, tmp_path / "again", {}) == []
    assert read_bundle(tmp_path / "again", store).events == read_bundle(FIXTURE, store).events
    assert Parts(tmp_path / "again").members == parts.members


def test_a_picture_travels_with_the_result_that_names_it(parts, store, tmp_path):
    digest = parts.blob(b"a picture")
    parts.first("call_finished")["images"] = [{"media_type": "image/png", "digest": digest}]
    events = read_bundle(parts.write(tmp_path / "b"), store).events
    (image,) = next(event.images for event in events if isinstance(event, ev.CallFinished))
    assert store.get(image.digest) == b"a picture"


def test_a_failed_export_leaves_the_old_file(stored, parts, tmp_path):
    home, session = stored
    parts.first("ignore_rules_set")["rules"] = "0" * 64
    home.log(session).write_bytes(parts.log())
    Path("old").write_text("kept")
    with pytest.raises(UsageError, match="the ignore rules is missing"):
        write_bundle(home, session, Path("old"), {})
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("old", "kept")]
    for target, said in [(tmp_path, "is not a file"), (tmp_path / "no" / "b", "can't be written")]:
        with pytest.raises(UsageError, match=said):
            write_bundle(home, session, target, {})


@pytest.mark.usefixtures("alone")
def test_a_key_is_found_wherever_its_file_is_divided():
    key = b"key-0123456789"
    leaks, data = Leaks([], {"LLM_API_KEY": key.decode()}), b"before " + key + b" after"
    for size in range(1, len(data)):
        with pytest.raises(UsageError, match="LLM_API_KEY"):
            list(leaks.checked([data[start : start + size] for start in range(0, len(data), size)], "A file"))


def test_the_specification_has_every_event_and_field():
    text = (Path(__file__).parents[4] / "docs/internals/formats.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", text, re.MULTILINE))
    for kind in get_args(ev.Event):
        missing = [
            each.name
            for each in fields(kind)
            if each.name not in COMMON and f"`{each.name}`" not in rows.get(kind.type, "")
        ]
        assert not missing, f"formats.md lacks {missing} of {kind.type}"
