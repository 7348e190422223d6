"""Every Python sample in the docs and in examples/python runs as it is printed, in a real container."""

import re
import subprocess
import sys

import pytest

from tests.support.model_server import bash, call, say
from tests.support.project import PATIENCE
from tests.test_docs import ROOT, blocks

FIX = "echo 'N = 2' > calc.py"
REPO = {
    ".gitignore": "__pycache__\n",
    "calc.py": "N = 1\n",
    "test_calc.py": "import unittest, calc\nclass T(unittest.TestCase):\n    def test(_): assert calc.N == 2\n",
}
# For each sample, by some words that only it has: the model's script, a pattern for all that it prints, and `N` after.
CASES = {
    '"fix the failing test"': ([say("Too soon."), bash(FIX)], r"completed \('calc.py',\)\n", 2),
    '"add a cache"': ([bash(FIX), say("Added."), bash("cat calc.py")], r"bash cat calc.py\n", 2),
    "class OnlyCounting": (
        [bash(FIX), call("app__count_words", path="README.md"), lambda seen: say(" ".join(seen.results))],
        r"This call was denied.*only counting is allowed.* 4\n",
        1,
    ),
    '"Push it."': ([], r"git push\n", 1),
    '"Empty the schema."': ([], r"denied: schema.sql\n", 1),
    "class OnlyTouch": ([], r"4\nThis call was denied.*\ncompleted \('counted',\)\n", 1),
    '"add.py"': ([], r"0 added up 42\n", 1),
}
SAMPLES = dict(blocks("python")) | {path.name: path.read_text() for path in sorted(ROOT.glob("examples/python/*.py"))}


def test_samples_and_cases_pair_up():
    found = [[words for words in CASES if words in sample] for sample in SAMPLES.values()]
    assert sorted(found) == sorted([words] for words in CASES)


@pytest.mark.parametrize("place", SAMPLES)
@pytest.mark.slow
def test_a_sample_runs(project, place):
    ((script, printed, number),) = [case for words, case in CASES.items() if words in SAMPLES[place]]
    project.commit(REPO)
    server = project.serve(*script)
    (config := project.folder / "config.yaml").write_text(f"model: openai-compatible/test\nbase_url: {server.url}\n")
    (program := project.folder / "sample.py").write_text(SAMPLES[place])
    done = subprocess.run(
        [sys.executable, program],
        cwd=project.repo,
        env=project.env | {"AGENT_BOX_CONFIG": str(config)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (done.returncode, done.stderr, server.rejected) == (0, "", [])
    assert re.fullmatch(printed, done.stdout, re.DOTALL), done.stdout
    assert project.read("calc.py") == f"N = {number}\n"
