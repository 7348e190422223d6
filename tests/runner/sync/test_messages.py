import pytest

from agent_box import PolicyError, UsageError
from agent_box.runner.sync.branch.message import as_body, subject_of
from agent_box.runner.workflows.slash import Commands
from tests.support.model_server import bash, say


class Quiet(Commands):
    _say = _list = _show_changes = staticmethod(print)


def message(core, branch="work"):
    return core.git("log", "-1", "--format=%B", branch).rpartition("\n\nAgent-Box-Session: ")[0]


@pytest.mark.parametrize(
    ("statuses", "subject"),
    [
        ({"b": "A", "src/a": "M", "c": "A", "d": "D", "e": "T"}, "Update src/a and e; add b and c; remove d"),
        ({f"{'deep/' * 20}a.py": "R"}, "Move a.py"),
        ({f"src/app/{n}/part.py": "M" for n in range(30)}, "Update 30 files in src/app"),
        ({"x" * 80: "A", "y/z": "D"}, "Add 1 file; remove 1 file"),
        ({"a\nb\x1b\udce9": "A"}, r"Add a\nb\x1b\udce9"),
    ],
)
def test_a_subject_is_as_exact_as_fits(statuses, subject):
    assert subject_of(statuses) == subject


def test_a_body_is_bounded_and_holds_no_patch():
    assert as_body("One.\r\n\x1b[31m---\ndiff --git a b") == "One.\n ---\n diff --git a b"
    long = as_body("word " * 10_000)
    assert len(long) <= 4000 and max(map(len, long.split("\n"))) <= 72


def test_the_default_describes_the_change_and_not_the_prompt(core):
    async def talk(session):
        for prompt in ("Fix it.", "Why?", "Rename it."):
            await session.turn(prompt)

    core.env["TOKEN"] = "hunter2-secret"
    core.commit({"old": "x\n"})
    policy = core.policy_file(sandbox={"pass_env": ["TOKEN"]})
    script = (
        bash("touch a"),
        say("Made a with hunter2-secret."),
        say("Because."),
        bash("rm old; echo x > new"),
        say('{"a": 1}'),
    )
    core.converse(talk, *script, branch="work", policy_files=[policy]).expect("completed")
    assert message(core) == "Add a; move new\n\nMade a with [masked:TOKEN]."


def test_a_message_outlasts_a_resume_but_not_a_fork_and_a_new_one_rewords(core):
    session = core.run(bash("touch a"), say("Done."), branch="work", message="Mark it\r\n\r\n#1 é").session
    run = core.resume(session, bash("touch b"), say("Done."))
    assert "commit nothing yourself" in run.server.requests[0].text
    assert message(core) == "Mark it\n\n#1 é"
    core.resume(session, say("Nothing to do."), message="Reworded")
    assert message(core) == "Reworded"
    core.fork(session, say("Nothing to do."), branch="other")
    assert message(core, "other").startswith("Add a and b\n")


def test_the_slash_command_takes_a_message(core):
    async def talk(session):
        await session.turn("Go.")
        await Quiet(session).table["/branch"].perform('work -m "Don\'t use -m"')

    core.converse(talk, bash("touch a"), say("Done."), changes="keep")
    assert message(core) == "Don't use -m"


def test_a_task_makes_its_message_of_its_values(core):
    task = {"message": "Fix {{ fix.json.what }}", "steps": [{"id": "fix", "agent": "Fix it."}]}
    core.task(task, bash("touch a"), say('{"what": "the median"}'), branch="work").expect("completed")
    assert message(core) == "Fix the median"
    run = core.task(task, bash("touch a"), say("{}"), branch="other").expect("completed")
    assert message(core, "other") == "Add a" and "there is no fix.json.what" in run.notices
    with pytest.raises(PolicyError, match="did you mean fix"):
        core.task(task | {"message": "{{ fixx.output }}"})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"message": "Add it"}, "for --changes branch"),
        ({"message": " \x1b\n", "changes": "branch"}, "is empty"),
        ({"message": "x" * 70_000, "changes": "branch"}, "shorten it"),
    ],
)
def test_a_message_that_cannot_be_used_is_refused(core, settings, cause):
    with pytest.raises(UsageError, match=cause):
        core.run(**settings)
