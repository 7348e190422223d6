import asyncio

from tests.support.model_server import after, bash, say


def steered(core, *script, during):
    """Runs a turn whose script may call `steer(text)`, from the model's thread."""
    opened = []

    async def talk(session):
        opened.extend([session, asyncio.get_running_loop()])
        await session.turn("Deploy it.")

    def steer(text):
        session, loop = opened
        loop.call_soon_threadsafe(during, session, text)

    return core.converse(talk, *(each(steer) if callable(each) else each for each in script))


def saying(text, answer):
    return lambda steer: after(lambda: steer(text), answer)


def test_a_message_joins_the_next_request_even_after_an_answer_and_replays(core):
    script = saying("STOP", bash("true")), saying("And why?", say("Stopped.")), say("Because.")
    run = steered(core, *script, during=lambda session, text: session.steer(text)).expect("completed")
    assert [seen.messages[-1]["content"] for seen in run.server.requests] == ["Deploy it.", "STOP", "And why?"]
    assert run.result.text == "Because." and len(run.of("turn_started")) == 1
    replay = core.replay(run.session, strict=True).expect("completed")
    assert [each.text for each in replay.of("message_added") if each.steered] == ["STOP", "And why?"]
    core.undo(run.session)
    assert "STOP" not in core.resume(run.session).server.requests[0].text


def test_one_that_is_taken_back_is_never_sent(core):
    def twice(session, text):
        session.steer("kept")
        session.steer(text)
        assert (session.take_back(), session.queued) == (text, ("kept",))

    last = steered(core, saying("dropped", bash("true")), during=twice).server.requests[-1].text
    assert "kept" in last and "dropped" not in last


def test_one_that_no_request_takes_is_named(core):
    async def talk(session):
        await session.turn("Hello.")
        session.steer("too late")

    assert "Not sent, since the turn had ended: too late" in core.converse(talk).notices


def test_a_command_of_the_users_is_seen_by_the_model_and_bound_by_path_rules(core):
    async def talk(session):
        await session.run_command("echo made > a; touch locked; echo out")
        await session.turn("See?")

    run = core.converse(talk, mode="ask", deny=["edit(locked)"]).expect("completed")
    assert len(run.server.requests) == 1 and "Its output:\n```\nout" in run.server.requests[0].text
    assert core.has("a") and not core.has("locked")
    core.replay(run.session, strict=True).expect("completed")


def test_undoing_the_agents_turn_spares_the_users_own_command(core):
    async def talk(session):
        await session.run_command("touch mine")
        await session.turn("Go.")
        await session.undo()
        await session.run_command("touch oops")
        await session.undo()

    core.converse(talk, bash("touch agents"))
    assert core.git("status", "--porcelain") == "?? mine\n"
