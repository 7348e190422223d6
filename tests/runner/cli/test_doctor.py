import pexpect

from tests.support.project import COMMAND, PATIENCE


def test_lines_break_between_words_on_a_terminal(core):
    piped = core.cli("doctor").expect(7).stdout
    shown = pexpect.run(f"{COMMAND} doctor", PATIENCE, cwd=core.repo, env=core.env, dimensions=(24, 60)).decode()
    assert max(map(len, piped.splitlines())) > 60 and "No model is chosen" in shown
    assert [line for line in shown.splitlines() if len(line) > 60 and " " in line] == []
