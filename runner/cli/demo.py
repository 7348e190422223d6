"""`demo`: a scripted model fixes a small repo. Everything but the model is real."""

import asyncio
import difflib
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from agent_box.runner.api.session import Session
from agent_box.runner.cli.driver import CliDriver, terminal_approver
from agent_box.runner.cli.flags import Format
from agent_box.runner.config.organisation import organisations_max_mode
from agent_box.runner.config.settings import Settings
from agent_box.runner.log import events as ev
from agent_box.runner.model.scripted import ScriptedModel, ScriptedReply, call, say
from agent_box.runner.model.types import Request, ToolResult

PROMPT = "Fix the failing test."
FILES = {
    "stats.py": '''\
def median(numbers):
    """The middle value, or the mean of the two middle values."""
    ordered = sorted(numbers)
    middle = len(ordered) // 2
    return ordered[middle]
''',
    "test_stats.py": """\
import unittest

from stats import median


class MedianTest(unittest.TestCase):
    def test_odd_count(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even_count(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}
_BUG = "    return ordered[middle]\n"
_FIX = "    if len(ordered) % 2 == 0:\n        return (ordered[middle - 1] + ordered[middle]) / 2\n" + _BUG
_TEST = "python3 -m unittest"


def script() -> ScriptedModel:
    """Returns the scripted model that fixes the bug."""
    return ScriptedModel(
        call("bash", "I'll run the tests to see what fails.", command=_TEST),
        call("read", "The even case is wrong. Let me read the code.", path="stats.py"),
        call("edit", "It never averages the two middle values.", path="stats.py", old_string=_BUG, new_string=_FIX),
        call("bash", command=_TEST),
        _conclude,
        name="demo",
    )


def _conclude(request: Request) -> ScriptedReply:
    tests = request.messages[-1]
    if isinstance(tests, ToolResult) and not tests.is_error:
        return say("Fixed: `median` now averages the two middle values of an even count, and both tests pass.")
    if isinstance(tests, ToolResult) and "was denied" in tests.text:
        return say("I was not allowed to run the tests, so I can't say whether they pass.")
    return say("The tests still fail, which they should not. `agent-box doctor` may say why.")


def run_demo(image: str | None, output: Format) -> int:
    """Runs the demo in a scratch folder, and returns the exit code."""
    mode = organisations_max_mode()
    approver = None if mode == "auto" else terminal_approver(stdin_used=False)
    driver = CliDriver(output, model=script(), approver=approver)
    _tell(driver, "This demo's model is scripted. The container, the tools and the merge are real.", "dim")
    _tell(driver, f"> {PROMPT}", "bold")
    with tempfile.TemporaryDirectory(prefix="agent-box-demo-") as folder:
        for name, content in FILES.items():
            Path(folder, name).write_text(content)
        session = Session.create(Settings(repo=Path(folder), mode=mode, image=image), driver.hooks)
        work = driver.drive(session, lambda: session.turn(PROMPT), result=lambda: _result(session), remove=True)
        code = asyncio.run(work)
        fixed = Path(folder, "stats.py").read_text().splitlines()
    if code == 0:
        if not driver.view:  # which has shown the diff
            diff = difflib.unified_diff(FILES["stats.py"].splitlines(), fixed, "stats.py", "stats.py", lineterm="")
            _tell(driver, "\n".join(["\nWhat reached the working tree:\n", *diff]))
        _tell(driver, "Next: set a provider's key and, in your own repo, try: agent-box run")
    return code


def _result(session: Session) -> ev.Result:
    """Returns the result without undelivered changes. They go with the session, so there is none to diff or apply."""
    result = session.result()
    dropped = {change.path for change in session.pending()}
    return replace(result, changed_files=tuple(path for path in result.changed_files if path not in dropped))


def _tell(driver: CliDriver, text: str, style: str = "") -> None:
    if driver.view:
        driver.view.tell([(text, style)])
    else:
        print(text, end="\n\n", file=sys.stderr)
