"""An exact command that "always" saved."""

import pytest

from agent_box import Answer
from agent_box.runner.log.events import Decided
from tests.support.core import YES, Answers
from tests.support.model_server import bash


def test_it_is_read_back_by_a_later_session(core):
    command = "rm 'a: #\"\\\n\tb \U0001f600'"
    core.run(bash(command), mode="ask", approver=Answers(Answer(True, always=True))).expect("completed")
    core.run(bash(command), mode="ask").expect("completed")
    core.run(bash("rm README.md"), mode="ask").expect("blocked")


def test_one_that_holds_a_secret_is_not_offered(core):
    core.env["TOKEN"] = "s3cret-value"
    user = Answers(YES)
    files = [core.policy_file(sandbox={"pass_env": ["TOKEN"]})]
    core.run(bash("rm s3cret-value"), mode="ask", approver=user, policy_files=files).expect("completed")
    assert user.questions[0].always == ()


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("rm README.md", "; --allow 'bash(rm README.md)' would permit it"),
        ("""python -c 'open("migrations/1.sql", "w")'""", ""),
        ("rm 'a b'", ""),
        ("rm a\\\nb", ""),
        ("rm " + "a" * 80, ""),
    ],
)
def test_a_denial_suggests_it_only_if_it_is_easy_to_read(core, command, hint):
    run = core.run(bash(command), mode="ask").expect("blocked")
    (decided,) = [event for event in run.events if isinstance(event, Decided)]
    assert decided.reason.endswith(f"there is no terminal to ask at{hint}")
