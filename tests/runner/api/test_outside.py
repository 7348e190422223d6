"""An outside agent's calls, as steps and turns of an ordinary session."""

import asyncio

import pytest

from agent_box.runner.api.outside import PAUSE_SECONDS
from agent_box.runner.integrations.mcp_server.elicitation import ElicitingApprover
from tests.support.core import YES, Answers, skip_time
from tests.support.model_server import bash, say
from tests.support.outside import as_outside_agent


def sh(agent, command):
    return agent.call("other", "bash", {"command": command})


async def pause(agent):
    """Lets the turn end, as when the agent has stopped calling."""
    turn = agent._turn
    skip_time(PAUSE_SECONDS + 1)
    await turn


def two_turns(core, **options):
    async def work(agent):
        await sh(agent, "echo 1 > a")
        await sh(agent, "echo 2 > b")
        await pause(agent)
        await sh(agent, "echo 3 > c")

    return as_outside_agent(core, work, **options).expect("completed")


def test_each_call_is_a_step_and_a_pause_ends_a_turn(core):
    run = two_turns(core)
    assert run.result.steps == 3 and [turn.title for turn in run.of("turn_started")] == ["Calls from other"] * 2
    assert run.result.changed_files == ("a", "b", "c") and "+3" in core.diff(run.session)
    core.undo(run.session)
    assert core.has("b") and not core.has("c")
    core.undo(run.session, to=1)
    assert core.has("a") and not core.has("b")
    assert "echo 2 > b" in core.cli("show", run.session).expect(0).stdout
    core.cli("report", run.session, "-o", core.folder / "report.html").expect(0)
    assert "echo 3" in (core.folder / "report.html").read_text()


def test_a_replay_repeats_the_calls_and_can_try_another_policy(core):
    async def work(agent):
        await sh(agent, "echo 1 > a")
        core.write({"mine": "edited\n"})
        assert "edited" in (await sh(agent, "cat mine")).text
        assert "denied" in (await agent.call("other", "glob", {"pattern": "*"})).text
        await sh(agent, "echo 2 > b")

    run = as_outside_agent(core, work, deny=["glob"])
    assert core.replay(run.session, strict=True).expect("completed").result.steps == 4
    assert core.replay(run.session, deny=["edit(b)"]).expect("diverged").result.divergence.step == 4


def test_our_own_model_can_resume_or_fork_it(core):
    run = two_turns(core)
    resumed = core.resume(run.session, bash("cat c"), say("Seen.")).expect("completed")
    first = resumed.server.requests[0]
    assert len(first.results) == 3 and "delegate" in first.tools and "You are a coding agent" in first.text
    fork = core.fork(run.session, bash("ls"), say("Seen."), at=1).expect("completed")
    assert fork.server.results[-1].split() == ["README.md", "a"]
    core.replay(run.session, strict=True).expect("completed")


def test_it_can_resume_one_of_our_own_sessions(core):
    run = core.run(bash("echo 1 > a"), say("Done."), changes="keep")

    async def work(agent):
        reply = await sh(agent, "cat a")
        assert reply.text == "1" and "was restarted" in "".join(reply.news)

    assert as_outside_agent(core, work, session=run.session, changes=None).result.steps == 1
    assert not core.has("a")


def test_calls_that_come_together_run_in_order(core):
    async def work(agent):
        await asyncio.gather(*(sh(agent, f"echo {number} >> list") for number in range(6)))

    as_outside_agent(core, work).expect("completed")
    assert core.read("list").split() == list("012345")


def test_a_cancelled_call_stops_and_the_next_goes_on(core):
    asleep = []

    async def work(agent):
        slow = asyncio.ensure_future(sh(agent, "touch half; sleep 600"))
        dropped = asyncio.ensure_future(sh(agent, "touch never"))
        later = asyncio.ensure_future(sh(agent, "ls"))
        while not asleep:
            await asyncio.sleep(0.001)
        dropped.cancel()
        slow.cancel()
        assert (await later).text.split() == ["README.md", "half"]

    run = as_outside_agent(core, work, on_sleep=lambda: asleep.append(True)).expect("completed")
    assert [end.status for end in run.of("turn_finished")] == ["interrupted", "completed"] and core.has("half")
    core.replay(run.session).expect("completed")


