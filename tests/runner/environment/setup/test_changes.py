"""What a resume keeps when the image or set-up has changed."""

import pytest

from agent_box import Answer
from tests.support.core import YES, Answers
from tests.support.model_server import bash

LOOK = bash("cat /home/agent/note")


def started(core):
    return core.run(bash("echo kept > /home/agent/note"), policy_files=policy(core, "one")).session


def policy(core, word):
    return [core.policy_file(sandbox={"setup": [f"echo {word} > /home/agent/made"]})]


def test_another_image_keeps_the_home_folder_and_says_so_once(core):
    session = started(core)
    run = core.resume(session, LOOK, image="other")
    assert run.server.results[-1] == "kept" and "--rebuild" in run.notices and not run.of("set_up_finished")
    assert "--rebuild" not in core.resume(session, image="other").notices


@pytest.mark.parametrize(("answer", "kept"), [(YES, False), (Answer(False), True)])
def test_a_changed_set_up_asks_before_anything_goes(core, answer, kept):
    approver = Answers(answer)
    run = core.resume(started(core), LOOK, policy_files=policy(core, "two"), approver=approver).expect("completed")
    assert [question.tool for question in approver.questions] == ["setup"]
    assert (run.server.results[-1] == "kept") == kept != bool(run.of("set_up_finished"))
    core.replay(run.session).expect("completed")


def test_with_nobody_to_ask_the_loss_is_named(core):
    run = core.resume(started(core), policy_files=policy(core, "two")).expect("completed")
    assert "without the home folder" in run.notices and run.of("set_up_finished")
