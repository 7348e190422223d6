import os
import shlex
import subprocess
import sys

import pytest
import typer
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from agent_box.runner.cli.commands import app
from agent_box.runner.ui.completion import PromptCompleter
from tests.support.project import COMMAND

COMMANDS = {"/mode": ("", lambda: ("ask", "auto", "edit")), "/model": ("", tuple), "/exit": ("", tuple)}
PATHS = ["src/Calc.py", "src/deep/recalc.py", "calc.md", "my notes.txt", "bad\x1b[2Jcalc"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("/mo", ["/mode", "/model"]),
        ("/mode a", ["ask", "auto"]),
        ("see /mo", []),
        ("fix @calc", ["calc.md", "src/Calc.py", "src/deep/recalc.py"]),
        ("one\n@src/", ["src/Calc.py", "src/deep/", "src/deep/recalc.py"]),
        ("@my", ['"my notes.txt"']),
        ("me@calc", []),
    ],
)
def test_at_the_prompt(typed, offered):
    found = PromptCompleter(COMMANDS, lambda: PATHS).get_completions(Document(typed), CompleteEvent())
    assert [each.text for each in found] == offered


@pytest.mark.parametrize(
    ("words", "offered"), [("resume a", "ab12"), ("diff l", "last"), ("res", "resume"), ("run --mode e", "edit")]
)
def test_in_the_shell(tmp_path, words, offered):
    (tmp_path / "sessions/ab12").mkdir(parents=True)
    (tmp_path / "sessions/ab12/events.jsonl").touch()
    env = {"_AGENT_BOX_COMPLETE": "complete_bash", "COMP_WORDS": f"agent-box {words}", "AGENT_BOX_HOME": str(tmp_path)}
    env["COMP_CWORD"] = str(len(words.split()))
    assert subprocess.check_output([COMMAND], env=os.environ | env, text=True).split() == [offered]


def test_the_examples_in_help_are_valid_commands():
    root = typer.main.get_command(app)
    lines = [line for each in (root, *root.commands.values()) for line in (each.epilog or "").splitlines()[2:]]
    assert len(lines) > 10
    for line in lines:
        _, *words = shlex.split(line.partition(" < ")[0], comments=True)
        command = root.commands[words.pop(0)] if words else root
        command.make_context(command.name, [word for word in words if word != "--help"])


def test_the_terminals_libraries_load_only_at_a_terminal():
    code = (
        "import sys; from agent_box.runner.cli import main, running, driver, flags;"
        "driver.CliDriver(flags.Format.TEXT); "
        "print(*{'rich', 'prompt_toolkit'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b"\n"
