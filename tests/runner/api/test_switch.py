"""What belongs to the invocation outlives a change of settings."""

import asyncio

import pytest

from agent_box import Answer, PolicyError, Session, UsageError, models
from tests.support.core import YES, Answers, skip_time
from tests.support.model_server import bash, say

MODES = ["read-only", "edit"]  # the first needs a new container, and the second does not


class Talker:
    """A caller's own model, at 60 cents a reply."""

    info = models.ModelInfo("mine", "talker", price=lambda usage: 0.6)

    def __init__(self, act=None):
        self.closings = 0
        self._act = act

    async def stream(self, request):
        assert not self.closings, "asked after it was closed"
        if self._act:
            yield await self._act()
        for chunk in (models.TextChunk("Hello."), models.Usage(input_tokens=10), models.Finish("stop")):
            yield chunk

    async def aclose(self):
        self.closings += 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("limit", [{"cost_budget": 1}, {"token_budget": 20}, {"max_steps": 2}])
def test_a_budget_counts_across_a_switch(core, mode, limit):
    async def talk(session):
        assert (await session.turn("One.")).status == "completed"
        await session.switch(mode=mode)
        assert (await session.turn("Two.")).status == "completed"
        await session.switch(mode="auto")
        await session.turn("Three.")

    model = Talker()
    assert core.converse(talk, hooks={"model": model}, **limit).expect("limit").result.steps == 2
    assert model.closings == 1


def test_the_clock_counts_across_a_switch(core):
    async def talk(session):
        assert (await session.turn("One.")).status == "completed"
        await session.switch(mode="read-only")
        await session.turn("Two.")

    script = bash("sleep 40"), say("Slept."), bash("sleep 40")
    core.converse(talk, *script, time_budget=60, on_sleep=lambda: skip_time(40)).expect("limit")


def test_a_chosen_model_stays_through_a_change_of_mode(core):
    (core.folder / "config/agent-box").mkdir(parents=True)
    server = core.serve(say("From the other."))

    async def talk(session):
        provider = f"providers: {{other: {{base_url: '{server.url}', dialect: chat}}}}"
        (core.folder / "config/agent-box/config.yaml").write_text(provider)  # a switch reads it again
        await session.switch(model="other/m")
        await session.switch(mode="read-only")
        assert session.status().model == "other/m" and not model.closings
        await session.turn("Go.")

    model = Talker()
    assert core.converse(talk, hooks={"model": model}).result.text == "From the other." and model.closings == 1


def test_the_container_stays_unless_the_new_mode_needs_another(core):
    async def talk(session):
        await session.turn("One.")
        await session.switch(mode="edit", model="openai-compatible/second")
        await session.turn("Two.")

    run = core.converse(talk, bash("echo kept > /tmp/a"), say("One."), bash("cat /tmp/a"))
    assert run.server.results[-1] == "kept" and core.engine.started == 1
    assert run.server.requests[-1].body["model"] == "second"
    core.replay(run.session, strict=True).expect("completed")


def test_an_always_holds_after_a_switch_and_a_refused_switch_changes_nothing(core):
    core.env["AGENT_BOX_SYSTEM_POLICY"] = str(core.policy_file(max_mode="edit"))

    async def talk(session):
        await session.turn("One.")
        for wrong, error in (({"mode": "auto"}, PolicyError), ({"mode": "Edit"}, UsageError)):
            with pytest.raises(error):
                await session.switch(**wrong)
        with pytest.raises(UsageError, match="no provider"):
            await session.switch(mode="edit", model="nobody/m")
        assert session.status().mode == "ask"
        await session.switch(mode="read-only")
        await session.switch(mode="edit")
        await session.turn("Two.")

    script = bash("touch a"), say("One."), bash("touch b")
    core.converse(talk, *script, mode="ask", approver=Answers(Answer(True, always=True))).expect("completed")
    assert core.has("b")


def test_a_rebuild_happens_once_whatever_is_switched(core):
    core.run(setup=["echo made > ~/tool"]).expect("completed")

    async def talk(session):
        for mode in ("read-only", "auto"):
            await session.switch(mode=mode)
            await session.turn("Go.")

    run = core.converse(talk, setup=["echo made > ~/tool"], rebuild=True)
    assert [event.cached for event in run.of("set_up_finished")] == [False]


def test_nothing_else_changes_a_session_during_a_turn_or_after_its_close(core):
    async def refused(session, words):
        for attempt in (session.undo, session.compact, lambda: session.switch(mode="ask"), lambda: session.turn("x")):
            with pytest.raises(UsageError, match=words):
                await attempt()
        with pytest.raises(UsageError, match=words):
            session.apply()

    async def meddle():
        assert sessions[0].status().busy
        if sessions[0].status().step > 1:
            await refused(sessions[0], "middle of a turn")
        return models.TextChunk("")

    async def talk(session):
        sessions.append(session)
        await session.turn("One.")
        await session.turn("Two.")
        assert not session.status().busy

    sessions = []
    core.converse(talk, hooks={"model": Talker(meddle)}).expect("completed")
    asyncio.run(refused(sessions[0], "closed"))


@pytest.mark.parametrize(
    ("fault", "steps"), [(ConnectionResetError(104, "reset"), 3), (TimeoutError(), 3), (KeyError("k"), 1), (None, 1)]
)
def test_any_failure_of_the_callers_model_is_a_model_error(core, fault, steps):
    async def fail():
        if fault:
            raise fault
        return "no chunk"

    result = core.run(hooks={"model": Talker(fail)}, max_retries=2).expect("model_error").result
    assert result.steps == steps and "mine/talker" in result.error and type(fault or "").__name__ in result.error


def test_the_status_follows_the_session(core):
    async def talk(session):
        seen.append(session.status())
        await session.turn("Go.")
        seen.append(session.status())

    seen = []
    run = core.converse(talk, bash("touch a"), mode="ask", approver=Answers(YES), context_window=50_000)
    before, after = seen
    assert (before.step, before.context_tokens, before.mode, before.repo) == (0, 0, "ask", core.repo)
    assert (after.session, after.step, after.model) == (run.session, 2, "openai-compatible/test")
    assert 0 < after.context_tokens < after.context_window == 50_000 and after.usage == run.result.usage


@pytest.mark.parametrize(("loses_volumes", "words"), [(False, "was restarted"), (True, "was rebuilt")])
def test_the_model_hears_of_a_container_that_died_between_turns(core, loses_volumes, words):
    async def talk(session):
        await session.turn("One.")
        core.engine.kill()
        if loses_volumes:
            core.engine.lose_volumes()
        await session.switch(mode="read-only" if loses_volumes else "edit")
        await session.turn("Two.")

    assert words in core.converse(talk, say("One."), bash("ls")).server.requests[-1].text


def test_a_session_that_is_open_only_for_reading_changes_nothing(core):
    async def talk(session):
        await session.turn("Go.")
        async with Session.offline(session.id, read_only=True) as reader:
            assert b"a/a b/a" in reader.diff()
            for attempt in (reader.undo, lambda: reader.close(remove=True), lambda: reader.turn("Go.")):
                with pytest.raises(UsageError):
                    await attempt()
            with pytest.raises(UsageError, match="only for reading"):
                reader.apply()

    assert core.log(core.converse(talk, bash("touch a"), changes="keep").session) and not core.has("a")
