import pytest

from agent_box.runner.environment import start
from tests.support.core import YES, Answers
from tests.support.model_server import bash, say


def starting(core, *commands, sandbox=None, **keys):
    return [core.policy_file(sandbox={"start": list(commands), **(sandbox or {})}, **keys)]


def told(run):
    return "\n".join(event.text for event in run.of("message_added") if event.source == "context")


def test_its_changes_are_seen_but_never_delivered_and_replay(core):
    core.commit({"a.txt": "a\n", ".gitignore": "*.pid\n"})
    files = starting(core, "echo up >> log.txt; echo 1 > x.pid", "echo up >> a.txt")
    run = core.run(bash("cat log.txt a.txt; touch mine"), say("Done."), policy_files=files).expect("completed")
    assert run.server.results == ["up\na\nup"] and not run.notices
    assert run.result.changed_files == ("mine",) and core.read("a.txt") == "a\n" and not core.has("log.txt")
    again = core.resume(run.session, bash("cat log.txt"), say("Done.")).expect("completed")
    assert again.server.results[-1] == "up\nup" and not core.has("log.txt")
    core.replay(run.session, strict=True).expect("completed")
    core.undo(run.session, to=0)
    assert not core.has("mine") and core.read("a.txt") == "a\n"
    core.resume(run.session, bash("true"), say("Done.")).expect("completed")
    assert not core.git("status", "--porcelain").strip()


def test_a_failure_is_told_to_both_and_stops_nothing(core):
    files = starting(core, "echo no database; exit 3", "touch next")
    run = core.run(bash("ls next"), say("Done."), policy_files=files).expect("completed")
    for text in (run.notices, told(run)):
        assert "exit code 3" in text and "no database" in text
    assert run.server.results == ["next"]
    core.replay(run.session, strict=True).expect("completed")


def test_one_that_never_returns_goes_on_in_the_background(core, monkeypatch):
    monkeypatch.setattr(start, "WAIT_SECONDS", 0)
    run = core.run(bash("true"), say("Done."), policy_files=starting(core, "sleep 600")).expect("completed")
    assert "`sleep 600` goes on in the background" in told(run) and "failed" not in run.notices


@pytest.mark.parametrize("verdict", ["deny", "ask"])
def test_its_changes_pass_the_path_rules(core, verdict):
    files = starting(core, "touch kept locked", **{verdict: ["edit(locked)"]})
    run = core.run(bash("ls"), say("Done."), policy_files=files).expect("completed")
    assert "kept" in run.server.results[0] and "locked" not in run.server.results[0]
    assert "locked was denied and rolled back" in run.notices
    core.replay(run.session, strict=True).expect("completed")


def test_it_has_the_agents_variables_and_not_set_ups(core):
    core.env |= {"FOR_SET_UP": "1st", "FOR_AGENT": "second-secret"}  # the fake can't scrub a longer first
    sandbox = {"setup": ["true"], "setup_env": ["FOR_SET_UP"], "pass_env": ["FOR_AGENT"]}
    files = starting(core, 'echo "<$FOR_SET_UP><$FOR_AGENT>"; false', sandbox=sandbox)
    run = core.run(say("Done."), policy_files=files).expect("completed")
    assert "<><" in run.notices and "<><>" not in run.notices and "second-secret" not in run.notices + told(run)


def test_it_runs_again_after_a_death_and_takes_none_of_the_agents_work(core):
    files = starting(core, "echo up > /tmp/state")
    calls = bash("touch mine; sleep 600"), bash("cat /tmp/state")
    run = core.run(*calls, say("Done."), policy_files=files, on_sleep=core.engine.kill).expect("completed")
    assert run.server.results[1] == "up" and run.result.changed_files == ("mine",)


def test_it_runs_once_for_a_container_whatever_the_settings(core):
    async def talk(session):
        await session.turn("One.")
        await session.switch(mode="ask")
        await session.turn("Two.")

    options = {"policy_files": starting(core, "echo up >> ~/count"), "approver": Answers(YES)}
    run = core.converse(talk, say("One."), bash("cat ~/count; true > ~/x"), say("Two."), **options)
    assert run.server.results == ["up"]


def test_a_file_of_its_own_that_the_agent_names_is_the_agents(core):
    files = starting(core, "echo a > made.txt")
    core.run(bash("echo b >> made.txt"), say("Done."), policy_files=files).expect("completed")
    assert core.read("made.txt") == "a\nb\n"


def test_it_is_told_when_it_overwrites_the_agents_work_and_that_work_is_still_delivered(core):
    core.commit({"a.txt": "a\n"})
    files = starting(core, "echo a > a.txt")
    run = core.run(bash("echo work > a.txt"), say("Done."), policy_files=files, changes="keep").expect("completed")
    again = core.resume(run.session, say("Done."), changes="apply").expect("completed")
    assert "undelivered work: a.txt" in again.notices and "undelivered work: a.txt" in told(again)
    assert not run.notices and core.read("a.txt") == "work\n"


def test_a_failure_is_quoted_without_its_colours(core):
    files = starting(core, "cat colours; exit 3")
    core.commit({"colours": "\x1b[31mno database\x1b[0m\n"})
    run = core.run(bash("true"), say("Done."), policy_files=files).expect("completed")
    assert "ends with:\nno database" in run.notices and "[0m" not in run.notices
