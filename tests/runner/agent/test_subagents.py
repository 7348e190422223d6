"""`delegate`, by itself and with budgets, rules, interrupts, undo and replay."""

import json
import threading

import pytest

from agent_box import Answer, UsageError
from agent_box.runner.agent import subagents
from agent_box.runner.log import events as ev
from agent_box.runner.log.file import read_log
from agent_box.runner.tools.reading import SUBAGENTS_AT_ONCE, SUBAGENTS_IN_A_REPLY
from tests.runner.archive.bundle.parts import Parts
from tests.support.core import YES, Answers, skip_time
from tests.support.model_server import OUTPUT_TOKENS, OVERFLOW, after, bash, call, error, say, stalled
from tests.support.subagents import delegate, once, read, requests_of, team


def on(kind, agent, action):
    """Hooks whose subscribers call `action` at that agent's events of one kind."""

    def watch(event):
        if event.type == kind and event.agent == agent:
            action()

    return {"subscribers": [watch]}


def results(run, agent=None):
    return [event.text for event in run.of("call_finished") if event.agent == agent]


@pytest.fixture
def crossed(core):
    """A session whose second subagent has answered before the first reads anything."""
    core.commit({"a": "noise-a\n", "b": "noise-b\n", "AGENTS.md": "Mind the gap.\n"})
    right_is_done = threading.Event()
    script = team(
        [bash("touch made") + delegate("left", "right"), say("Both found.")],
        left=[once(right_is_done, read("a")), say("found-left")],
        right=[read("b") + read("README.md"), after(right_is_done.set, say("found-right"))],
    )
    return core.run(then=script).expect("completed")


def test_each_has_a_history_of_its_own_and_only_its_report_comes_back(crossed):
    first, last = requests_of(crossed.server)
    assert last.results[1:] == ["found-left", "found-right"] and "noise" not in last.text
    left = requests_of(crossed.server, "left")[-1]
    assert left.tools == ["read", "grep", "glob"] and "delegate" in first.tools
    assert "noise-a" in left.text and "Mind the gap" in left.text
    assert "noise-b" not in left.text and "Do the task" not in left.text


def test_they_count_in_the_totals_but_take_no_step_numbers(core, crossed):
    steps = [(event.step, event.agent) for event in crossed.of("step_started")]
    assert sorted(steps, key=str) == [(1, "1.2")] * 2 + [(1, "1.3")] * 2 + [(1, None), (2, None)]
    assert (crossed.result.steps, crossed.result.usage.output_tokens) == (6, 6 * OUTPUT_TOKENS)
    assert json.loads(core.cli("sessions", "--output", "json").stdout)[0]["steps"] == 2


def test_a_resume_has_the_parents_history_and_an_undo_takes_them_back(core, crossed):
    before = requests_of(crossed.server)[-1].history
    assert core.resume(crossed.session).server.requests[0].history[: len(before)] == before
    core.undo(crossed.session, to=0)
    assert "found" not in core.resume(crossed.session).server.requests[0].text and not core.has("made")
    core.undo(crossed.session, to=1)
    assert core.resume(crossed.session).server.requests[0].results[1:] == ["found-left", "found-right"]
    core.replay(crossed.session, strict=True).expect("completed")


def test_a_replay_and_a_bundle_run_their_calls_again(core, crossed):
    bundle = core.folder / "run.bundle"
    core.cli("export", crossed.session, "-o", bundle).expect(0)
    replay = core.replay(bundle, strict=True, mode="auto").expect("completed")
    for agent in (None, "1.2", "1.3"):
        assert results(replay, agent) == results(crossed, agent) != []
    assert replay.result.text == "Both found."
    core.replay(replay.session, strict=True).expect("completed")


@pytest.mark.parametrize(
    ("rules", "words"),
    [({"ask": ["read(a)"]}, "In subagent 1.2: read(a) went ahead"), ({"deny": ["delegate"]}, "delegate() went ahead")],
)
def test_a_replay_finds_what_a_stricter_policy_would_have_stopped(core, crossed, rules, words):
    replay = core.replay(crossed.session, policy_files=[core.policy_file(**rules)]).expect("diverged")
    assert replay.result.divergence.step == 1 and words in replay.result.divergence.what
    core.resume(replay.session).expect("completed")


def test_a_live_model_takes_over_after_them_or_starts_its_own(core, crossed):
    hybrid = core.replay(crossed.session, live_from=2).expect("completed")
    assert hybrid.server.requests[0].history == requests_of(crossed.server)[-1].history
    script = team([delegate("left", "right")], left=[read("a")])
    hybrid = core.replay(crossed.session, then=script, live_from=1, policy_files=[core.policy_file(ask=["read(a)"])])
    assert "read(a)" in hybrid.expect("blocked").result.error
    core.resume(hybrid.session).expect("completed")


