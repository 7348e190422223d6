"""What every engine must do."""

import asyncio
import contextlib
import random
import secrets

import pytest

from agent_box.runner.config.user import UserConfig
from agent_box.runner.environment.engines import open_engine
from agent_box.runner.util.home import Home
from agent_box.sandbox.container import Capture, Container, Options
from agent_box.sandbox.engine import Caps, ContainerSpec, ImageSpec
from agent_box.sandbox.errors import MissingPrograms, SandboxDied, SandboxError
from tests.sandbox.engines.conftest import variable

CAPS = Caps(memory_bytes=256 << 20, cpus=1)


class Trial:
    def __init__(self, name, image, folder, **cluster):
        self.engine = open_engine(name, Home(folder), UserConfig(kubernetes=cluster))
        self.image, self.session = image, secrets.token_hex(6)

    async def start(self, read_only=False):
        image = await self.engine.image(ImageSpec(self.image), print)
        return await Container.start(self.engine, self.session, image, Options(CAPS, read_only))

    async def connect(self, *command):
        return await self.engine.start(ContainerSpec(self.session, self.image, command, CAPS))

    def __call__(self, test):
        async def run():
            async with contextlib.aclosing(self.engine), asyncio.timeout(180):
                try:
                    await test()
                finally:
                    await self.engine.remove(self.session)

        asyncio.run(run())


@pytest.fixture(params=["docker", "kubernetes"])
def trial(request, tmp_path):
    """As a decorator, it runs a coroutine function at once."""
    if request.param == "docker":
        return Trial("docker", request.getfixturevalue("image"), tmp_path)
    return Trial("kubernetes", variable("IMAGE"), tmp_path, context=variable("CONTEXT"), accept_open_network=True)


async def shell(container, command):
    done = await container.run(command, 60, Capture())
    return done.exit_code, done.output.head.decode().strip()


def test_the_guest_is_a_shielded_pid_1_of_an_ordinary_user(trial):
    @trial
    async def _():
        box = await trial.start()
        assert box.hello.empty
        assert await shell(box, "echo $PPID $(id -u) $(id -un) $(id -gn) ~ $PWD") == (
            0,
            "1 1000 agent agent /home/agent /workspace",
        )
        assert await shell(box, "stat -c %U /workspace /outputs ~ | uniq") == (0, "agent")
        assert await shell(box, "grep -cE '^(CapBnd:.0{16}|NoNewPrivs:.1)' /proc/self/status") == (0, "2")
        assert (await shell(box, "ls /proc/1/fd"))[0] != 0
        assert await shell(box, "find /run -type s -o -name token 2>/dev/null; true") == (0, "")
        memory = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null"
        assert (await shell(box, memory))[1] == str(CAPS.memory_bytes)
        await shell(box, "kill -9 1; kill -9 -1")
        _, orphan = await shell(box, "sleep 600 >/dev/null 2>&1 & echo $!")
        # A zombie stays in /proc, so this ends only if PID 1 reaps it.
        assert await shell(box, f"kill {orphan} && while [ -e /proc/{orphan} ]; do sleep 0.02; done") == (0, "")
        assert await shell(box, "cat /proc/[0-9]*/status | grep -c '^State:.Z'") == (1, "0")


def test_bytes_pass_unchanged_and_the_end_is_reported(trial):
    data = bytes(range(256)) + b"\x10\x11\r\n" + random.Random(1).randbytes(4 << 20)

    @trial
    async def _():
        connection = await trial.connect("bash", "-c", f"head -c {len(data)}; echo last words >&2")
        writing, received = asyncio.create_task(connection.write(data)), bytearray()
        while part := await connection.read():
            received += part
        await writing
        assert received == data and "last words" in connection.stderr
        await connection.close()
        with pytest.raises(SandboxDied):
            await connection.write(b"more")


def test_volumes_reach_the_next_containers_and_nothing_else_does(trial):
    @trial
    async def _():
        first = await trial.start()
        await shell(first, "touch /workspace/a /outputs/a ~/a /tmp/a /dev/shm/a")
        # The lock is held for as long as the daemon lives.
        await shell(first, "exec 9> /outputs/lock; flock 9; sleep 600 >/dev/null 2>&1 &")
        assert await shell(first, "flock -n /outputs/lock true") == (1, "")
        await first.close()
        second = await trial.start()
        seen = await shell(second, "ls -d /workspace/a /outputs/a ~/a /tmp/a /dev/shm/a 2>/dev/null")
        assert seen[1].split() == ["/home/agent/a", "/outputs/a", "/workspace/a"]
        assert await shell(second, "flock -n /outputs/lock true") == (0, "")
        await second.close()
        reader = await trial.start(read_only=True)
        assert await shell(reader, "ls; touch /outputs/b ~/b /tmp/b") == (0, "a")
        assert "Read-only file system" in (await shell(reader, "touch b"))[1]
        assert (await trial.engine.volumes())[trial.session].mounted
        await reader.close()
        await trial.engine.remove(trial.session)
        assert (await trial.start()).hello.empty


def test_closing_ends_a_program_that_ignores_its_input(trial):
    @trial
    async def _():
        connection = await trial.connect("sleep", "600")
        await connection.close()
        assert await connection.read() == b""
        await trial.engine.remove(trial.session)
        assert await trial.engine.volumes() == {}


def test_a_missing_program_is_named(trial):
    @trial
    async def _():
        with pytest.raises(MissingPrograms, match="no-such-program"):
            await trial.connect("no-such-program")


def test_an_unknown_runtime_is_named(trial):
    @trial
    async def _():
        spec = ContainerSpec(trial.session, trial.image, ["true"], Caps(runtime="no-such-runtime"))
        with pytest.raises(SandboxError, match=r"no-such-runtime.*sandbox\.runtime"):
            await trial.engine.start(spec)
