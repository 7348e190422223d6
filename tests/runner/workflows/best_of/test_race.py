import asyncio
import contextvars
from dataclasses import replace

import pytest

from agent_box import Answer, Hooks, SandboxError, Session, UsageError
from agent_box.models import ModelError
from agent_box.runner.api.parts import Parts
from agent_box.runner.log.stored import find, session_ids
from agent_box.runner.sync import intake
from agent_box.runner.util.home import Home
from agent_box.runner.workflows.best_of.race import Race
from agent_box.testing import ScriptedModel, call, say
from tests.support import model_server
from tests.support.core import YES
from tests.support.project import PATIENCE

CHECK = "test -e answer"
NUMBER = contextvars.ContextVar("candidate")


def bash(command):
    return [call("bash", command=command), say("Done.")]


class Scripts:
    """A model with a script for each candidate. An exception in one is raised, and a coroutine function is awaited."""

    info = ScriptedModel().info

    def __init__(self, scripts):
        self._scripts = [list(script) for script in scripts]
        self.closings = 0

    async def stream(self, request):
        assert not self.closings
        script = self._scripts[NUMBER.get() - 1]
        while callable(reply := script.pop(0)):
            await reply()
        if isinstance(reply, Exception):
            raise reply
        async for chunk in ScriptedModel(reply).stream(request):
            yield chunk

    async def aclose(self):
        self.closings += 1


def race(core, *scripts, approver=None, report=lambda candidate, task: None, **settings):
    """Runs a candidate for each script, and returns the result. `report` also gets the race's task, to cancel."""
    model = Scripts(scripts)

    def own_hooks(number):
        return Hooks(approver=approver, subscribers=[lambda event: NUMBER.set(number)])

    async def main(run):
        parts = Parts(engine=core.engine)
        race = Race(run.settings, run.hooks, own_hooks=own_hooks, report=lambda each: report(each, task), parts=parts)
        task = asyncio.create_task(race.run("Do the task."))
        await asyncio.wait([task], timeout=PATIENCE)
        return race.result() if task.cancelled() else task.result()

    settings = {"best_of": len(scripts), "check": CHECK, "attempts": 1} | settings
    with core.invocation(hooks={"model": model}, **settings) as run:
        result = asyncio.run(main(run))
    assert model.closings == 1
    return result


def statuses(result):
    return [each.status for each in result.candidates]


def winner(result):
    return [each.session for each in result.candidates].index(result.session) + 1


def test_the_smallest_change_that_passes_is_applied_and_the_others_are_kept(core):
    result = race(core, bash("seq 5 > answer"), bash("seq 2 > answer"), bash("touch other"), bash("seq 3 > answer"))
    assert (result.status, winner(result), core.read("answer"), core.has("other")) == ("completed", 2, "1\n2\n", False)
    assert statuses(result) == ["completed", "completed", "failed", "completed"]
    assert [each.lines for each in result.candidates] == [5, 2, None, 3]
    assert result.steps == 2 and sum(each["steps"] for each in result.as_json()["candidates"]) == 8
    assert find(Home(core.home), "last") == result.session
    core.undo("last")
    assert not core.has("answer")
    core.apply(result.candidates[3].session)
    assert core.read("answer") == "1\n2\n3\n"


@pytest.mark.parametrize(
    ("first", "second", "best"),
    [
        ("echo a > answer; touch b", "echo aaaa > answer", 2),
        ("echo aa > answer", "echo a > answer", 2),
        ("echo b > answer", "echo a > answer", 1),
    ],
)
def test_a_tie_goes_by_files_then_bytes_then_number_whoever_was_done_first(core, first, second, best):
    other_is_done = asyncio.Event()
    result = race(core, [other_is_done.wait, *bash(first)], bash(second), report=lambda *_: other_is_done.set())
    assert winner(result) == best


def test_a_candidate_with_nothing_to_deliver_comes_last(core):
    assert winner(race(core, bash("true"), bash("seq 9 > answer"), check="true")) == 2


def test_with_keep_nothing_lands_and_last_is_the_winner(core):
    result = race(core, bash("touch answer"), bash("seq 2 > answer"), changes="keep")
    assert (result.status, result.changed_files, core.has("answer")) == ("completed", ("answer",), False)
    core.apply("last")
    assert core.read("answer") == ""


def test_all_start_from_the_same_files_though_the_user_edits_meanwhile(core, monkeypatch):
    look = intake.look

    async def look_then_edit(*arguments):
        found = await look(*arguments)
        core.write({"README.md": core.read("README.md") + "edited\n"})
        return found

    monkeypatch.setattr(intake, "look", look_then_edit)
    result = race(core, *[bash("cp README.md answer")] * 3)
    assert [each.lines for each in result.candidates] == [1, 1, 1]
    assert core.read("README.md") == "# A scratch project\nedited\n"


def test_a_conflict_is_the_winners_and_no_other_takes_its_place(core):
    async def edit():
        core.write({"README.md": "mine\n"})

    result = race(core, [edit, *bash("touch answer; echo its > README.md")], bash("seq 9 > answer"))
    assert statuses(result) == ["conflict", "completed"] and result.status == "conflict" and not core.has("answer")