@pytest.mark.parametrize(
    ("kind", "fields"),
    [("step_started", {"agent": "7.7"}), ("step_started", {"step": 0}), ("call_started", {"subagent": "1.9"})],
)
def test_a_bundle_with_a_forged_subagent_is_refused(core, crossed, kind, fields):
    bundle = core.folder / "run.bundle"
    core.cli("export", crossed.session, "-o", bundle).expect(0)
    parts = Parts(bundle)
    next(event for event in parts.events if event["type"] == kind and event["agent"]).update(fields)
    with pytest.raises(UsageError, match="subagent"):
        core.replay(parts.write(bundle), mode="auto")


def test_a_log_that_ends_at_any_point_resumes_and_replays(core, crossed):
    path = core.home / "sessions" / crossed.session / "events.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    nested = [place for place, event in enumerate(read_log(path)) if ev.agent_of(event)]
    for end in range(nested[0], nested[-1] + 3, 2):
        path.write_bytes(b"".join(lines[:end]))
        core.replay(crossed.session, strict=True).expect("completed")
        resumed = core.resume(crossed.session).expect("completed")
        assert len(resumed.server.requests[0].results) == 3 and "noise" not in resumed.server.requests[0].text
        core.replay(crossed.session, strict=True).expect("completed")


@pytest.mark.parametrize("mode", ["read-only", "ask"])
def test_any_other_tool_gets_a_plain_error_in_any_mode(core, mode):
    tries = bash("touch x") + call("write", path="x", content="") + delegate("deeper")
    run = core.run(then=team([delegate("one")], one=[tries]), mode=mode, fail_on_denial=True).expect("completed")
    assert ["The tools are: read, grep, glob." in text for text in results(run, "1.1")] == [True] * 3
    assert not (run.result.denials or run.result.changed_files)


@pytest.mark.parametrize(
    ("deny", "offered"), [(["delegate"], False), (["read", "grep", "glob"], False), (["read", "glob"], True)]
)
def test_it_is_offered_unless_denied_or_of_no_use(core, deny, offered):
    run = core.run(then=team([delegate("one")]), deny=deny).expect("completed")
    assert ("delegate" in run.server.requests[0].tools) == offered
    assert [seen.tools for seen in requests_of(run.server, "one")] == [["grep"]] * offered


def test_a_prompt_is_no_path_and_may_not_be_empty(core):
    run = core.run(then=team([delegate("notes.md", " ")]), deny=["read(*.md)"]).expect("completed")
    assert results(run)[0] == "Done." and "empty" in results(run)[1]


def test_questions_name_the_subagent_and_the_audit_log_has_no_prompt(core):
    core.commit({"a": "1\n", "b": "2\n"})
    audit = core.folder / "audit.jsonl"
    core.env["AGENT_BOX_SYSTEM_POLICY"] = str(core.policy_file(audit_log=str(audit), ask=["read(a)", "read(b)"]))
    approver = Answers(*[lambda: YES if approver.questions[-1].target == "a" else Answer(False, "private")] * 2)
    script = team([delegate("left", "right")], left=[read("a")], right=[read("b")])
    run = core.run(then=script, approver=approver).expect("completed")
    assert {(each.agent, each.target) for each in approver.questions} == {("1.1", "a"), ("1.2", "b")}
    assert results(run, "1.1")[0].endswith("1") and "private" in results(run, "1.2")[0]
    entries = [each for each in map(json.loads, audit.read_text().splitlines()) if each["type"] == "decision"]
    decided = {(each.get("agent"), each["target"], each["allowed"]) for each in entries}
    assert decided == {(None, "…", True), ("1.1", "a", True), ("1.2", "b", False)}
    core.replay(run.session, strict=True).expect("completed")


def test_a_long_report_is_masked_and_saved_where_the_parent_can_read_it(core):
    key = core.env["LLM_API_KEY"]
    report = say(f"{key}\n" + "a line of the report\n" * 2000)
    run = core.run(then=team([delegate("one"), bash("cat /outputs/step1-1.txt")], one=[report])).expect("completed")
    assert "/outputs/step1-1.txt" in results(run)[0] and "a line of the report" in results(run)[1]
    assert key not in requests_of(run.server)[-1].text
    core.replay(run.session, strict=True).expect("completed")


def test_failures_harm_no_other_and_replay(core):
    script = team(
        [delegate("broken", "circling", "bloated", "flaky")],
        broken=[error(404, "no such model")],
        circling=[read()] * 9,
        bloated=[OVERFLOW],
        flaky=[error(500, "later"), say("recovered")],
    )
    run = core.run(then=script).expect("completed")
    broken, circling, bloated, flaky = (each for each in run.of("call_finished") if not each.agent)
    assert "no such model" in broken.text and "kept repeating" in circling.text and "fit" in bloated.text
    assert [each.is_error for each in (broken, circling, bloated, flaky)] == [True, True, True, False]
    assert (flaky.text, run.result.text) == ("recovered", "Done.")
    core.replay(run.session, strict=True).expect("completed")


def test_one_compacts_its_own_history(core):
    script = team([delegate("one"), say("the notes"), say("Over.")], one=[read(), OVERFLOW, say("found")])
    run = core.run(then=script).expect("completed")
    assert [event.agent for event in run.of("compacted")] == ["1.1"]
    assert "the notes" in requests_of(run.server, "one")[-1].text
    assert requests_of(run.server)[-1].results == ["found"] and "the notes" not in requests_of(run.server)[-1].text
    core.replay(run.session, strict=True).expect("completed")


