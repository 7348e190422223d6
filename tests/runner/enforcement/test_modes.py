"""What each mode allows, and what an approver is asked."""

from agent_box import Answer
from tests.support.core import YES, Answers
from tests.support.model_server import bash, call, say

EDIT = call("edit", path="README.md", old_string="scratch", new_string="real")
READ = call("read", path="README.md")


def test_read_only_offers_no_writing_and_a_command_cannot_write(core):
    run = core.run(call("write", path="a", content="x"), bash("touch b"), mode="read-only").expect("completed")
    assert run.server.requests[0].tools == ["bash", "job", "read", "grep", "glob", "delegate"]
    write, touch = run.server.results
    assert "denied" in write and "Read-only file system" in touch
    assert [denial.tool for denial in run.result.denials] == ["write"] and run.result.changed_files == ()


def test_the_default_mode_reads_freely_and_is_blocked_without_an_approver(core):
    run = core.run(READ, EDIT, bash("touch a"), say("Stuck."), mode=None).expect("blocked")
    assert ["denied" in text for text in run.server.results] == [False, True, True]
    assert [(each.tool, each.target) for each in run.result.denials] == [("edit", "README.md"), ("bash", "touch a")]
    assert run.result.text == "Stuck." and "--allow" in run.result.error and run.result.changed_files == ()


def test_edit_mode_edits_but_asks_for_commands_and_a_blocked_turn_keeps_its_changes(core):
    run = core.run(EDIT, bash("touch a"), READ, mode="edit").expect("blocked")
    assert "denied" in run.server.results[1] and "A real project" in run.server.results[2]
    assert run.result.changed_files == ("README.md",) and core.git("status", "--porcelain") == ""


def test_the_approver_sees_the_command_or_the_diff_and_is_obeyed(core):
    user = Answers(YES, YES, Answer(False, "use make"))
    run = core.run(bash("touch yes"), EDIT, bash("touch no"), mode="ask", approver=user).expect("completed")
    assert [question.target for question in user.questions] == ["touch yes", "README.md", "touch no"]
    assert "-# A scratch project\n+# A real project" in user.questions[1].diff
    assert "denied" in run.server.results[2] and "use make" in run.server.results[2]
    assert core.git("status", "--porcelain") == " M README.md\n?? yes\n"


def test_an_interrupt_at_the_question_runs_nothing(core):
    run = core.run(bash("touch a"), mode="ask", approver=Answers(core.interrupt)).expect("interrupted")
    (finished,) = run.of("call_finished")
    assert "never started" in finished.text and run.result.changed_files == ()


def test_always_is_saved_outside_the_repo_for_later_sessions(core):
    user = Answers(Answer(True, always=True))
    core.run(bash("ls && mkdir a && touch a/b"), bash("touch c"), mode="ask", approver=user).expect("completed")
    assert [question.always for question in user.questions] == [("bash(mkdir *)", "bash(touch *)")]
    core.run(bash("touch d"), mode="ask").expect("completed")
    assert core.git("status", "--porcelain") == "?? a/\n?? c\n?? d\n"
    user = Answers(YES)
    core.run(bash("touch e"), mode="ask", approver=user, policy_files=[core.policy_file(ask=["bash(touch *)"])])
    assert [question.always for question in user.questions] == [()]


def test_a_switch_of_mode_binds_the_next_turn(core):
    async def talk(session):
        await session.turn("One.")
        await session.switch(mode="read-only")
        await session.turn("Two.")

    run = core.converse(talk, bash("touch a"), say("Made."), bash("ls; touch b")).expect("completed")
    assert run.server.results[1].startswith("README.md\na\n") and "Read-only" in run.server.results[1]
    assert core.git("status", "--porcelain") == "?? a\n"
