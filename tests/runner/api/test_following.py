"""A session follows its repo's policy: on resume, on apply and between turns."""

import json
import subprocess
from unittest import mock

import pytest

from agent_box import Answer, PolicyError
from agent_box.runner.config import policy as loading
from tests.support.core import YES, Answers
from tests.support.model_server import bash, say

POLICY = ".agent-box/policy.yaml"
DENY = ["edit(billing)"]


def put(core, *, trust=False, **keys):
    core.write({POLICY: json.dumps(keys)})
    if trust:
        core.cli("trust").expect(0)


def as_released(core, session):
    """Takes out of a log what the release did not record."""
    events = core.log(session)
    for event in events:
        if event["type"] == "run_started":
            del event["settings"]["follows_policy"]
    (core.home / "sessions" / session / "events.jsonl").write_text("".join(json.dumps(e) + "\n" for e in events))


@pytest.mark.parametrize("had_one", [False, True])
def test_a_resume_tightens_at_once_and_says_so_once(core, had_one):
    if had_one:
        put(core, deny=["job"])
    session = core.run(bash("touch first")).session
    put(core, deny=["job", *DENY])
    run = core.resume(session, bash("touch billing other")).expect("completed")
    assert core.has("other") and not core.has("billing") and "added deny edit(billing)" in run.notices
    assert "policy" not in core.resume(session).notices
    core.replay(session, strict=True).expect("completed")


def test_between_turns_a_change_is_logged_audited_and_replayed(core):
    audit = core.folder / "audit.jsonl"
    core.env["AGENT_BOX_SYSTEM_POLICY"] = str(core.policy_file(audit_log=str(audit)))

    async def talk(session):
        await session.turn("One.")
        put(core, deny=DENY, allow=["bash(ls *)"])
        await session.turn("Two.")
        await session.switch(mode="auto")
        await session.turn("Three.")

    run = core.converse(talk, bash("touch kept"), say("One."), bash("touch billing other"), changes="keep")
    assert run.result.changed_files == ("kept", "other")
    assert run.notices.count("added deny") == run.notices.count("agent-box trust") == 1
    assert "Background processes" in run.server.requests[-1].text
    first, second, _ = [entry for entry in map(json.loads, audit.read_text().splitlines()) if entry["type"] == "run"]
    assert first["policy"] != second["policy"] and second["untrusted"] == ["added allow bash(ls *)"]
    put(core, deny=["bash"])
    assert core.replay(run.session, strict=True).expect("completed").result.changed_files == ("kept", "other")


def test_a_widening_waits_for_trust_and_then_applies(core):
    put(core, deny=DENY)

    async def talk(session):
        put(core, mode="edit")
        await session.turn("One.")
        assert session.status().mode == "ask"
        core.cli("trust").expect(0)
        await session.turn("Two.")
        assert session.status().mode == "edit"

    script = bash("touch billing"), say("One."), bash("touch billing")
    run = core.converse(talk, *script, mode=None, allow=["bash(touch *)"])
    assert "former policy" in run.server.results[0] and core.has("billing")
    assert "removed deny edit(billing), set mode to edit" in run.of("notice")[0].text


def test_a_deleted_policy_keeps_its_rules_and_nobody_is_asked(core):
    put(core, deny=DENY)
    session = core.run().session
    (core.repo / POLICY).unlink()
    run = core.resume(session, bash("touch billing"), hooks={"confirm": pytest.fail}).expect("completed")
    assert not core.has("billing") and "removed deny edit(billing)" in run.notices
    core.undo(session)
    core.resume(session, bash("touch billing"))
    assert not core.has("billing")


def test_a_broken_file_stops_the_turn_until_it_is_mended(core):
    async def talk(session):
        await session.turn("One.")
        core.write({POLICY: "mode: ask\ndenny: []\n"})
        for _ in range(2):
            with pytest.raises(PolicyError, match=r"policy\.yaml:2"):
                await session.turn("Never.")
        with pytest.raises(PolicyError):
            session.apply()
        await session.switch(mode="edit")
        put(core, deny=DENY)
        await session.turn("Two.")

    run = core.converse(talk, bash("touch a"), say("One."), changes="keep").expect("completed")
    assert [event.title for event in run.of("turn_started")] == ["One.", "Two."] and "added deny" in run.notices
    core.write({POLICY: "deny: ["})
    assert "policy.yaml:1" in core.cli("apply", run.session).expect(2).stderr and not core.has("a")
    assert core.diff(run.session) and core.undo(run.session)