@pytest.mark.parametrize(("changes", "at_once", "later"), [("live", 1, 1), ("apply", 0, 1), ("keep", 0, 0)])
def test_changes_go_where_the_settings_say(core, changes, at_once, later):
    async def work(agent):
        await sh(agent, "touch a")
        assert core.has("a") == at_once
        await pause(agent)
        assert core.has("a") == later

    as_outside_agent(core, work, changes=changes).expect("completed")


def test_the_agent_hears_each_thing_once(core):
    core.commit({"AGENTS.md": "Use tabs.", "api/AGENTS.md": "Mind the API.", "api/a.py": ""})

    async def work(agent):
        opening = await agent.instructions()
        assert "Use tabs." in opening and "Mode: auto" in opening and "delegate" not in opening
        assert (await sh(agent, "true")).news == ()
        assert "Mind the API." in "".join((await sh(agent, "cat api/a.py")).news)
        core.write({"README.md": "Mine"})
        assert "The user has changed" in "".join((await sh(agent, "cat api/a.py")).news)
        assert (await sh(agent, "cat api/a.py")).news == ()

    as_outside_agent(core, work).expect("completed")


@pytest.mark.parametrize("limit", [{"patience": 0}, {"cut_at": 100}])
def test_instructions_that_it_may_have_missed_come_with_the_first_result(core, limit):
    core.commit({"AGENTS.md": "Use tabs."})

    async def work(agent):
        assert "/workspace" in await agent.instructions(**limit)
        assert "".join((await sh(agent, "true")).news).count("Use tabs.") == 1
        assert (await sh(agent, "true")).news == ()

    as_outside_agent(core, work).expect("completed")


def test_the_policy_is_followed_between_turns_and_a_broken_one_stops_calls(core):
    async def work(agent):
        await sh(agent, "touch a")
        await pause(agent)
        core.write({".agent-box/policy.yaml": "deny: ["})
        broken = await sh(agent, "touch b")
        assert broken.is_error and "policy.yaml" in broken.text
        core.write({".agent-box/policy.yaml": 'deny: ["edit(b)"]'})
        assert "denied" in (await sh(agent, "touch b")).text

    as_outside_agent(core, work).expect("completed")
    assert core.has("a") and not core.has("b")


def test_only_a_limit_that_someone_set_binds_and_one_that_cannot_is_named(core):
    async def work(agent):
        replies = [await sh(agent, "true") for _ in range(4)]
        assert [reply.is_error for reply in replies] == [False, False, True, True] and "2 steps" in replies[3].text

    run = as_outside_agent(core, work, max_steps=2, token_budget=1, cost_budget=1).expect("limit")
    assert "can't bind" in run.notices

    async def long_work(agent):
        for _ in range(205):
            assert not (await agent.call("other", "read", {"path": "README.md"})).is_error

    as_outside_agent(core, long_work).expect("completed")


def test_nothing_lands_without_its_approval(core):
    async def work(agent):
        await agent.call("other", "write", {"path": "a", "content": "1"})
        assert "denied" in (await agent.call("other", "write", {"path": "b", "content": "2"})).text

    as_outside_agent(core, work, mode="ask", approver=Answers(YES, None)).expect("blocked")
    assert core.has("a") and not core.has("b")


def test_a_denial_says_why_nobody_was_asked_and_so_does_its_replay(core):
    async def work(agent):
        assert "no MCP client is there to ask through; --allow" in (await sh(agent, "touch a")).text

    run = as_outside_agent(core, work, mode="ask", approver=ElicitingApprover()).expect("blocked")
    core.replay(run.session, strict=True).expect("completed")


def test_the_agent_hears_once_of_an_undo_since_its_own_conversation_goes_on(core):
    run = two_turns(core)
    core.undo(run.session, to=1)
    heard = []

    async def work(agent):
        heard.append("".join((await sh(agent, "true")).news))

    for _ in range(2):
        as_outside_agent(core, work, session=run.session)
    assert "out of date: b, c\n" in heard[0] and "undo" not in heard[1]


def test_what_a_job_writes_after_the_last_turn_is_kept(core):
    async def work(agent):
        await sh(agent, "true")
        await pause(agent)
        core.engine.write("/workspace/late", b"1")

    run = as_outside_agent(core, work)
    assert not core.has("late")
    core.cli("apply", run.session).expect(0)
    assert core.has("late")
