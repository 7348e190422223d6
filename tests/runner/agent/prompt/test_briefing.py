import pytest

from agent_box.runner.agent.prompt.briefing import _words
from tests.support.model_server import say


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ('ls "my pkg"', "my pkg"),
        (r"cat my\ pkg/a.py", "my pkg/a.py"),
        ("cd a && cd 'b c'; cat d/e", "a/b c/d/e"),
        ("bash -c 'pytest a/b.py::test'", "a/b.py"),
    ],
)
def test_a_command_names_a_path_as_the_shell_reads_it(command, path):
    assert path in _words(command)


def test_instructions_that_a_whole_prompt_replaces_are_named(core):
    whole, part = core.folder / "whole.md", core.folder / "part.md"
    whole.write_text("All.")
    part.write_text("Some.")
    run = core.run(say("Done."), system_prompts=[whole], instructions=[part]).expect("completed")
    assert f"replaces the whole prompt: {part}." in run.notices
    assert "replaces" not in core.run(say("Done."), instructions=[part]).notices