def test_flags_still_win(core):
    session = core.run(mode="auto", max_steps=9).session
    put(core, mode="read-only", limits={"steps": 1})
    run = core.resume(session, bash("touch a"), mode=None).expect("completed")
    assert core.has("a") and "policy" not in run.notices


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("start", "follows"), [({}, True), ({"policy_files": ["ci"]}, False), ({"policy_ref": "main"}, False)]
)
def test_only_a_session_without_a_policy_of_the_callers_follows(core, start, follows, released):
    core.commit({POLICY: "deny: [job]"})
    session = core.run(**start).session
    if released:
        as_released(core, session)
    put(core, deny=["job", *DENY])
    core.resume(session, bash("touch billing")).expect("completed")
    assert core.has("billing") != follows


def test_a_ref_without_a_policy_or_a_later_flag_ends_following(core):
    by_ref = core.run(policy_ref="main").session
    later = core.resume(core.run().session, policy_files=["ci"]).session
    core.write({POLICY: "broken: ["})
    for session in (by_ref, later):
        core.resume(session).expect("completed")


def test_an_offline_apply_follows_and_records_it(core):
    session = core.run(bash("touch billing other"), changes="keep").session
    put(core, deny=DENY)
    assert "added deny edit(billing)" in core.cli("apply", session).expect(0).stderr
    assert core.has("other") and not core.has("billing")
    assert "added" not in core.cli("apply", session).expect(0).stderr
    assert core.resume(session, bash("touch b"), mode=None).of("run_started")[0].mode == "auto"
    core.replay(session, strict=True).expect("completed")


def test_an_apply_between_turns_follows_and_the_next_turn_catches_up(core):
    async def talk(session):
        await session.turn("One.")
        put(core, deny=[*DENY, "read(README.md)"])
        assert [change.path for change in session.apply().changes] == ["other"]
        await session.turn("Two.")

    run = core.converse(talk, bash("touch billing other"), say("One."), bash("cat README.md"), changes="keep")
    assert "No such file" in run.server.results[-1] and run.notices.count("added deny") == 2
    assert len(run.of("run_started")) == 2
    core.replay(run.session, strict=True).expect("completed")


def test_work_from_before_an_ask_rule_needs_its_yes(core):
    session = core.run(bash("touch early other"), changes="keep").session
    put(core, ask=["edit(early)", "edit(late)"])
    core.resume(session, bash("touch late"), approver=Answers(YES))
    assert "for lack of approval" in core.cli("apply", session).expect(0).stderr
    assert core.has("late") and core.has("other") and not core.has("early")

    async def talk(opened):
        await opened.approve_pending()
        opened.apply()

    for answer in (Answer(False), YES):
        core.converse(talk, session=session, approver=Answers(answer))
        assert core.has("early") == answer.allowed


def test_a_new_rule_leaves_ignored_files_as_they_are(core):
    core.commit({".gitignore": "made\nhidden\n"})
    session = core.run(bash("echo old > made; touch hidden"), say("One.")).session
    core.resume(session, bash("touch undone"))
    core.undo(session)
    put(core, deny=["edit(made)", "edit(undone)", "read(hidden)"])
    run = core.resume(session, bash("echo new > made"), bash("cat made"), bash("cat undone hidden"))
    assert run.server.results[-2] == "old" and run.server.results[-1].count("No such file") == 2
    assert not run.expect("completed").result.changed_files
    core.replay(session, strict=True).expect("completed")


@pytest.mark.parametrize("mode", ["auto", "read-only"])
def test_a_new_read_rule_removes_ignored_files_before_the_first_call(core, mode):
    core.commit({".gitignore": "*.tok\n"})
    session = core.run(bash("echo secret > a.tok")).session
    put(core, deny=["read(*.tok)"])
    run = core.resume(session, bash("cat a.tok"), mode=mode).expect("completed")
    assert "No such file" in run.server.results[-1] and "now denies them: a.tok" in run.notices
    assert not run.result.denials


def test_a_file_leaves_with_its_include(core):
    core.commit({".gitignore": "*.cfg\n"})
    core.write({"local.cfg": "secret\n"})
    put(core, trust=True, sandbox={"include": ["local.cfg"]})
    first = core.run(bash("cat local.cfg"))
    put(core)
    run = core.resume(first.session, bash("cat local.cfg")).expect("completed")
    assert "secret" in first.server.results[-1] and "No such file" in run.server.results[-1]
    assert core.read("local.cfg") == "secret\n"


