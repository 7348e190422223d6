"""The host's disk, and the cap on what a session stores."""

import pytest

from agent_box.runner.archive.collect import folder_size
from tests.support.model_server import bash, say


@pytest.mark.slow
def test_a_growing_log_is_stored_once_and_past_the_cap_waits_for_a_higher_one(project):
    project.env["AGENT_BOX_MAX_STORED_MIB"] = "3"
    steps = [bash(f"head -c 75000 /dev/urandom | base64 >> server.log; echo {n}") for n in range(20)]
    run = project.run(*steps, bash("head -c 2M /dev/urandom > large.bin; echo 1 > small")).expect(0)
    assert folder_size(project.home / "stores") < 1.2 * len(project.read("server.log"))
    assert project.has("small") and not project.has("large.bin") and "large.bin" in run.server.results[-1]
    project.env["AGENT_BOX_MAX_STORED_MIB"] = "8"
    project.resume(run.session, say("Nothing to do.")).expect(0)
    assert (project.repo / "large.bin").stat().st_size == 2 * 1024**2
