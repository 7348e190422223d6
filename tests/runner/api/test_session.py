"""The public Python names, used as a program would."""

import asyncio
import contextlib
import importlib
import os
import subprocess
import sys

import pytest
from pydantic import BaseModel

import agent_box
from agent_box import Hooks, Session, Settings, UsageError, events, models
from agent_box.testing import ScriptedModel, call, say


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.setattr(os, "environ", project.env)
    return project


def test_every_public_name_exists_and_importing_the_package_loads_nothing():
    for name in ("agent_box", "agent_box.events", "agent_box.models", "agent_box.testing"):
        module = importlib.import_module(name)
        assert all(hasattr(module, each) for each in module.__all__)
    assert {kind.__name__ for kind in (events.Event | events.Live).__args__} <= set(events.__all__)
    code = "import sys, agent_box; print([name for name in sys.modules if name.startswith('agent_box.')])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    "keys",
    [
        {"mode": "Auto"},
        {"changes": "no"},
        {"deny": "bash"},
        {"model": "a/b"},
        {"attempts": -1},
        {"attempts": 0},
        {"attempts": 1.5},
        {"max_retries": -1},
        {"max_steps": "3"},
        {"check": ["pytest"]},
    ],
)
def test_a_programs_mistakes_are_named(keys):
    with pytest.raises(UsageError, match=next(iter(keys))):
        Settings(**keys)


def test_leaving_the_events_interrupts_the_turn_and_the_session_goes_on(here):
    class Count(BaseModel):
        n: int

    async def flood(arguments: Count, sandbox):
        """Says much."""
        return "x\n" * (100_000 // arguments.n)

    model = ScriptedModel(
        call("bash", command="touch a; echo up; sleep 600"),
        call("app__flood", n=0) + call("app__flood", n="1"),
        say("Done."),
    )

    async def main():
        settings = Settings(repo=here.repo, mode="auto", changes="keep")
        async with Session.create(settings, Hooks(model=model, tools=[agent_box.tool(flood)])) as session:
            async with contextlib.aclosing(session.events("One.")) as stream:
                async for event in stream:
                    if isinstance(event, events.Running):
                        with pytest.raises(UsageError, match="middle of a turn"):
                            await session.turn("Too soon.")
                        break
            assert session.result().status == "interrupted" and b"a/a b/a" in session.diff()
            assert (await session.turn("Two.")).status == "completed" and not here.has("a")
            session.apply()

    asyncio.run(main())
    failed, long = model.requests[-1].messages[-2:]
    assert "ZeroDivisionError" in failed.text and "/outputs/" in long.text and here.has("a")


def test_a_model_of_ones_own_runs_a_task(here):
    class Echo:
        info = models.ModelInfo("mine", "echo", price=lambda usage: usage.input_tokens / 100)

        async def stream(self, request):
            yield models.TextChunk(request.messages[-1].text)
            yield models.Usage(input_tokens=50)
            yield models.Finish("stop")

        async def aclose(self):
            self.closed = True

    (path := here.folder / "task.yaml").write_text("inputs: {word: }\nsteps: [agent: '{{ word }}']")
    result = agent_box.run_task(path, {"word": "hello"}, Settings(repo=here.repo), Hooks(model=(model := Echo())))
    assert "hello" in result.text and result.cost_usd == 0.5 and model.closed


def test_a_blocking_call_in_a_loop_is_refused_before_a_session_is_made(here):
    async def main():
        agent_box.run("Go.", Settings(repo=here.repo), Hooks(model=ScriptedModel()))

    with pytest.raises(UsageError, match="event loop"):
        asyncio.run(main())
    assert here.cli("sessions", "--output", "json").stdout.strip() == "[]"


def test_a_run_warns_once_of_a_rule_that_does_not_bind(core):
    assert core.run(deny=["Edit"]).notices.count("warning:") == 1
