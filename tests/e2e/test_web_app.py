import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import images
from tests.support.model_server import bash, call

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "web-app"
GUESTS = "<li>First guest</li><li>Second guest</li>"


def test_the_example_tests_sees_serves_installs_and_keeps_its_data(project, full_image):
    shutil.copytree(EXAMPLE, project.repo, dirs_exist_ok=True)
    project.commit({})
    env = project.env | {"AGENT_BOX_IMAGE": full_image}
    done = subprocess.run(
        [sys.executable, project.repo / "tour.py"], env=env, capture_output=True, text=True, timeout=1200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    _, tests, _, picture, seen, _, tree, installed, fetched, resumed, status = done.stdout.splitlines()
    assert "1 passed" in tests and "640x" in picture and seen.startswith("completed I was shown")
    assert tree.endswith("policy.yaml") and installed == "completed tree is there."
    assert GUESTS in fetched and GUESTS in resumed and status == "completed"
    assert project.containers() == project.volumes() == []


def questions_in_ask_mode(project, full_image, preferred):
    """Works on the example at a terminal, and counts the questions. Each gets `preferred` if that is offered."""
    shutil.copytree(EXAMPLE, project.repo, dirs_exist_ok=True)
    project.commit({})
    project.env["AGENT_BOX_IMAGE"] = full_image
    recipe = (EXAMPLE / "postgres.Dockerfile").read_text()
    images.docker("build", "-t", "agent-box-example-postgres", "--build-arg", f"BASE={full_image}", "-", stdin=recipe)
    tests = bash("/usr/bin/python3 -m pytest -q -p no:cacheprovider")
    run = project.terminal(
        tests,
        call("edit", path="guestbook.py", old_string="<h1>Guest book", new_string="<h1>Our guests"),
        call("write", path="NOTES.md", content="The heading has changed.\n"),
        tests,
        bash("chromium --headless --no-sandbox --screenshot=/tmp/page.png http://web:5000"),
        call("read", path="/tmp/page.png"),
        call("install", packages=["tree"]),
        bash("tree --noreport > FILES.txt"),
        bash("curl -s http://web:5000"),
        flags=["--policy", ".agent-box/policy.yaml"],
    )
    asked = 0
    while run.child.expect([r"Allow\?.*= no: ", r"Session \w+: "], timeout=1200) == 0:
        run.child.send(preferred if f"{preferred} = " in run.child.after else "y")
        asked += 1
    assert run.expect(0) and project.has("FILES.txt") and "Our guests" in run.server.results[-1]
    return asked


def test_answers_for_the_session_leave_two_questions(project, full_image):
    assert questions_in_ask_mode(project, full_image, "s") == 2
