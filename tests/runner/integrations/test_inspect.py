"""Inspect's own conformance checks against the provider, and the example task."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from inspect_ai.util import SandboxUnavailableError, SandboxUserUnsupportedError
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from agent_box.runner.integrations.inspect_sandbox import AgentBoxEnvironment
from tests.runner.api.helpers import kill, leftovers

pytestmark = pytest.mark.anyio

EXAMPLE = Path(__file__).parents[3] / "examples/inspect/count_lines.py"
NEED_ROOT = {
    "test_exec_as_user": "needs root, to add a second user, and commands run as each",
    "test_read_file_as_user": "needs root, to add a second user, and files read as each",
    "test_write_file_as_user": "needs root, to add a second user, and files written as each",
}
EVALUATE = """
import json, sys
from inspect_ai import eval
from inspect_ai.model import ModelOutput, ModelUsage, get_model

outputs = [
    ModelOutput.for_tool_call("mockllm/model", "bash", {"command": "wc -l < fruit.txt; whoami"}),
    ModelOutput.from_content("mockllm/model", "3"),
]
for output in outputs:
    output.usage = ModelUsage()  # or Inspect would download a tokeniser to count with
model = get_model("mockllm/model", custom_outputs=outputs)
[log] = eval(sys.argv[1], model=model, sandbox=("agent-box", sys.argv[2]), display="none")
assert log.status == "success", log.error
[sample] = log.samples
print(json.dumps([[each.text for each in sample.messages if each.role == "tool"], sample.scores["includes"].value]))
"""


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGENT_BOX_HOME", str(folder := tmp_path_factory.mktemp("home")))
        yield folder


@pytest.fixture(scope="module")
async def shared(image, home):
    environments = await AgentBoxEnvironment.sample_init("checks", image, {})
    yield environments["default"]
    await AgentBoxEnvironment.sample_cleanup("checks", image, environments, False)
    assert not leftovers(home)


@pytest.fixture
async def sandbox_env(request, shared):
    if reason := NEED_ROOT.get(request.node.originalname):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=SandboxUserUnsupportedError, strict=True))
    return shared


async def test_a_missing_program_is_a_failed_command(sandbox_env):
    result = await sandbox_env.exec(["no-such-program"])
    assert (result.success, result.returncode) == (False, 127) and "no-such-program" in result.stderr


async def test_a_dead_container_is_unavailable(image, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_BOX_HOME", str(tmp_path))
    environments = await AgentBoxEnvironment.sample_init("dead", image, {})
    try:
        kill(tmp_path)
        with pytest.raises(SandboxUnavailableError):
            await environments["default"].exec(["true"])
    finally:
        await AgentBoxEnvironment.sample_cleanup("dead", image, environments, True)
    assert not leftovers(tmp_path)


@pytest.mark.slow
def test_the_example_runs_with_its_files_and_set_up(image, tmp_path):
    """In a process of its own, where only the entry point can have told Inspect of the provider."""
    env = os.environ | dict.fromkeys(("AGENT_BOX_HOME", "INSPECT_LOG_DIR", "XDG_DATA_HOME"), str(tmp_path))
    command = [sys.executable, "-c", EVALUATE, EXAMPLE.name, image]
    done = subprocess.run(command, env=env, cwd=EXAMPLE.parent, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [["3\nagent\n"], "C"]
    assert not leftovers(tmp_path)
