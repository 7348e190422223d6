"""The calls of one reply: those that read overlap, and any other stands between them."""

import asyncio
import functools
import json

from tests.support.core import YES, Answers
from tests.support.fake_engine.guest import Guest
from tests.support.model_server import bash, call
from tests.support.subagents import read


def test_reads_overlap_and_are_reported_in_order_while_a_write_is_a_barrier(core, monkeypatch):
    core.commit({"slow": "1\n", "quick": "2\n"})
    quick_is_done = asyncio.Event()
    real = Guest.read

    @functools.wraps(real)
    async def read_slowly(guest, stream, path, **arguments):
        if path.endswith("slow"):
            await quick_is_done.wait()
        quick_is_done.set()
        return await real(guest, stream, path, **arguments)

    monkeypatch.setattr(Guest, "read", read_slowly)
    run = core.run(read("slow") + read("quick") + call("write", path="quick", content="3\n") + read("quick"))
    assert [text[-1] for text in run.expect("completed").server.results] == ["1", "2", ".", "3"]
    moments = [event.type for event in run.events if event.type in ("call_started", "call_finished")]
    assert [each.removeprefix("call_")[0] for each in moments] == list("ssffsfsf")


def test_questions_come_in_the_replys_order(core):
    core.commit(dict.fromkeys("abc", "x\n"))
    approver = Answers(YES, YES, YES)
    policy = core.policy_file(ask=["read(*)"])
    run = core.run(read("c") + read("a") + read("b"), policy_files=[policy], approver=approver, changes="live")
    assert [each.target for each in approver.questions] == ["c", "a", "b"]
    core.replay(run.expect("completed").session, strict=True).expect("completed")


def test_calls_that_overlap_have_equal_room_and_later_ones_get_what_is_left(core):
    reply = read() + read() + read() + read() + bash("true") + read()
    run = core.run(reply, context_window=12_000).expect("completed")
    assert [event.room for event in run.of("call_finished")] == [4000] * 4 + [6000] * 2


def test_a_replay_gives_each_call_its_recorded_room_or_else_what_it_had_when_calls_ran_one_by_one(core):
    run = core.run(read() + read() + read() + read() + read(), context_window=12_000).expect("completed")
    assert [event.room for event in core.replay(run.session).of("call_finished")] == [4800] * 5
    events = [{name: value for name, value in each.items() if name != "room"} for each in core.log(run.session)]
    calls = [each for each in events if each.get("call_id")]
    start = events.index(calls[0])
    events[start : start + len(calls)] = sorted(calls, key=lambda each: each["call_id"])
    path = core.home / "sessions" / run.session / "events.jsonl"
    path.write_text("".join(json.dumps(each) + "\n" for each in events))
    rooms = [event.room for event in core.replay(run.session).of("call_finished")]
    assert rooms[0] == 4800 and rooms[-1] == 6000