def test_one_candidates_failure_harms_no_other(core):
    scripts = [ModelError("No.")], bash("echo a > asked"), bash("touch answer")
    result = race(core, *scripts, mode="ask", allow=["bash(touch *)"])
    assert statuses(result) == ["model_error", "blocked", "completed"] and core.has("answer")


def test_a_sandbox_that_cannot_start_harms_no_other(core, monkeypatch):
    start = core.engine.start

    async def start_all_but_the_first(spec):
        if NUMBER.get() == 1:
            raise SandboxError("There is no room.")
        return await start(spec)

    monkeypatch.setattr(core.engine, "start", start_all_but_the_first)
    result = race(core, bash("touch answer"), bash("seq 2 > answer"))
    assert statuses(result) == ["sandbox_error", "completed"] and core.read("answer") == "1\n2\n"


def test_a_fault_of_ours_in_one_candidate_harms_no_other(core):
    class Broken:
        async def approve(self, question):
            raise RuntimeError("broken")

    result = race(
        core, bash("echo a > b"), bash("touch answer"), mode="ask", allow=["bash(touch *)"], approver=Broken()
    )
    assert statuses(result) == ["failed", "completed"] and "broken" in result.candidates[0].error


@pytest.mark.parametrize(("second", "status"), [(bash("touch other"), "failed"), ([ModelError("No.")], "model_error")])
def test_if_none_passes_nothing_is_delivered(core, second, status):
    result = race(core, [ModelError("No.")], second)
    assert result.status == status and not core.has("other")
    assert find(Home(core.home), "last") == result.session


def test_a_limit_on_steps_holds_for_all_together(core):
    endless = [call("bash", command=f"echo {number}") for number in range(9)]
    result = race(core, endless, endless, endless, max_steps=5)
    assert result.status == "limit" and sum(each.steps for each in result.candidates) == 5


def test_a_policys_limit_on_tokens_holds_for_all_together(core):
    endless = [call("bash", command=f"echo {number}") for number in range(40)]
    policy = core.policy_file(version=1, limits={"tokens": 20_000})
    alone = race(core, endless, policy_files=[policy])
    result = race(core, endless, endless, endless, policy_files=[policy])
    assert result.status == alone.status == "limit" and alone.steps > 3
    assert sum(each.steps for each in result.candidates) < 2 * alone.steps


def test_an_interrupt_delivers_nothing_and_each_can_be_resumed(core):
    result = race(core, bash("touch answer"), [asyncio.Event().wait], report=lambda _, task: task.cancel())
    assert statuses(result) == ["interrupted"] * 2 and result.status == "interrupted" and not core.has("answer")
    passed, stalled = (each.session for each in result.candidates)
    core.resume(stalled, model_server.bash("touch other"), prompt=None).expect("failed")
    assert not core.resume(passed, prompt=None).expect("completed").result.candidates
    assert core.has("answer") and not core.has("other")


def test_the_winner_and_a_loser_replay(core):
    for each in race(core, bash("touch answer"), bash("seq 2 > answer")).candidates:
        core.replay(each.session, strict=True).expect("completed")


@pytest.mark.parametrize(("answer", "asked"), [(YES, 3), (Answer(True, always=True), 1)])
def test_questions_come_one_at_a_time_and_name_the_candidate(core, answer, asked):
    seen = []

    class Slow:
        async def approve(self, question):
            seen.append(question.reason.rpartition(", ")[2])
            await asyncio.sleep(0.05)
            seen.append("answered")
            return answer

    result = race(core, *[bash("touch answer")] * 3, mode="ask", approver=Slow())
    assert statuses(result) == ["completed"] * 3
    assert seen[1::2] == ["answered"] * asked
    assert len({f"in candidate {number}" for number in (1, 2, 3)}.intersection(seen)) == asked


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"best_of": 0}, "from 1 to 16"),
        ({"best_of": 17}, "from 1 to 16"),
        ({"check": None}, "needs --check"),
        ({"changes": "live"}, "apply, branch or keep"),
        ({"mode": "read-only"}, "another --mode"),
        ({"publish": [3000]}, "--publish 0:3000"),
        ({"branch": "main"}, "another name"),
        ({"base": ["absent"]}, "absent"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_no_session(core, settings, fix):
    with pytest.raises(UsageError, match=fix):
        race(core, [], [], **settings)
    assert not session_ids(Home(core.home)) and not core.engine.running


def test_a_single_session_refuses_it(core):
    with core.invocation() as run, pytest.raises(UsageError, match="only `run`"):
        Session.create(replace(run.settings, best_of=2))


def test_a_candidate_passes_only_if_its_reply_fits_the_schema(core):
    small = [call("bash", command="touch answer"), say("Done.")]
    large = [call("bash", command="echo more > answer"), say("[2]")]
    result = race(core, small, large, output_schema={"type": "array"})
    assert [each.status for each in result.candidates] == ["failed", "completed"]
    assert result.data == [2] and core.read("answer") == "more\n"
