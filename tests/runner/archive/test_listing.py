import io
import random
from pathlib import Path

import pytest
from rich.cells import cell_len

from agent_box.runner.archive.listing import Summary, lines_backwards, summaries, summary
from agent_box.runner.log import events as ev
from agent_box.runner.log.stored import writing
from agent_box.runner.ui.session_table import table
from tests.runner.archive.helpers import TURN, make, rewrite


def test_lines_backwards_are_the_lines():
    chance = random.Random(5)
    for _ in range(300):
        lines = [b"x" * chance.choice([0, 1, 50, 4094, 4095, 4096, 20000]) for _ in range(chance.randrange(8))]
        data = b"\n".join(lines)
        stop = chance.randint(0, len(data))
        assert list(lines_backwards(io.BytesIO(data), stop)) == data[stop:].splitlines(keepends=True)[::-1]


@pytest.mark.parametrize(
    ("events", "status", "steps"),
    [
        ((), "interrupted", 0),
        (TURN, "completed", 1),
        ((*TURN, ev.Notice('{"type":"turn_started"}\n' * 999), ev.Undone(0, ())), "completed", 1),
        ((*TURN, ev.TurnStarted()), "interrupted", 1),
        ((*TURN, ev.TurnStarted(), ev.StepStarted(2)), "interrupted", 2),
        ((*TURN, ev.TurnStarted(), ev.TurnFinished("limit")), "limit", 1),
    ],
)
def test_the_status_is_the_last_turns_even_after_a_torn_write(home, events, status, steps):
    session = make(home, *events)
    with home.log(session).open("ab") as log:
        log.write(b'{"type":"turn_fin')
    found = summary(home, session)
    assert (found.status, found.steps) == (status, steps)
    with writing(home, session):
        assert summary(home, session).status == "running"


def test_unreadable_logs_harm_no_others(home):
    good, newer, damaged, empty = (make(home, *TURN) for _ in range(4))
    rewrite(home, newer, b'"format":2', b'"format":99')
    rewrite(home, damaged, b'"completed"', b"\xff")
    home.log(empty).write_bytes(b"")
    statuses = {each.session: each.status for each in summaries(home)}
    assert statuses == {good: "completed", newer: "newer", damaged: "damaged", empty: "damaged"}


def test_the_middle_of_a_log_is_not_read(home):
    session = make(home, *TURN, ev.Notice("middle"), *TURN)
    rewrite(home, session, b'"middle"', b"broken")
    assert (summary(home, session).status, summary(home, session).title) == ("completed", "Fix it")


def test_the_filter_takes_a_folder_and_those_below_it_newest_first(home):
    old, new = make(home, repo="/nowhere/a", days=2), make(home, repo="/nowhere/a/sub", days=1)
    make(home, repo="/nowhere/ab")
    assert [each.session for each in summaries(home, Path("/nowhere/a"))] == [new, old]


def test_the_table_fits_a_terminal_and_is_whole_in_a_pipe():
    title = "\x1b[2J直す\n" * 40
    sessions = [Summary("a" * 12, "sandbox_error", 0, 12345, "/x/" + "long" * 20, title), Summary("b", "damaged", 0)]
    lines = table(sessions, 400 * 86400, 80)
    assert max(map(cell_len, lines)) == 80 and "sandbox_error  400d ago  12345" in lines[1]
    assert table(sessions, 0, None)[1].endswith("long" * 20 + "  " + " ".join(["直す"] * 40))