def test_a_repair_that_two_need_at_once_serves_both(core):
    both = threading.Barrier(2)
    refusal = once(both, error(400, "Unknown parameter: stream_options"))
    run = core.run(then=team([delegate("left", "right")], left=[refusal], right=[refusal])).expect("completed")
    assert results(run) == ["Done.", "Done."]


def test_they_stop_at_the_sessions_limit_and_the_text_stays_the_parents(core):
    pages = [call("read", "Reading.", path="README.md", limit=limit) for limit in range(1, 9)]
    script = team([say("Asking.") + delegate("left", "right")], left=pages, right=pages)
    run = core.run(then=script, max_steps=5).expect("limit")
    assert (len(run.server.requests), run.result.steps, run.result.text) == (5, 5, "Asking.")


def test_one_is_told_to_report_before_its_own_steps_run_out(core, monkeypatch):
    monkeypatch.setattr(subagents, "MAX_STEPS", 5)
    pages = [call("read", path="README.md", limit=limit) for limit in range(1, 9)]
    run = core.run(then=team([delegate("one")], one=pages)).expect("completed")
    assert ["out of steps" in seen.text for seen in requests_of(run.server, "one")] == [False] * 2 + [True] * 3
    assert "5 steps" in results(run)[0]


def test_only_so_many_run_at_once_and_in_one_reply(core):
    full = threading.Barrier(SUBAGENTS_AT_ONCE)
    prompts = [f"p{number}" for number in range(SUBAGENTS_IN_A_REPLY + 1)]
    run = core.run(then=team([delegate(*prompts)], **{each: [once(full, say(each))] for each in prompts}))
    assert results(run.expect("completed"))[:-1] == prompts[:-1] and "Nothing was run" in results(run)[-1]
    at_work = most = 0
    for event in (each for each in run.events if ev.agent_of(each)):
        at_work += {"step_started": 1, "model_replied": -1}.get(event.type, 0)
        most = max(most, at_work)
    assert most == SUBAGENTS_AT_ONCE
    core.replay(run.session, strict=True).expect("completed")


@pytest.mark.parametrize("status", ["interrupted", "limit"])
def test_they_end_with_the_turn_and_a_finished_report_is_kept(core, status):
    quick_is_done = threading.Event()

    def watch(event):
        if event.type == "model_replied" and event.agent == "1.2":
            quick_is_done.set()
        elif event.type == "step_started" and event.agent == "1.1" and quick_is_done.is_set():
            core.interrupt() if status == "interrupted" else skip_time(60)

    script = team(
        [delegate("slow", "quick") + bash("touch later")],
        slow=[once(quick_is_done, read()), stalled(say("hm"))],
        quick=[say("found")],
    )
    run = core.run(then=script, hooks={"subscribers": [watch]}, time_budget=60).expect(status)
    slow, quick, later = core.resume(run.session).server.requests[0].results
    assert "was stopped" in slow and quick == "found" and "never started" in later
    core.replay(run.session, strict=True).expect("completed")


def test_a_report_that_waited_for_its_place_survives_a_killed_runner(core, crossed):
    path = core.home / "sessions" / crossed.session / "events.jsonl"
    ends = [place for place, event in enumerate(read_log(path)) if event.type == "call_finished" and not event.agent]
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[: ends[1]]))
    resumed = core.resume(crossed.session).expect("completed")
    assert resumed.server.requests[0].results[1:] == ["found-left", "found-right"]


def test_a_steering_message_waits_for_the_parent(core):
    opened = []

    async def talk(session):
        opened.append(session)
        await session.turn("Go.")

    hooks = on("call_started", "1.1", lambda: opened[0].steer("STOP"))
    run = core.converse(talk, then=team([delegate("one")], one=[read()]), hooks=hooks).expect("completed")
    assert ["STOP" in seen.text for seen in run.server.requests] == [False, False, False, True]


def test_a_death_costs_one_restart_and_the_parent_hears_of_it(core):
    both = threading.Barrier(2, action=core.engine.kill)
    script = team([delegate("left", "right")], left=[once(both, read())], right=[once(both, read())])
    run = core.run(bash("true"), then=script).expect("completed")
    assert all(results(run, agent)[0].endswith("scratch project") for agent in ("2.1", "2.2"))
    assert core.engine.started == 2 and "".join(results(run)).count("restarted") == 1


def test_under_live_changes_they_see_the_users_edits_and_replay_them_in_place(core):
    has_read = threading.Event()

    def edit(seen):
        once(has_read, None)(seen)
        core.write({"README.md": "mine\n"})
        return read()

    script = team([delegate("late", "early")], late=[edit], early=[read(), after(has_read.set, say("ok"))])
    run = core.run(then=script, changes="live").expect("completed")
    assert results(run, "1.1")[0].endswith("mine") and results(run, "1.2")[0].endswith("scratch project")
    assert "The user has changed" in requests_of(run.server)[-1].text
    core.replay(run.session, strict=True).expect("completed")
