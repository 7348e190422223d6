"""Replay, through the command. `tests/runner/workflows/replay` has its details."""

import pytest

from tests.support.model_server import bash

pytestmark = pytest.mark.slow


def test_a_replay_diverges_where_a_command_does_and_can_fork_before_that(project):
    first = project.run(bash("touch a"), bash("date +%N > stamp")).expect(0)
    step, what = project.replay(first.session).expect(1, "diverged").result["divergence"].values()
    assert step == 2 and "stamp" in what and f"-{project.read('stamp')}" in what
    fork = project.run(bash("touch c"), command=("replay", first.session, "--live-from", 2), prompt=None).expect(0)
    assert fork.server.requests[0].raw == first.server.requests[1].raw and fork.result["changed_files"] == ["a", "c"]
