import pytest

from agent_box.runner.agent.prompt.briefing import _words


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
