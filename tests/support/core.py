"""A scratch git repo in which tests drive `Session`, in this process and on the fake engine.

    def test_a_fix_lands(core):
        core.commit({"a.txt": "old"})
        run = core.run(bash("echo new > a.txt"), say("Fixed."), max_steps=5).expect("completed")
        assert run.result.changed_files == ("a.txt",) and core.read("a.txt") == "new\\n"
        assert run.server.results == [...]  # what the model was told

    core.resume(run.session, bash("ls"), mode="ask", approver=Answers(YES))
    core.run(bash("touch a; sleep 600"), on_sleep=core.engine.kill)  # or core.interrupt
    core.task([{"run": "touch a"}]), core.replay(run.session, strict=True), core.undo(run.session, to=0)
    core.converse(talk, say("One."))  # `async def talk(session)` may call any method of the session

Each takes a script (see `model_server`) and the options of `Core.invocation`. No call needs Docker.
"""

import asyncio
import contextlib
import json
import os
import time
from dataclasses import dataclass
from unittest import mock

import pytest

from agent_box import Answer, Hooks, ModelSettings, Result, Session, Settings
from agent_box.runner.api.parts import Parts
from agent_box.runner.workflows.replay.open_replay import open_replay
from agent_box.runner.workflows.tasks.open_task import open_task
from tests.support.fake_engine import FakeEngine
from tests.support.model_server import ModelServer
from tests.support.project import PATIENCE, Scratch

YES = Answer(True)


class Answers:
    """An approver that gives these answers in turn, and keeps its `questions`. A function is called for its answer."""

    def __init__(self, *answers):
        self.questions = []
        self._answers = list(answers)

    async def approve(self, question):
        self.questions.append(question)
        assert self._answers, f"nobody expected {question}"
        answer = self._answers.pop(0)
        answer = answer() if callable(answer) else answer
        await asyncio.sleep(0)  # as with any approver, a question is a point where the turn can be cancelled
        return answer


@dataclass
class Invocation:
    """One use of the API: what it was given, and what came of it."""

    settings: Settings
    hooks: Hooks
    server: ModelServer
    events: list  # all that subscribers were told, the live events too
    result: Result | None = None

    @property
    def session(self):
        return self.result.session

    @property
    def notices(self):
        """All that the user was told, a line for each notice."""
        return "\n".join(event.text for event in self.of("notice"))

    def of(self, kind):
        """The events of one type."""
        return [event for event in self.events if event.type == kind]

    def expect(self, status):
        assert self.result.status == status, self.result
        return self


