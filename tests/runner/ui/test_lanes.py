import io

import pytest
from rich.console import Console

from agent_box.runner.log import events as ev
from agent_box.runner.ui.lanes import Lane, side_by_side


def shown(count, width, height):
    lanes = [Lane(f"[{number}]") for number in range(1, count + 1)]
    for lane in lanes:
        for step in range(1, 21):
            lane(ev.StepStarted(step))
            lane(ev.CallStarted(step, "c", "bash", f"run{step}\n\x1b[2J" + "x" * 300))
    console = Console(file=io.StringIO(), width=width)
    console.print(side_by_side(lanes, width, height))
    return console.file.getvalue().splitlines()


def test_three_lanes_stand_side_by_side_in_80_columns_with_their_latest_calls():
    rows = shown(3, 80, 20)
    assert rows[0].count("step 20, running") == 3
    assert rows[-1].count("● bash run20\\n\\x1b") == 3


@pytest.mark.parametrize(("count", "width", "height"), [(16, 80, 20), (7, 80, 20), (16, 200, 46), (16, 30, 16)])
def test_many_lanes_all_fit_on_the_screen(count, width, height):
    rows = shown(count, width, height)
    assert len(rows) <= height and "".join(rows).count("step 20") == count
