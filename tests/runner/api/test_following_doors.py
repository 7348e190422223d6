"""The turn's own delivery and the commands take part in following a policy."""

import pytest

from agent_box import Answer
from tests.support.core import YES, Answers
from tests.support.model_server import bash
from tests.support.project import TerminalRun


def kept_hook(core):
    session = core.run(bash("mkdir hooks; touch hooks/pre-commit a"), changes="keep").session
    core.git("config", "core.hooksPath", "hooks")
    return session


@pytest.mark.parametrize(("answer", "status"), [(None, "blocked"), (Answer(False), "completed"), (YES, "completed")])
def test_a_turn_asks_before_it_delivers_an_earlier_change_to_a_hook(core, answer, status):
    run = core.resume(kept_hook(core), changes="apply", approver=Answers(answer)).expect(status)
    assert (core.has("hooks"), core.has("a")) == (answer is YES, answer is not None)
    assert core.replay(run.session, strict=True).result.divergence is None


def test_apply_asks_at_a_terminal(core):
    run = TerminalRun(None, ["apply", kept_hook(core)], core.repo, core.env)
    run.child.expect("Allow")
    run.child.sendline("y")
    run.expect(0).close()
    assert core.has("hooks/pre-commit")


def test_a_deleted_policy_can_be_trusted(core):
    core.write({".agent-box/policy.yaml": "deny: [edit(a)]"})
    session = core.run().session
    (core.repo / ".agent-box/policy.yaml").unlink()
    core.cli("trust").expect(0)
    core.resume(session, bash("touch a"))
    assert core.has("a")
