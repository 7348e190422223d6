"""Whichever door it comes through, a change of settings or of the working tree is audited."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from agent_box import PolicyError, UsageError
from agent_box.runner.api.audit import AuditTrail
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.types import Usage
from tests.support.model_server import bash, say

RELEASED = Path(__file__).with_name("fixtures") / "audit-1.jsonl"


@pytest.fixture
def audited(core):
    """`audited(kind)` returns the entries of that type so far."""
    path = core.folder / "audit.jsonl"
    core.env["AGENT_BOX_SYSTEM_POLICY"] = str(core.policy_file(audit_log=str(path)))
    return lambda kind: [entry for entry in map(json.loads, path.read_text().splitlines()) if entry["type"] == kind]


def test_entries_have_every_field_that_format_1_was_released_with(core, audited):
    core.run(bash("touch a")).expect("completed")
    for released in map(json.loads, RELEASED.read_text().splitlines()):
        (entry,) = audited("decision" if released["type"] == "host" else released["type"])
        assert entry.keys() >= released.keys() and entry["format"] == released["format"]


def test_every_switch_is_a_run_entry(core, audited):
    async def talk(session):
        await session.switch(mode="edit")
        await session.switch(model="openai-compatible/second")
        await session.switch(mode="read-only")

    core.converse(talk, mode="ask")
    assert [(entry["mode"], entry["model"].partition("/")[2]) for entry in audited("run")] == [
        ("ask", "test"),
        ("edit", "test"),
        ("edit", "second"),
        ("read-only", "second"),
    ]


def test_a_switch_that_is_interrupted_is_in_neither_log(core, audited):
    async def talk(session):
        await session.turn("One.")
        switch = asyncio.create_task(session.switch(mode="read-only"))
        await asyncio.sleep(0)
        switch.cancel()
        await asyncio.wait([switch])
        await session.turn("Two.")

    run = core.converse(talk, say("One."), bash("touch a")).expect("completed")
    assert [entry["mode"] for entry in audited("run")] == [event.mode for event in run.of("run_started")] == ["auto"]
    assert core.has("a")


def test_the_commands_apply_and_undo_say_who_wrote_what_where(core, audited):
    session = core.run(bash("touch a"), changes="keep").session
    del core.env["LLM_API_KEY"]
    core.cli("apply", session).expect(0)
    core.cli("undo", session).expect(0)
    (run,) = audited("run")
    for (entry,) in (audited("applied"), audited("undone")):
        assert (entry["paths"], entry["user"], entry["repo"]) == (["a"], run["user"], str(core.repo))
    assert not core.has("a")


def test_nothing_is_written_unless_it_can_be_audited(core, audited):
    session = core.run(bash("touch a"), changes="keep").session
    (core.folder / "audit.jsonl").unlink()
    (core.folder / "audit.jsonl").mkdir()
    for attempt in (lambda: core.apply(session), lambda: core.undo(session), core.run):
        with pytest.raises(UsageError, match="audit log"):
            attempt()
    assert not core.has("a") and "a/a b/a" in core.diff(session)
    assert [path.name for path in (core.home / "sessions").iterdir()] == [session]


def test_an_apply_that_a_crash_cut_short_is_audited_when_it_is_finished(core, audited):
    session = core.run(bash("touch a"), changes="keep").session
    with mock.patch.object(SessionLog, "emit", side_effect=SystemExit), pytest.raises(SystemExit):
        core.apply(session)
    assert not audited("applied")
    (core.folder / "audit.jsonl").unlink()
    (core.folder / "audit.jsonl").mkdir()
    assert "audit log" in core.cli("sessions").expect(2).stderr
    (core.folder / "audit.jsonl").rmdir()
    assert "Finished an interrupted change" in core.cli("sessions").expect(0).stderr
    assert [(entry["paths"], entry["repo"]) for entry in audited("applied")] == [(["a"], str(core.repo))]


def test_trust_is_audited_however_it_is_given(core, audited):
    core.commit({".agent-box/policy.yaml": "allow: ['bash(make *)']"})
    core.cli("trust").expect(0)
    core.commit({".agent-box/policy.yaml": "allow: ['bash(*)']"})
    core.run(hooks={"confirm": lambda text: True}).expect("completed")
    first, second = audited("trust")
    assert (first["subject"], first["session"], first["repo"]) == ("policy", None, str(core.repo))
    assert list(first["files"]) == [".agent-box/policy.yaml"] and first["files"] != second["files"]


def test_nothing_is_trusted_unless_it_can_be_audited(core, audited):
    core.commit({".agent-box/policy.yaml": "allow: ['bash(make *)']"})
    (core.folder / "audit.jsonl").mkdir()
    assert "audit log" in core.cli("trust").expect(2).stderr
    with pytest.raises(PolicyError, match="not trusted"):
        core.run()


def test_each_way_to_start_audits_its_refusal(core, audited):
    session = core.run(bash("touch a")).session
    core.policy_file(audit_log="audit.jsonl", max_mode="edit")
    attempts = (
        core.run,
        lambda: core.resume(session),
        lambda: core.fork(session),
        lambda: core.replay(session),
        lambda: core.converse(lambda opened: opened.switch(mode="auto"), mode="ask"),
    )
    for attempt in attempts:
        with pytest.raises(PolicyError):
            attempt()
    refused = audited("refused")
    assert [entry["session"] for entry in refused] == [None, session, None, None, audited("run")[-1]["session"]]
    assert all("max_mode" in entry["reason"] and entry["user"] for entry in refused)


def test_each_request_has_its_cost_audited_before_the_turn_ends(tmp_path):
    trail = AuditTrail("one")
    trail.open([str(tmp_path / "audit")], tmp_path)
    failed = ev.StepFailed(1, "", "fatal", Usage(input_tokens=10, output_tokens=1, cost_usd=0.25), [])
    unpriced = ev.Compacted(2, "", "", Usage(input_tokens=5), [])
    for event in (failed, replace(failed, agent="1.1"), replace(failed, usage=Usage()), unpriced):
        trail(event)
    trail.close()
    entries = map(json.loads, (tmp_path / "audit").read_text().splitlines())
    assert [(each["input_tokens"], each["cost_usd"]) for each in entries] == [(10, 0.25), (10, 0.25), (5, None)]


def test_the_usage_entries_add_up_to_the_result_and_a_replay_or_fork_repeats_none(core, audited):
    run = core.run(bash("touch a"), say("Made."))
    core.replay(run.session)
    fork = core.fork(run.session, say("Forked."))
    assert [each["session"] for each in audited("usage")] == [run.session, run.session, fork.session]
    assert sum(each["input_tokens"] for each in audited("usage")[:2]) == run.result.usage.input_tokens


def test_a_host_has_a_reason_only_if_the_policy_denied_it(tmp_path):
    trail = AuditTrail("one")
    trail.open([str(tmp_path / "audit")], tmp_path)
    denied = ev.Decided(step=1, tool="net", target="example.com", verdict="deny", reason="the cause", rule=None)
    for event in (denied, replace(denied, verdict="ask", answer="no"), replace(denied, tool="bash")):
        trail(event)
    trail.close()
    entries = map(json.loads, (tmp_path / "audit").read_text().splitlines())
    assert [each.get("reason") for each in entries] == ["the cause", None, None]