class Core(Scratch):
    """`engine` is the fake that every session gets. `cli` is for commands that need no engine."""

    def __init__(self, folder):
        super().__init__(folder, "fake")
        self.env["DOCKER_HOST"] = f"unix://{self.folder}/absent.sock"  # so that nothing gets past the fake unseen
        self.engine = FakeEngine()
        self._work = None

    def run(self, *answers, prompt="Do the task.", **options):
        """One turn in a new session."""
        return self.converse(lambda session: session.turn(prompt), *answers, **options)

    def resume(self, session, *answers, prompt="Go on.", **options):
        return self.converse(lambda opened: opened.turn(prompt), *answers, session=session, **options)

    def fork(self, origin, *answers, at=None, prompt="Another way.", **options):
        """One turn in a fork."""
        with self.invocation(*answers, **options) as run:
            opened = Session.fork(origin, run.settings, run.hooks, at=at, parts=Parts(engine=self.engine))
            self._finish(opened, lambda: opened.turn(prompt))
            run.result = opened.result()
        return run

    def undo(self, session, to=None):
        """Undoes as the command does: with no model and no engine."""
        return self._offline(session, lambda opened: opened.undo(to))

    def apply(self, session):
        return self._offline(session, Session.apply)

    def diff(self, session):
        return self._offline(session, Session.diff).decode()

    def converse(self, work, *answers, session=None, **options):
        """Opens a new session, or the one named, awaits `work(session)`, and closes it."""
        with self.invocation(*answers, **options) as run:
            given = run.settings, run.hooks
            parts = Parts(engine=self.engine)
            opened = Session.resume(session, *given, parts=parts) if session else Session.create(*given, parts=parts)
            self._finish(opened, lambda: work(opened))
            run.result = opened.result()
        return run

    def task(self, task, *answers, inputs=None, **options):
        """Runs a task: a file's path, its content as a dictionary, or only its list of steps."""
        if isinstance(task, list | dict):
            content, task = task, self.folder / "task.yaml"
            task.write_text(json.dumps({"steps": content} if isinstance(content, list) else content))
        pairs = [f"{name}={value}" for name, value in (inputs or {}).items()]
        with self.invocation(*answers, **options) as run:
            opened, work = open_task(task, pairs, run.settings, run.hooks, parts=Parts(engine=self.engine))
            self._finish(opened, work)
            run.result = opened.result()
        return run

    def replay(self, recording, *answers, strict=False, live_from=None, **options):
        """Replays a session or a bundle, as it was recorded. Only with `live_from` is it given a model."""
        defaults = {"mode": None} if live_from else {"mode": None, "model": ModelSettings()}
        with self.invocation(*answers, **defaults | options) as run:
            given = str(recording), run.settings, run.hooks
            opened, player = open_replay(*given, strict=strict, live_from=live_from, parts=Parts(engine=self.engine))
            self._finish(opened, player.play)
            run.result = player.result()
        return run

    def _finish(self, session, work):
        """Awaits `work()`, which `interrupt` may cancel, and closes the session."""

        async def main():
            async with session:
                self._work = asyncio.ensure_future(work())
                await asyncio.wait([self._work], timeout=PATIENCE)
                assert self._work.done(), f"it hangs, or has skipped over {PATIENCE} s"
                if not self._work.cancelled():
                    self._work.result()

        asyncio.run(main())

    def _offline(self, session, work):
        async def main():
            async with Session.offline(session) as opened:
                outcome = work(opened)
                return await outcome if asyncio.iscoroutine(outcome) else outcome

        with mock.patch.dict(os.environ, self.env, clear=True):
            return asyncio.run(main())

    def interrupt(self):
        """Cancels what the session is doing, as Ctrl-C would. Any thread may call this."""
        self._work.get_loop().call_soon_threadsafe(self._work.cancel)

    @contextlib.contextmanager
    def invocation(
        self, *answers, then=None, approver=None, hooks=None, context_window=None, on_sleep=None, **settings
    ):
        """Sets the scene for one call of the API, and checks afterwards that nothing went wrong behind it.

        `settings` are fields of `Settings`, with auto mode unless told. `hooks` has further fields of `Hooks`, such as
        a `ScriptedModel` as `model`. `on_sleep` is called when a command reaches `sleep`.
        """
        server, events = self.serve(*answers, then=then), []
        hooks = {"approver": approver, "subscribers": [events.append, _skip_back_off], **(hooks or {})}
        defaults = {"mode": "auto"}
        if "model" not in hooks:
            defaults["model"] = ModelSettings("openai-compatible/test", server.url, context_window)
        self.engine.on_sleep = on_sleep or (lambda: None)
        with (
            mock.patch.dict(os.environ, self.env, clear=True),
            contextlib.chdir(self.repo),
        ):
            try:
                yield Invocation(Settings(**defaults | settings), Hooks(**hooks), server, events)
            finally:
                assert not self.engine.faults, "The fake engine can't do this: " + "\n".join(self.engine.faults)
        assert not server.rejected, server.rejected
        assert not self.engine.running, "a container outlived its session"


def skip_time(seconds):
    """Moves the running event loop's clock forward, once the code that is running now has set its timers."""
    loop = asyncio.get_running_loop()

    def skip():
        ahead = loop.time() - time.monotonic() + seconds
        loop.time = lambda: time.monotonic() + ahead

    loop.call_soon(skip)


def _skip_back_off(event):
    if event.type == "waiting":  # one for each second of the countdown
        skip_time(1)


@pytest.fixture
def core(tmp_path_factory):
    with contextlib.closing(Core(tmp_path_factory.mktemp("core"))) as scratch:
        yield scratch
