"""A limit on the size of the runner's files stands in for a full disk, which only root could mount."""

import resource
import threading

import pytest

from tests.e2e.helpers import sentence
from tests.support.model_server import bash, say

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit a running process")
@pytest.mark.parametrize(
    ("too_much", "lines"),
    [(bash("seq 30000 > b"), 30_000), (bash("seq 200000 > b"), 200_000), (say("word " * 20_000), 0)],
    ids=["the database", "a large file", "the log"],
)
def test_a_full_disk_stops_the_run_and_it_resumes(project, too_much, lines):
    started = threading.Event()

    def fill(_):
        started.wait()
        resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (64_000, 64_000))
        return too_much

    run = project.start(bash("echo one > a"), fill)
    started.set()
    run.expect(7, "sandbox_error")
    assert f"resume session {run.session}" in sentence(run) and not project.has("a")
    project.resume(run.session, bash("touch b"), prompt=None).expect(0, "completed")
    assert project.read("a") == "one\n" and project.read("b").count("\n") == lines
