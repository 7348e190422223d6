"""A real container, driven from plain test functions."""

import asyncio
from contextlib import contextmanager

from agent_box.sandbox.container import Capture, Container, Options
from agent_box.sandbox.docker.engine import DockerEngine


class Driver:
    """Has each of `Container`'s coroutines as a blocking method."""

    def __init__(self, runner, container):
        self._runner, self.container = runner, container

    def __getattr__(self, name):
        return lambda *arguments, **options: self.wait(getattr(self.container, name)(*arguments, **options))

    def wait(self, work):
        return self._runner.run(asyncio.wait_for(work, 120))

    def bash(self, command, timeout=60, **capture):
        return self.run(command, timeout, Capture(**capture))

    def sh(self, command):
        done = self.bash(command)
        assert (done.exit_code, done.output.tail) == (0, b""), done
        return done.output.head.decode()

    def wipe(self):
        self.sh("kill -9 -1; chmod -R u+rwx /workspace; find /workspace /outputs -mindepth 1 -delete")


@contextmanager
def started(image, home, **options):
    with asyncio.Runner() as runner:
        engine = DockerEngine(home)
        try:
            yield Driver(runner, runner.run(Container.start(engine, "s", image, Options(**options))))
        finally:
            runner.run(engine.remove("s"))
            runner.run(engine.aclose())
