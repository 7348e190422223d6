import asyncio

from agent_box.runner.environment import environment
from agent_box.runner.log import events as ev
from agent_box.runner.model.types import TextChunk
from agent_box.runner.ui.activity import Activity
from tests.support.model_server import bash, say


def test_a_detail_shows_until_the_sandbox_is_up_unless_the_model_is_at_work():
    activity = Activity()

    def after(event):
        activity.take(event)
        return activity.spinner("a hint").plain[2:].partition(" · ")[0]

    assert after(ev.Preparing("Unpacking\tgit", transient=True)) == "Unpacking git"
    assert after(ev.SandboxStarted("image")) == "Working"
    assert after(ev.Streaming(1, TextChunk("a"))) == "Writing"
    assert after(ev.Preparing("Starting the sandbox", transient=True)) == "Writing"


def test_a_slow_start_says_so(core, monkeypatch):
    start = core.engine.start

    async def slowly(spec):
        await asyncio.sleep(0.001)
        return await start(spec)

    monkeypatch.setattr(environment, "SLOW_SECONDS", 0)
    monkeypatch.setattr(core.engine, "start", slowly)
    first = core.run(bash("true"), say("Done.")).expect("completed")
    for run in (first, core.resume(first.session, bash("true"), say("Done.")).expect("completed")):
        assert ev.Preparing("Starting the sandbox", transient=True) in run.events
