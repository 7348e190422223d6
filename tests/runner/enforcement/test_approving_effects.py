import time

import pytest

from agent_box import Answer, PolicyError
from tests.support.core import YES, Answers
from tests.support.model_server import after, bash, call, say

FOR_THE_SESSION = Answer(True, session=True)


def write(path):
    return call("write", path=path, content="x\n")


def organisation(core, text):
    (core.folder / "organisation.yaml").write_text(text)
    core.env["AGENT_BOX_SYSTEM_POLICY"] = str(core.folder / "organisation.yaml")


def test_only_what_changed_is_asked_about_and_a_no_rolls_it_back(core):
    approver = Answers(YES, Answer(False, "not that"))
    script = bash("touch /tmp/scratch"), bash("echo one > a"), bash("echo two > b"), bash("ls")
    run = core.run(*script, mode="ask", approve="effects", approver=approver).expect("completed")
    assert [(each.target, each.done, each.session) for each in approver.questions] == [(n, True, "edit") for n in "ab"]
    assert "+one" in approver.questions[0].diff and "not that" in run.server.results[2]
    assert run.server.results[3] == "README.md\na" and run.result.changed_files == ("a",)
    core.replay(run.session, strict=True).expect("completed")


def test_with_nobody_to_ask_it_is_rolled_back_and_blocked(core):
    run = core.run(bash("touch a"), bash("ls"), mode="ask", approve="effects").expect("blocked")
    assert run.server.results[1] == "README.md" and not core.has("a")


def test_rules_still_bind_and_what_they_allow_is_not_asked_about(core):
    policy = core.policy_file(
        approve="effects", allow=["bash(touch a)", "edit(b)"], ask=["bash(mkdir *)"], deny=["edit(c)"]
    )
    approver = Answers(YES, YES)
    script = bash("touch a"), bash("touch b c"), bash("mkdir d"), bash("touch a; touch e")
    run = core.run(*script, mode="ask", policy_files=[policy], approver=approver)
    assert [each.target for each in approver.questions] == ["mkdir d", "e"] and run.result.changed_files == (
        "a",
        "b",
        "e",
    )


def test_in_edit_mode_nothing_is_asked_but_what_runs_on_the_host(core):
    approver = Answers(Answer(False))
    run = core.run(bash("touch a .envrc"), mode="edit", approve="effects", approver=approver)
    assert run.result.changed_files == ("a",) and approver.questions[0].session is None


def test_two_answers_for_the_session_end_the_questions_and_last_through_a_resume(core):
    approver = Answers(FOR_THE_SESSION, FOR_THE_SESSION)
    script = bash("mkdir /tmp/x"), bash("touch a"), bash("touch b"), write("c")
    run = core.run(*script, mode="ask", approver=approver).expect("completed")
    assert [each.session for each in approver.questions] == ["effects", "edit"]
    core.resume(run.session, bash("touch d"), mode=None).expect("completed")
    core.replay(run.session).expect("completed")
    core.run(bash("touch e"), mode="ask").expect("blocked")
    core.resume(run.session, bash("touch f"), mode="ask").expect("blocked")


@pytest.mark.parametrize(("ceiling", "offers"), [("ask", [None, None]), ("edit", [None, "edit"])])
def test_the_organisations_ceiling_binds_the_flag_and_the_answer(core, ceiling, offers):
    organisation(core, f"max_mode: {ceiling}")
    with pytest.raises(PolicyError, match="max_mode"):
        core.run(mode="ask", approve="effects")
    approver = Answers(FOR_THE_SESSION, YES, YES)
    core.run(bash("touch a"), write("b"), bash("touch c"), mode="ask", approver=approver)
    assert [each.session for each in approver.questions] == [*offers, None]


def test_a_repos_own_policy_needs_trust_for_it(core):
    core.commit({".agent-box/policy.yaml": "approve: Effects"})
    with pytest.raises(PolicyError, match=r"\(approve\)"):
        core.run(mode=None)


def test_a_write_under_tmp_never_asks(core):
    core.run(write("/tmp/try.py"), write("/tmp/r/.git/config"), say("Done."), mode="ask").expect("completed")
    core.run(write("/tmp/../workspace/a"), mode="ask").expect("blocked")


def test_a_job_that_has_ended_does_not_pass_for_an_allowed_command(core):
    script = bash("sleep 0.1; touch late", background=True), after(lambda: time.sleep(0.3), bash("ls"))
    core.run(*script, mode="ask", approve="effects", allow=["bash(ls)"]).expect("blocked")
    assert not core.has("late")


def test_an_answer_outlasts_an_interrupt_and_a_plan_but_not_a_tighter_policy(core):
    script = write("a"), bash("sleep 600")
    options = {"mode": None, "allow": ["bash(sleep *)"], "on_sleep": core.interrupt}
    session = core.run(*script, approver=Answers(FOR_THE_SESSION), **options).expect("interrupted").session

    async def plan_then_write(opened):
        await opened.read_only_turn("Plan.")
        await opened.turn("Go.")

    core.converse(plan_then_write, say("A plan."), write("b"), session=session, mode=None).expect("completed")
    core.commit({".agent-box/policy.yaml": "mode: read-only"})
    assert "write" not in core.resume(session, mode=None).server.requests[0].tools
    assert core.has("b")
