"""A denied file does not reach the agent as a product of set-up."""

import pytest

from tests.support.model_server import bash

SETUP = ["mkdir build; cat key > build/copy; cat key > ~/copy; cat key > copy; echo made > made"]
LOOK = bash("cat build/copy ~/copy copy made")
DENY = ["read(/key)"]


@pytest.fixture(autouse=True)
def repo(core):
    core.commit({"key": "hunter2\n", ".gitignore": "build/\n"})


def cached(run):
    return [event.cached for event in run.of("set_up_finished")]


def test_the_cache_is_shared_only_under_the_same_rules(core):
    runs = [core.run(LOOK, setup=SETUP, deny=deny).expect("completed") for deny in ([], DENY, DENY, [])]
    assert [cached(run) for run in runs] == [[False], [False], [True], [True]]
    assert ["hunter2" in run.server.results[0] for run in runs] == [True, False, False, True]


def test_a_replay_under_a_new_rule_does_not_use_the_old_cache(core):
    first = core.run(bash("true"), setup=SETUP).expect("completed")
    assert cached(core.replay(first.session, deny=DENY)) == [False]


@pytest.mark.parametrize("lose_volumes", [False, True])
def test_a_rule_that_is_added_on_resume_removes_the_copies(core, lose_volumes):
    first = core.run(bash("echo mine > work"), setup=SETUP, changes="keep").expect("completed")
    if lose_volumes:
        core.engine.lose_volumes()
    again = core.resume(first.session, LOOK, deny=DENY).expect("completed")
    assert again.server.results[-1] == "made" and "now denies: key" in again.notices
    assert again.result.changed_files == ("work",)
    core.undo(first.session, to=1)
    later = core.resume(first.session, LOOK).expect("completed")
    assert later.server.results[-1] == "made" and not cached(later)


def test_volumes_are_kept_if_set_up_saw_nothing_that_is_denied(core):
    first = core.run(bash("echo mine > ~/kept"), setup=SETUP, deny=DENY).expect("completed")
    again = core.resume(first.session, bash("cat ~/kept"), deny=["read(.env)"]).expect("completed")
    assert again.server.results[-1] == "mine" and not cached(again)


def test_a_resume_that_added_the_rule_replays(core):
    first = core.run(bash("echo a > w"), setup=SETUP)
    core.resume(first.session, LOOK, deny=DENY)
    core.replay(first.session).expect("completed")


def test_a_new_rule_also_binds_the_resume_of_a_killed_runner(core):
    first = core.run(bash("echo a > w"), setup=SETUP, changes="keep")
    log = core.home / "sessions" / first.session / "events.jsonl"
    kinds = [event["type"] for event in core.log(first.session)]
    log.write_text("".join(log.read_text().splitlines(keepends=True)[: kinds.index("call_started") + 1]))
    again = core.resume(first.session, bash("cat build/copy ~/copy copy made w"), deny=DENY)
    assert again.server.results[-1] == "made\na"