def test_work_that_a_read_rule_now_hides_is_named(core):
    session = core.run(bash("touch notes"), changes="keep").session
    put(core, deny=["read(notes)"])
    assert "were dropped: notes" in core.resume(session).notices


def test_a_new_cap_image_and_set_up_take_effect_and_keep_the_work(core):
    del core.env["AGENT_BOX_IMAGE"]

    async def talk(session):
        await session.turn("One.")
        put(core, sandbox={"pids": 99, "image": "other", "setup": ["echo made > ~/tool"]})
        await session.turn("Two.")
        core.cli("trust").expect(0)
        await session.turn("Three.")

    with mock.patch.object(core.engine, "start", wraps=core.engine.start) as start:
        run = core.converse(talk, bash("echo work > a"), say("1."), say("2."), bash("cat ~/tool a"), changes="keep")
    started = dict.fromkeys((call.args[0].image, call.args[0].caps.pids) for call in start.call_args_list)
    assert list(started) == [("fake", 1024), ("fake", 99), ("other", 99)]
    assert run.server.results[-1] == "made\nwork" and run.result.changed_files == ("a",)


def test_a_changed_dockerfile_is_not_built_until_it_is_trusted(core):
    del core.env["AGENT_BOX_IMAGE"]
    core.write({"Dockerfile": "FROM one\n"})
    put(core, sandbox={"dockerfile": "Dockerfile"}, trust=True)
    session = core.run().session
    core.write({"Dockerfile": "FROM two\n"})
    with mock.patch.object(core.engine, "image", wraps=core.engine.image) as image:
        assert "changed Dockerfile" in core.resume(session).expect("completed").notices
        assert image.call_args.args[0].build is None
        core.cli("trust").expect(0)
        assert "follows it: changed Dockerfile" in core.resume(session).notices
        assert image.call_args.args[0].build.dockerfile == b"FROM two\n"


def test_a_task_follows_too(core):
    async def talk(session):
        async def work(turn):
            async with turn.working():
                await turn.run("touch billing other", {})
            return await turn.deliver()

        put(core, deny=DENY)
        await session.perform("task", work, task=True)

    core.converse(talk)
    assert core.has("other") and not core.has("billing")


def test_with_nothing_changed_nothing_is_parsed_started_or_logged(core):
    put(core, deny=DENY)

    async def talk(session):
        await session.turn("One.")
        core.git("config", "user.name", "Another")
        await session.turn("Two.")
        with mock.patch.object(loading, "inspect_policy", None), mock.patch.object(subprocess, "run", None):
            assert session.apply() is None

    assert len(core.converse(talk).of("run_started")) == 1 and core.engine.started == 1


@pytest.mark.parametrize("mode", ["edit", "auto"])
@pytest.mark.parametrize("start", [{}, {"policy_files": ["ci"]}])
def test_a_hook_that_goes_live_asks_from_the_next_turn(core, mode, start):
    core.commit({"scripts/pre-commit": "old\n", ".gitignore": "pre-push\n"})

    async def talk(session):
        await session.turn("One.")
        core.git("config", "core.hooksPath", "scripts")
        await session.turn("Two.")

    script = say("One."), bash("echo new > scripts/pre-commit; touch scripts/pre-push")
    run = core.converse(talk, *script, mode=mode, allow=["bash", "edit(**)"], **start).expect("blocked")
    assert run.result.denials[0].target == "scripts/pre-commit" and "now ask" in run.notices
    assert not core.has("scripts/pre-push")
    core.git("config", "--unset", "core.hooksPath")
    assert core.replay(run.session, strict=True).result.divergence is None


def test_a_later_apply_holds_back_a_hook_that_nobody_approved(core):
    core.commit({"scripts/pre-commit": "old\n"})
    unasked = core.run(bash("echo unasked > scripts/pre-commit; touch a"), changes="keep").session
    core.git("config", "core.hooksPath", "scripts")
    approved = core.run(bash("echo approved > scripts/pre-commit"), changes="keep", approver=Answers(YES)).session
    core.apply(unasked)
    assert core.read("scripts/pre-commit") == "old\n" and core.has("a")
    core.apply(approved)
    assert core.read("scripts/pre-commit") == "approved\n"
