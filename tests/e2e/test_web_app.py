import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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
