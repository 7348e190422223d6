import pytest

from agent_box.runner.agent.progress import Progress
from agent_box.runner.model.types import ToolCall
from agent_box.runner.workspace.tree import Change, Entry


def verdicts(steps):
    """Each step is arguments, a result and a file's digest. Returns the numbers of those that drew a verdict."""
    progress = Progress()
    said = [
        progress.note([ToolCall(str(n), "bash", arguments)], [result], [Change("f", None, Entry("file", digest, 1))])
        for n, (arguments, result, digest) in enumerate(steps)
    ]
    return [(n, verdict) for n, verdict in enumerate(said, 1) if verdict][:2]


@pytest.mark.parametrize("length", [1, 2, 3, 6])
def test_a_cycle_is_warned_about_and_then_stopped(length):
    steps = [(f'{{"n": {n % length}}}', "same", "") for n in range(40)]
    assert verdicts(steps) == [(3 * length, "warn"), (5 * length, "stop")]


def test_spacing_timings_and_output_names_are_not_progress():
    steps = [("{" + " " * n + '"a": 1}', f"1 failed in 0.{n}s, see /outputs/step{n}-1.txt", "") for n in range(9)]
    assert verdicts(steps) == [(3, "warn"), (5, "stop")]


def test_new_results_or_files_are_progress_and_clear_the_warning():
    assert verdicts([("{}", f"{n} left", "") for n in range(40)]) == []
    assert verdicts([("{}", "", str(n)) for n in range(40)]) == []
    assert verdicts([("{}", str(n // 4), "") for n in range(40)]) == [(3, "warn"), (7, "warn")]
