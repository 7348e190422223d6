import os
import typing
from contextlib import closing

import pytest

from agent_box.runner.log import events as ev
from agent_box.runner.log.file import LogWriter, read_log
from agent_box.runner.log.history import History
from agent_box.runner.model import types as m
from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace.tree import Change, Entry

ODD = ["plain", "new\nline\r\u2028\x85", '"\\\t\x1b', "日本😀e\u0301", os.fsdecode(b"caf\xe9\xff")]


def every_event(text):
    changes = (Change(text, None, Entry("link", "a" * 64, 1)), Change("b", Entry("executable", "b" * 64, 0), None))
    usage = m.Usage(5, 1, 2, 3, 0.25)
    chunks = [["text", text], ["call", 0, "c", "bash", text], ["finish", "stop", ""]]
    message = m.AssistantMessage(text, text, (m.ToolCall("c", "bash", text),), "p", "m", {"signature": [text]})
    settings = {str(value): m.Setting(value, "caller") for value in (text, 7, 0.5, True, None)}
    return [
        ev.SessionStarted(ev.FORMAT, "1", "s", text, "store"),
        ev.RunStarted(text, "ask", [{"name": text}], {"image": text}),
        ev.WorkspaceOpened("c" * 64),
        ev.IgnoreRulesSet("d" * 64, True),
        ev.GuidanceAboveSet("svc/"),
        ev.SandboxStarted(text),
        ev.TurnStarted(),
        ev.MessageAdded(text, "user"),
        ev.HeaderSet("p", "m", text, (m.ToolSpec("bash", text, {"type": "object"}),), settings),
        ev.Compacted(1, text, text, usage, chunks),
        ev.StepStarted(1),
        ev.StepFailed(1, text, "transient", usage, chunks),
        ev.ModelReplied(2, message, "tool_calls", usage, chunks),
        ev.Decided(2, "bash", text, "ask", text, text, "yes", (text,)),
        ev.CallStarted(2, "c", "bash", text),
        ev.FilesChanged(2, "agent", changes, changes),
        ev.CallFinished(2, "c", text, True, 1, "/outputs/a"),
        ev.Applied(changes, changes),
        ev.GitSet({"branch": text}, (text,), {text: "e" * 64}),
        ev.ForcedFilesSet((text,)),
        ev.SideWorkSet((text,), 1),
        ev.HeadMoved("agent", text, ""),
        ev.Undone(1, changes, changes, changes),
        ev.Forked(text, 1),
        ev.SetUpFinished(True, 0.5),
        ev.CommandStarted("task", text, {"A": text}, 1.5, "/outputs/a"),
        ev.CommandFinished("check", None, text),
        ev.JobStarted(1),
        ev.JobFinished(1, None),
        ev.PackagesAdded((text,)),
        ev.ServiceStarted(text, None),
        ev.PortPublished(80, 8080),
        ev.Visited("shell", text),
        ev.ShellsClosed(),
        ev.Branched(text, "f" * 40),
        ev.Notice(text),
        ev.TurnFinished("conflict", text),
    ]


def written(folder, events):
    path = folder / "events.jsonl"
    with closing(LogWriter(path)) as log:
        for event in events:
            log.append(event)
    return path


@pytest.mark.parametrize("text", ODD, ids=ascii)
def test_every_kind_of_event_comes_back_as_it_was_written(tmp_path, text):
    events = every_event(text)
    assert {type(event) for event in events} == set(typing.get_args(ev.Event))
    written(tmp_path, events[:5])
    path = written(tmp_path, events[5:])
    assert repr(list(read_log(path))) == repr(events)  # repr, since True == 1 and an Entry equals a tuple
    assert len(path.read_text().splitlines()) == len(events) and path.stat().st_mode & 0o077 == 0


def test_the_request_follows_from_the_log_without_failed_attempts(tmp_path):
    events, history = every_event("x"), History()
    for event in read_log(written(tmp_path, events)):
        history.take(event)
    messages = [m.UserMessage("x"), events[12].message, m.ToolResult("c", "x", True)]
    assert history.request() == m.Request("x", events[8].tools, messages, "s") and history.unanswered == []


@pytest.mark.parametrize("line", [b"{", b"[]", b"\xff", b'{"type":"nothing"}', b'{"type":"notice"}'])
def test_a_damaged_line_is_named(tmp_path, line):
    path = written(tmp_path, every_event("x")[:1])
    path.write_bytes(path.read_bytes() + line + b'\n{"type":"turn_started"}\n')
    with pytest.raises(UsageError, match=r"events\.jsonl:2 is damaged"):
        list(read_log(path))


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(UsageError, match="upgrade"):
        list(read_log(written(tmp_path, [ev.SessionStarted(ev.FORMAT + 1, "9", "s", "repo", "store")])))


def test_a_log_torn_at_any_byte_is_read_up_to_there_and_can_be_appended_to(tmp_path):
    events = every_event("x")[:4]
    whole = written(tmp_path, events).read_bytes()
    for size in range(whole.index(b"\n") + 1, len(whole)):
        (tmp_path / "events.jsonl").write_bytes(whole[:size])
        path = written(tmp_path, [ev.Notice("next")])
        assert path.read_bytes().startswith(whole[:size])
        assert list(read_log(path)) == [*events[: whole[:size].count(b"\n")], ev.Notice("next")]


def test_a_change_that_recurs_is_held_once(tmp_path):
    events = {event.type: event for event in read_log(written(tmp_path, every_event("a")))}
    assert events["files_changed"].changes[0] is events["applied"].writes[0] is events["undone"].shared[0]


@pytest.mark.parametrize(
    ("old", "new"), [(b'"path":"b"', b'"path":1'), (b'"link"', b'"pipe"'), (b'"link"', b"[]"), (b"null,", b"7,")]
)
def test_a_change_of_the_wrong_shape_is_damage(tmp_path, old, new):
    events = every_event("a")
    path = written(tmp_path, [events[0], next(event for event in events if event.type == "applied")])
    first, second = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(first + second.replace(old, new))
    with pytest.raises(UsageError, match=":2 is damaged"):
        list(read_log(path))
