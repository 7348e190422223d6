"""`fork`, with real containers."""

import pytest

from tests.e2e.helpers import logged
from tests.support.model_server import bash, say

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("overlay", ["0", "1"])
def test_a_fork_has_set_ups_products_and_outlives_its_origin(project, overlay):
    project.env["AGENT_BOX_OVERLAY"] = overlay
    project.commit({".gitignore": "deps/\n"})
    set_up = ["--setup", "mkdir deps; date +%N > deps/lib; echo tool > ~/tool"]
    first = bash("cat deps/lib; echo 1 > a; git add a; git commit -qm One")
    origin = project.run(first, bash("echo spoilt > deps/lib; echo 2 > b"), flags=set_up).expect(0)
    look = bash("cat deps/lib ~/tool; git status --short")
    fork = project.run(look, command=("fork", origin.session, "--at", 1)).expect(0)
    expected = [origin.server.results[0].split()[0], "tool", "??", "a"]
    assert fork.server.results[-1].split() == expected
    assert "commits and stashes stay" in str(logged(project, fork, "notice"))
    project.cli("rm", origin.session).expect(0)
    assert project.resume(fork.session, look).expect(0).server.results[-1].split() == expected
    assert project.has("b")


def test_without_a_prompt_the_fork_finishes_that_steps_turn(project):
    origin = project.run(bash("echo 1 > a"), say("First.")).expect(0)
    again = project.run(say("Second."), command=("fork", origin.session, "--at", 1), prompt=None).expect(0)
    assert again.result["text"] == "Second."
    waiting = project.run(command=("fork", origin.session), prompt=None).expect(0)
    assert (waiting.result["steps"], project.cli("diff", waiting.session).stdout.count("+1")) == (0, 2)
    assert "--at" in project.run(command=("fork", origin.session, "--at", 9)).expect(2).stderr
    assert "give a prompt" in project.run(command=("fork", origin.session, "--at", 0), prompt=None).expect(2).stderr
    failing = ["--check", "false", "--attempts", 1]
    assert project.run(command=("fork", origin.session), prompt=None, flags=failing).result["status"] == "failed"


@pytest.mark.parametrize("overlay", ["0", "1"])
def test_a_fork_has_the_products_of_its_own_set_up(project, overlay):
    project.env["AGENT_BOX_OVERLAY"] = overlay
    project.commit({"requirements.txt": "1\n"})
    set_up = ["--setup", "cp requirements.txt lock; cp lock second-$(cat lock)"]
    origin = project.run(bash("true"), flags=set_up).expect(0)
    project.commit({"requirements.txt": "2\n"})
    project.run(bash("true"), flags=set_up).expect(0)  # which leaves a base for the new requirements
    fork = project.run(bash("cat lock second-2"), command=("fork", origin.session)).expect(0)
    assert (fork.server.results[-1].split(), fork.result["changed_files"]) == (["2", "2"], [])
    project.cli("replay", fork.session).expect(0)
