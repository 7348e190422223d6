import random

import pytest

from agent_box.runner.tools import bounds
from agent_box.sandbox.answers import Output

PATH = "/outputs/step1000-100.txt"
NOTES = ["timed out after 120 s: the command and all that it started were killed", "exit code 137"]
ALPHABETS = ["a", "ab \n", "é日😀", "é日😀" * 20 + "\n", "\n", "x\r\n"]


def captured(data, budget):
    """As the guest reports it: whole if it is small, else both ends, cut anywhere."""
    keep = bounds.body_room(budget)
    head, tail = (data, b"") if len(data) <= keep else (data[:keep], data[-keep:])
    return Output(head=head, tail=tail, size=len(data), lines=data.count(b"\n"), saved=True, stopped="")


def cases(seed):
    rng = random.Random(seed)
    for _ in range(60):
        budget = rng.choice([600, rng.randint(600, 5000), bounds.MAX_RESULT_BYTES])
        size = rng.choice([rng.randint(0, 100), bounds.body_room(budget) + rng.randint(-20, 20), budget * 2])
        yield rng, budget, size, NOTES[: rng.randint(0, 2)]


@pytest.mark.parametrize("seed", range(4))
def test_text_fits_is_cut_between_characters_and_keeps_its_notes(seed):
    for rng, budget, size, notes in cases(seed):
        text = "START" + "".join(rng.choices(rng.choice(ALPHABETS), k=size)) + "END"
        for output in (bounds.as_output(text), captured(text.encode(), budget)):
            shown = bounds.render(output, notes, budget, PATH)
            ending = "".join(f"\n[{note}]" for note in notes)
            assert len(shown.encode()) <= budget and "\ufffd" not in shown and shown.endswith(ending)
            body = shown.removesuffix(ending)
            if body != text:
                title, _, rest = body.partition("\n")
                start, _, end = rest.partition("\n[...]\n")
                assert PATH in title and f"{len(text.encode()):,} bytes" in title
                assert start.startswith("START") and text.startswith(start)
                assert end.endswith("END") and text.endswith(end)


@pytest.mark.parametrize("seed", range(4))
def test_bytes_that_are_not_text_fit_too(seed):
    for rng, budget, size, notes in cases(seed):
        data = rng.choice([rng.randbytes(size), b"\xff" * size, b"\x80" * size])
        shown = bounds.render(captured(data, budget), notes, budget, PATH)
        assert 0 < len(shown.encode()) <= budget and all(f"[{note}]" in shown for note in notes)


def test_the_smallest_result_still_names_its_file():
    shown = bounds.render(bounds.as_output("x" * 5000), ["exit code 1"], bounds.MIN_RESULT_BYTES, PATH)
    assert shown == f"[5,000 bytes, in {PATH}]\n[exit code 1]"


def test_notes_that_are_too_long_are_cut_visibly():
    shown = bounds.render(bounds.as_output("x" * 5000), ["exit code 1", "é" * 5000], 600, PATH)
    assert len(shown.encode()) <= 600 and PATH in shown and "[exit code 1]" in shown and shown.endswith("…]")


def test_an_empty_or_unsaved_output_says_so():
    assert bounds.render(bounds.as_output(""), [], 600, None) == "(no output)"
    assert "could not be saved" in bounds.render(bounds.as_output("x" * 5000), [], 600, None)


def test_a_step_shares_half_of_the_window():
    rng = random.Random(0)
    for _ in range(300):
        window = rng.choice([2048, 8000, 128_000, 1_000_000])
        calls = rng.randint(1, min(100, window * 2 // bounds.MIN_RESULT_BYTES))
        budget, total = bounds.ResultRoom(window, calls), 0
        for _ in range(calls):
            room = budget.next()
            assert room <= min(32_000, window * 4 // 8)
            used = rng.choice([room, rng.randint(0, room)])
            budget.spend("x" * used)
            total += used
        assert total <= window * 4 // 2
