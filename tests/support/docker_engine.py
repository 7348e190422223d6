"""Ways to drive the Docker engine in a test, and to see what it left behind."""

import asyncio
import hashlib
import random
import time
from contextlib import aclosing

from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.engine import Caps, ContainerSpec
from tests.support.images import docker


def spec(image, *command, session="s", read_only=False, **caps):
    return ContainerSpec(session, image, command, Caps(**caps), read_only)


def drive(home, scenario):
    async def main():
        async with aclosing(DockerEngine(home)) as engine, asyncio.timeout(120):
            try:
                return await scenario(engine)
            finally:
                await engine.remove("s")

    return asyncio.run(main())


async def drain(connection):
    output = b""
    while data := await connection.read():
        output += data
    return output


async def shell(engine, image, script, **options):
    connection = await engine.start(spec(image, "sh", "-c", script, **options))
    output = await drain(connection)
    await connection.close()
    return output.decode() + connection.stderr


async def echo(connection, megabytes):
    """Checks that `cat` returns what it is sent, Docker's detach keys included."""
    block = b"\x10\x11" + random.Random(1).randbytes((1 << 20) - 2)
    sent, received, size = hashlib.sha256(), hashlib.sha256(), 0

    async def send():
        for _ in range(megabytes):
            sent.update(block)
            await connection.write(block)

    sending = asyncio.create_task(send())
    while size < megabytes << 20:
        data = await connection.read()
        assert data
        received.update(data)
        size += len(data)
    await sending
    assert received.digest() == sent.digest()


def containers(home, *options):
    return docker("ps", "-q", "--filter", f"label=agent-box.home={home}", *options).split()


def volumes(home):
    return docker("volume", "ls", "-q", "--filter", f"label=agent-box.home={home}").split()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
