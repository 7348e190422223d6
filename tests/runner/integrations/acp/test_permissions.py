"""Questions, modes and trust in an editor."""

import asyncio

import pytest
from acp import RequestError, schema

from tests.support.editor import diffs, in_editor, words
from tests.support.model_server import bash, call, say


def go(editor):
    return editor.say("Go.")


def test_a_question_shows_the_whole_command_on_the_calls_card(core):
    command = f"touch a; echo {'x' * 300} '```\u202e'"
    editor = in_editor(core, go, bash(command), bash("touch b"), say("Done."), mode="ask", choices=["yes", "no"])
    (asked, options), _ = editor.questions
    assert command.replace("\u202e", "\\u202e") + "\n````" in words(asked)
    assert asked["tool_call_id"] == editor.cards()[0]["tool_call_id"] and asked["kind"] == "execute"
    assert options["yes"].kind == "allow_once" and options["no"].kind == "reject_once"
    assert [status for _, status in editor.titles()] == ["completed", "failed"] and core.has("a") and not core.has("b")


def test_an_edit_is_asked_with_its_diff_and_can_be_allowed_for_the_session(core):
    script = (
        call("edit", path="README.md", old_string="scratch", new_string="fine"),
        call("write", path="b", content=""),
    )
    editor = in_editor(core, go, *script, say("Done."), mode="ask", choices=["session"])
    assert diffs(editor.questions[0][0]) == [(f"{core.repo}/README.md", "# A scratch project\n", "# A fine project\n")]
    assert core.has("b") and [each.current_mode_id for each in editor.of("current_mode_update")] == ["edit"]


def test_always_holds_for_the_next_session(core):
    editor = in_editor(core, go, bash("touch a"), say("Done."), mode="ask", choices=["always"])
    assert "bash(touch" in editor.questions[0][1]["always"].name
    assert in_editor(core, go, bash("touch a"), say("Done."), mode="ask").titles() == [("bash touch a", "completed")]


def test_an_effect_is_asked_on_a_card_of_its_own_and_rolled_back(core):
    editor = in_editor(core, go, bash("echo hi > a"), say("Done."), mode="ask", approve="effects", choices=["no"])
    assert "+hi" in words(editor.questions[0][0]) and not core.has("a")
    assert editor.titles() == [("bash echo hi > a", "failed"), ("Keep the change to a", "failed")]


async def dismiss():
    return schema.DeniedOutcome(outcome="cancelled")


async def fail():
    raise RequestError.internal_error()


@pytest.mark.parametrize("choice", ["allow", dismiss, fail])
def test_only_an_offered_yes_allows(core, choice):
    editor = in_editor(core, go, bash("touch a"), then=lambda _: say("Done."), mode="ask", choices=[choice])
    assert editor.titles() == [("bash touch a", "failed")] and not core.has("a")


def test_cancel_ends_a_turn_whose_question_is_never_answered(core):
    async def work(editor):
        async def cancel():
            await editor.agent.cancel(session_id=editor.session)
            await asyncio.Event().wait()

        editor.choices = [cancel]
        assert await editor.say("Go.") == "cancelled"

    assert in_editor(core, work, bash("touch a"), mode="ask").titles() == [("bash touch a", "failed")]


@pytest.mark.parametrize("choice", ["yes", "no"])
def test_a_plan_is_read_only_and_carried_out_on_a_yes(core, choice):
    script = call("write", path="early", content=""), say("The plan."), bash("touch a"), say("Done.")
    editor = in_editor(core, lambda editor: editor.say("/plan add a"), *script, choices=[choice])
    assert editor.questions[0][0]["kind"] == "switch_mode" and not core.has("early")
    assert core.has("a") == (choice == "yes")


def test_the_menus_set_the_mode_and_what_is_approved(core):
    async def work(editor):
        opened = await editor.new()
        assert opened.modes.current_mode_id == "auto" and len(opened.modes.available_modes) == 4
        await editor.agent.set_session_mode(session_id=editor.session, mode_id="ask")
        now = await editor.agent.set_config_option(session_id=editor.session, config_id="approve", value="effects")
        assert [each.current_value for each in now.config_options] == ["ask", "effects"]
        for name, value in (("mode", "wild"), ("colour", "red"), ("mode", True)):
            with pytest.raises(RequestError, match="choose from"):
                await editor.agent.set_config_option(session_id=editor.session, config_id=name, value=value)
        await editor.say("Go.")

    editor = in_editor(core, work, bash("touch a"), say("Done."), choices=["yes"])
    assert editor.questions[0][0]["title"] == "Keep the change to a"


def test_during_a_turn_a_freer_mode_waits_and_a_stricter_one_stops_it(core):
    async def work(editor):
        async def loosen():
            await editor.agent.set_session_mode(session_id=editor.session, mode_id="auto")
            return schema.AllowedOutcome(option_id="yes", outcome="selected")

        editor.choices = [loosen, "yes"]
        await editor.say("One.")
        assert "takes effect when this turn ends" in editor.text()
        turn = asyncio.ensure_future(editor.say("Two."))
        await editor.until(lambda: ("bash sleep 600", "in_progress") in editor.titles())
        await editor.agent.set_session_mode(session_id=editor.session, mode_id="read-only")
        assert await turn == "cancelled"
        await editor.say("Three.")

    script = bash("touch a"), bash("touch b"), say("Done."), bash("sleep 600"), call("write", path="c", content="")
    editor = in_editor(core, work, *script, say("Done."), mode="ask")
    assert not core.has("c") and editor.of("current_mode_update")[-1].current_mode_id == "read-only"


def ticked(trust):
    return schema.AcceptElicitationResponse(action="accept", content={"trust": trust})


@pytest.mark.parametrize("form", [None, ticked(False), schema.DeclineElicitationResponse(action="decline")])
def test_a_policy_that_is_not_trusted_is_refused_with_what_it_widens(core, form):
    core.commit({".agent-box/policy.yaml": "allow: ['bash(make *)']"})

    async def work(editor):
        with pytest.raises(RequestError, match=r"(?s)agent-box trust.*bash\(make \*\)"):
            await editor.new()

    editor = in_editor(core, work, form=form)
    assert not editor.questions and len(editor.forms) == bool(form)


def test_a_form_gives_trust(core):
    core.commit({".agent-box/policy.yaml": "allow: ['bash(touch *)']"})
    editor = in_editor(core, go, bash("touch a"), say("Done."), mode="ask", form=ticked(True))
    assert "bash(touch *)" in editor.forms[0] and core.has("a")
    core.run(say("Trusted here too.")).expect("completed")
