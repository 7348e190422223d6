"""Compaction, as a whole session meets it."""

import itertools

from tests.support.model_server import OVERFLOW, bash, say


def test_a_long_session_is_compacted_by_the_summary_model(core):
    numbers = iter(range(25))

    def answer(seen):
        if not seen.tools:
            return say("the-summary")
        n = next(numbers, None)
        return say("Done.") if n is None else bash(f"touch f{n}; seq {n}000 {n + 3}000")

    run = core.run(then=answer, prompt="the-task", context_window=8000, summary_model="openai-compatible/cheap")
    requests = run.expect("completed").server.requests
    assert {(bool(seen.tools), seen.body["model"]) for seen in requests} == {(True, "test"), (False, "cheap")}
    assert max(len(seen.raw) for seen in requests if seen.tools) <= 8000 * 4
    assert all(kept in requests[-1].text for kept in ("the-task", "the-summary", "f0", "/outputs/step1-1.txt"))
    assert len(run.of("call_finished")) == 25
    for earlier, later in itertools.pairwise(requests):
        assert not (earlier.tools and later.tools) or later.messages[: len(earlier.messages)] == earlier.messages


def test_an_overflow_is_compacted_and_given_up_on_if_it_stays(core):
    run = core.run(bash("seq 5000"), OVERFLOW, say("the-summary"), say("Done.")).expect("completed")
    _, too_long, _, shorter = run.server.requests
    assert len(shorter.raw) < len(too_long.raw) and "the-summary" in shorter.text
    run = core.run(bash("seq 5000"), then=OVERFLOW).expect("model_error")
    assert len(run.server.requests) == 5 and "--context-window" in run.result.error
