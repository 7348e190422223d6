"""What the gate makes of a call's changes and its output."""

import json

import pytest

from agent_box import Answer, UsageError
from tests.support import model_server
from tests.support.core import YES, Answers
from tests.support.model_server import bash, call
from tests.support.project import KEY


def test_a_denied_change_is_rolled_back_even_where_git_ignores_it(core):
    core.commit({"db/001.sql": "kept\n", ".gitignore": "dist/\n"})
    changes = (
        call("write", path="x/../db/001.sql", content="x"),
        bash("rm -r db && echo file > db"),
        bash("mkdir dist && echo x > dist/app.js"),
    )
    look = bash("cat db/001.sql; test -e dist/app.js || touch fine")
    run = core.run(*changes, look, deny=["edit(db/**)", "edit(dist/**)"]).expect("completed")
    *refused, seen = run.server.results
    assert ["denied" in text for text in refused] == [True] * 3 and seen == "kept"
    assert core.git("status", "--porcelain") == "?? fine\n"


def test_a_commands_change_under_an_ask_rule_is_asked_about_afterwards(core):
    user = Answers(YES, Answer(False, "leave it"))
    run = core.run(bash("echo first > .envrc"), bash("echo second > .envrc; touch fine"), approver=user)
    first, second = user.questions
    assert first.done and first.target == ".envrc" and "+first" in first.diff and "+second" in second.diff
    assert "leave it" in run.expect("completed").server.results[1]
    assert core.read(".envrc") == "first\n" and core.has("fine")
    assert core.run(bash("echo third > .envrc")).expect("blocked").result.changed_files == ()


def test_an_interrupted_question_rolls_the_change_back(core):
    run = core.run(bash("touch .envrc fine"), approver=Answers(core.interrupt)).expect("interrupted")
    assert run.result.changed_files == ("fine",)


def test_writing_a_file_that_git_ignores_says_that_it_stays_in_the_sandbox(core):
    core.commit({".gitignore": "*.local\n"})
    run = core.run(call("write", path="settings.local", content="1")).expect("completed")
    assert not core.has("settings.local") and "ignore" in run.server.results[0]


def test_many_calls_stay_within_half_of_a_small_window(core):
    run = core.run(sum([bash("seq 9999")] * 20, model_server.Answer()), context_window=4096).expect("completed")
    results = [event.text for event in run.of("call_finished")]  # the server gets only a summary of them
    assert len(results) == 20 and len("".join(results).encode()) <= 4096 * 4 // 2


def test_passed_variables_are_masked_and_the_key_is_refused(core):
    core.env["TOKEN"] = secret = "s3cret-value"
    passing = [core.policy_file(sandbox={"pass_env": ["TOKEN"]})]
    steps = bash("echo $TOKEN; echo $TOKEN > /tmp/t"), call("read", path="/tmp/t")
    run = core.run(*steps, prompt=f"Use {secret}", policy_files=passing).expect("completed")
    assert run.server.results == ["[masked:TOKEN]", "     1\t[masked:TOKEN]"]
    assert "s3cret" not in json.dumps(core.log(run.session)) + run.server.requests[-1].text
    core.env["TOKEN"] = KEY
    with pytest.raises(UsageError, match="key"):
        core.run(policy_files=passing)
