"""A call's id is on all that belongs to it, and its result has details that nobody needs to parse."""

import asyncio

import pytest

from agent_box import Answer
from tests.support.core import YES, Answers
from tests.support.model_server import bash, call, say


def test_events_and_questions_carry_the_id_of_their_call(core):
    approver = Answers(YES, Answer(False, "not there"), YES)
    script = bash("echo hi; touch a .envrc") + bash("sleep 600; touch b", background=True), say("Done.")
    run = core.run(*script, mode="ask", approver=approver, check="test -e a").expect("completed")
    first, second = (each.id for each in run.of("model_replied")[0].message.calls)
    assert [(each.tool, each.call_id) for each in approver.questions] == [
        ("bash", first),
        ("edit", first),
        ("bash", second),
    ]
    assert [(each.call_id, each.comment) for each in run.of("decided")] == [
        (first, ""),
        (first, "not there"),
        (second, ""),
    ]
    ids = {kind: [each.call_id for each in run.of(kind)] for kind in ("running", "files_changed", "job_started")}
    assert ids == {"running": [first], "files_changed": [first], "job_started": [second]}
    assert [each.call_id for kind in ("command_started", "command_finished") for each in run.of(kind)] == ["check1"] * 2


def test_what_an_interrupted_call_changed_is_part_of_it(core):
    run = core.run(bash("touch a; sleep 600"), on_sleep=core.interrupt).expect("interrupted")
    assert [each.call_id for each in run.of("files_changed")] == [run.of("call_started")[0].call_id]
    assert core.replay(run.session).expect("completed").result.changed_files == ("a",)


def test_details_do_not_depend_on_what_the_text_looks_like(core):
    core.commit({"a": "1\tone\n  2\ttwo\nthree\n"})
    script = call("read", path="a", limit=2), bash("cat a"), bash("sleep 600", timeout=0.01)
    read, printed, stopped = (each.details for each in core.run(*script).of("call_finished"))
    assert (read.lines, printed.lines, printed.output_bytes) == (2, None, 20)
    assert not printed.limits_hit and "timed out" in stopped.limits_hit[0]


def test_a_container_that_dies_during_a_question_is_replaced_before_the_call_runs(core):
    class Slow:
        async def approve(self, question):
            core.engine.kill()
            for _ in range(20):  # turns of the event loop, in which the death is noticed
                await asyncio.sleep(0)
            return YES

    run = core.run(bash("touch a"), mode="ask", approver=Slow()).expect("completed")
    assert core.has("a") and "was restarted" in run.server.results[0]


def test_the_views_of_the_log_cannot_be_assigned_to(core):
    async def talk(session):
        await session.turn("Go.")
        for holder, name in ((session, "history"), (session.history, "messages"), (session.status(), "step")):
            with pytest.raises(AttributeError):
                setattr(holder, name, None)

    core.converse(talk).expect("completed")
