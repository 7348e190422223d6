"""Follows docs/getting-started.md: each of its commands is run, in order, and shows what the page says."""

import re
import shlex
import sys
from pathlib import Path

import pexpect
import yaml

from tests.support.model_server import call, say
from tests.support.project import KEY

PAGE = (Path(__file__).parents[2] / "docs/getting-started.md").read_text()
POLICY = ".agent-box/policy.yaml"
PACKAGE = {
    "pyproject.toml": '[build-system]\nrequires = ["setuptools"]\n\n[project]\nname = "calc"\nversion = "1"\n',
    "calc.py": "def add(a, b):\n    return a + b\n",
    "tests/test_other.py": "import pytest\n",
}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_a_newcomer_gets_to_a_first_policy(project):
    lines = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("agent-box ")]
    doctor, init, run, diff, undo, resume, trust, explain = (shlex.split(line, comments=True)[1:] for line in lines)
    proposal, decision = blocks("text")
    project.commit(PACKAGE)
    image = project.env["AGENT_BOX_IMAGE"]

    project.env["ANTHROPIC_API_KEY"] = KEY  # which `doctor` only looks for
    assert {line.split()[0] for line in project.cli(*doctor).expect(0).stdout.splitlines()} <= {"ok", "note"}

    del project.env["AGENT_BOX_IMAGE"]
    done = project.cli(*init).expect(0)
    assert (done.stdout + done.stderr).split() == proposal.split()
    starter = project.read(POLICY)
    project.write({POLICY: "mode: ask\n"})  # the starter's image and packages would need registries
    project.env["AGENT_BOX_IMAGE"] = image

    write = call("write", path="tests/test_add.py", content="from calc import add\n")
    task = project.terminal(write, say("Added."), command=run, prompt=None, mode=None, output=None)
    task.child.expect("Allow")
    task.child.send("y")
    task.expect(0)
    assert "tests/test_add.py" in project.git("status", "--short")
    assert "+from calc import add" in project.cli(*diff).expect(0).stdout
    project.cli(*undo).expect(0)
    assert not project.has("tests/test_add.py")
    again = project.terminal(say("Done."), command=resume, prompt=None, mode=None, output=None).expect(0)
    assert resume[-1] in again.server.requests[0].text

    for rule in re.findall(r"`([^`]+)`", re.search(r"remove the `#` before (.*?)\. Put", PAGE, re.DOTALL)[1]):
        starter, count = re.subn(rf"#((?:- )?{re.escape(rule)})", r"\1", starter)
        assert count == 1, rule
    project.write({POLICY: starter})
    (edited,) = map(yaml.safe_load, blocks("yaml"))
    assert {key: yaml.safe_load(starter)[key] for key in edited} == edited
    project.cli(*trust).expect(0)
    assert project.cli(*explain).stdout == decision


def test_init_breaks_its_lines_between_words_at_a_terminal(project):
    project.commit(PACKAGE)
    piped = project.cli("init").expect(0)
    (project.repo / POLICY).unlink()
    command = str(Path(sys.executable).with_name("agent-box"))
    shown = pexpect.spawn(command, ["init"], cwd=project.repo, env=project.env, dimensions=(24, 50)).read().decode()
    assert max(map(len, shown.splitlines())) <= 50
    assert sorted(shown.split()) == sorted((piped.stdout + piped.stderr).split())
