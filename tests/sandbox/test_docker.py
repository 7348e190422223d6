"""Containers, volumes and the attach stream, on a real engine."""

import asyncio
import json
import random
import subprocess
import sys
from contextlib import aclosing

import pytest

from agent_box.sandbox.docker import account
from agent_box.sandbox.docker.client import Client
from agent_box.sandbox.docker.connection import BUFFER, CHUNK, HEADER, STDERR_TAIL, Demultiplexer
from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.errors import MissingPrograms, SandboxDied, SandboxError
from tests.support.docker_engine import containers, drain, drive, echo, shell, spec, until, volumes
from tests.support.images import docker


def test_the_container_is_locked_down(image, tmp_path):
    async def scenario(engine):
        script = "echo $$; id; ls /sys/class/net; cat /proc/self/status; echo end; cat"
        connection = await engine.start(spec(image, "sh", "-c", script, memory_bytes=256 << 20, cpus=4096, pids=77))
        output = b""
        while not output.endswith(b"end\n"):
            output += await connection.read()
        assert output.startswith(b"1\nuid=1000(agent) gid=1000(agent) groups=1000(agent)\n")
        assert b"eth0" not in output
        assert b"CapBnd:\t0000000000000000" in output
        assert b"NoNewPrivs:\t1" in output
        [details] = json.loads(docker("inspect", *containers(tmp_path)))
        host = details["HostConfig"]
        assert (host["Memory"], host["MemorySwap"], host["PidsLimit"]) == (256 << 20, 256 << 20, 77)
        assert host["NanoCpus"] == int(docker("info", "--format", "{{.NCPU}}")) * 10**9
        assert host["LogConfig"]["Type"] == "none"
        labels = docker("volume", "inspect", "--format", "{{json .Labels}}", *volumes(tmp_path)).splitlines()
        assert list(map(json.loads, labels)) == [{"agent-box.home": str(tmp_path), "agent-box.session": "s"}] * 3

    drive(tmp_path, scenario)
    assert containers(tmp_path, "-a") == volumes(tmp_path) == []


@pytest.mark.slow
def test_only_the_environment_survives_of_an_opinionated_image(full_image, derive, tmp_path):
    odd = derive(
        full_image,
        "RUN useradd -u 1000 node && mkdir /workspace && touch /workspace/stale"
        " && cp /etc/passwd /etc/real && ln -sf real /etc/passwd && rm /etc/group\n"
        'ENV KEPT=yes HOME=/root\nVOLUME /data\nENTRYPOINT ["false"]\nCMD ["extra"]\nWORKDIR /usr\n',
    )

    async def scenario(engine):
        script = "echo $0 $KEPT $HOME $PWD $(id -gn) $(id -u root); ls -A; getent passwd 1000"
        assert await shell(engine, odd, script) == (
            "sh yes /home/agent /workspace agent 0\nagent:x:1000:1000::/home/agent:/bin/bash\n"
        )
        await engine.start(spec(odd, "cat"))
        return docker("inspect", "--format", "{{range .Mounts}}{{.Name}} {{end}}", *containers(tmp_path)).split()

    mounted = drive(tmp_path, scenario)
    assert len(mounted) == 4
    until(lambda: not set(mounted) & set(docker("volume", "ls", "-q").split()))


def test_the_containers_own_name_resolves(image, tmp_path):
    script = "python3 -c 'import socket; print(socket.gethostbyname(socket.gethostname()))'"
    assert drive(tmp_path, lambda engine: shell(engine, image, script)) == "127.0.0.1\n"


def test_the_debug_log_follows_a_start_but_not_its_command(image, tmp_path, caplog):
    caplog.set_level("DEBUG", "agent_box")
    drive(tmp_path, lambda engine: shell(engine, image, "echo hush"))
    for line in ("connecting to", "speaks API version", f"inspect image({image}): ok in", "started agent-box-s-"):
        assert line in caplog.text
    assert "hush" not in caplog.text


def test_the_users_proxy_settings_stay_out(image, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text('{"proxies": {"default": {"httpProxy": "http://me:secret@example.com"}}}')
    output = drive(tmp_path, lambda engine: shell(engine, image, "env"))
    assert "PATH=" in output
    assert "secret" not in output


def test_volumes_outlast_containers_and_the_workspace_can_be_read_only(image, tmp_path):
    async def scenario(engine):
        assert await shell(engine, image, "echo a >a; echo b >/outputs/b; echo c >~/c") == ""
        output = await shell(engine, image, "cat a /outputs/b ~/c; touch ~/d /outputs/d d", read_only=True)
        assert output == "a\nb\nc\ntouch: cannot touch 'd': Read-only file system\n"

    drive(tmp_path, scenario)


def test_removing_a_session_spares_its_namesake_in_another_home(image, tmp_path):
    async def scenario(engine):
        await shell(engine, image, "echo mine >file")
        async with aclosing(DockerEngine(tmp_path / "other")) as other:
            assert await shell(other, image, "ls") == ""
            await other.remove("s")
        assert await shell(engine, image, "cat file") == "mine\n"

    drive(tmp_path, scenario)


def test_bulk_data_crosses_both_ways(image, tmp_path):
    async def scenario(engine):
        await echo(await engine.start(spec(image, "cat")), megabytes=100)

    drive(tmp_path, scenario)


def test_cancelled_writes_arrive_whole_and_unread_output_is_bounded(image, tmp_path):
    async def scenario(engine):
        connection = await engine.start(spec(image, "head", "-c", str((32 << 20) + 1)))
        with pytest.raises(TimeoutError):  # nothing reads, so the echo backs up
            await asyncio.wait_for(connection.write(b"a" * (32 << 20)), 0.5)
        writing = asyncio.create_task(connection.write(b"b"))
        first = await connection.read()
        assert len(first) <= BUFFER + CHUNK
        assert first + await drain(connection) == b"a" * (32 << 20) + b"b"
        await writing

    drive(tmp_path, scenario)


def test_a_dead_container_leaves_its_last_words(image, tmp_path):
    async def scenario(engine):
        connection = await engine.start(spec(image, "sh", "-c", "echo out; echo why >&2"))
        with pytest.raises(SandboxDied):
            while True:
                await connection.write(bytes(1 << 20))
        assert await drain(connection) == b"out\n"
        assert connection.stderr == "why\n"

    drive(tmp_path, scenario)


def test_close_survives_cancellation_and_wakes_readers_and_writers(image, tmp_path):
    async def scenario(engine):
        connection = await engine.start(spec(image, "sleep", "1000"))
        reading = asyncio.create_task(connection.read())
        writing = asyncio.create_task(connection.write(bytes(32 << 20)))
        closing = asyncio.create_task(connection.close())
        await asyncio.sleep(0)
        closing.cancel()
        await connection.close()
        assert containers(tmp_path, "--filter", "status=running") == []
        assert await reading == b""
        with pytest.raises(SandboxDied):
            await writing

    drive(tmp_path, scenario)


def test_a_cancelled_start_leaves_nothing(image, tmp_path):
    async def scenario(engine):
        starting = asyncio.create_task(engine.start(spec(image, "sleep", "1000")))
        await asyncio.sleep(0)
        starting.cancel()
        await engine.aclose()
        assert len(volumes(tmp_path)) == 3
        until(lambda: not containers(tmp_path, "-a"))

    drive(tmp_path, scenario)


RUNNER = """
import asyncio, pathlib, sys, time
from agent_box.sandbox.docker.client import Client
from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.engine import Caps, ContainerSpec

def stall(*_):
    print(flush=True)
    time.sleep(1000)

async def main(home, image, moment):
    if moment == "created":
        Client.start = stall
    await DockerEngine(pathlib.Path(home)).start(ContainerSpec("s", image, ["cat"], Caps()))
    stall()

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("moment", ["created", "running"])
def test_no_container_outlives_a_killed_runner(image, tmp_path, moment):
    async def sweep():
        async with aclosing(DockerEngine(tmp_path)) as engine:
            await shell(engine, image, "true", session="other")
            await engine.remove("other")

    with subprocess.Popen([sys.executable, "-c", RUNNER, tmp_path, image, moment], stdout=subprocess.PIPE) as runner:
        try:
            runner.stdout.readline()
            asyncio.run(sweep())
            assert len(containers(tmp_path, "--filter", f"status={moment}")) == 1  # spared while its runner lives
        finally:
            runner.kill()
    if moment == "created":
        asyncio.run(sweep())
    until(lambda: not containers(tmp_path, "-a"))
    drive(tmp_path, lambda engine: engine.describe())


def test_what_cannot_start_is_explained_and_cleared_away(bare_image, tmp_path):
    async def scenario(engine):
        for program in ("python3", "/no/such/program"):
            with pytest.raises(MissingPrograms, match=f"has no {program}"):
                await engine.start(spec(bare_image, program))
        with pytest.raises(SandboxError, match="Docker has no working runtime named 'nonesuch'"):
            await engine.start(spec(bare_image, "true", runtime="nonesuch"))
        with pytest.raises(SandboxError, match="Docker has no image agent-box-test:nonesuch"):
            await engine.start(spec("agent-box-test:nonesuch", "true"))
        with pytest.raises(SandboxError, match=r"Docker could not start .*memory"):
            await engine.start(spec(bare_image, "true", memory_bytes=1000))
        assert containers(tmp_path, "-a") == []

    drive(tmp_path, scenario)


def test_an_images_accounts_are_read_once(image, tmp_path, monkeypatch):
    drive(tmp_path, lambda engine: shell(engine, image, "true"))
    monkeypatch.delattr(Client, "read_file")
    assert drive(tmp_path, lambda engine: shell(engine, image, "id -un; id -u root")) == "agent\n0\n"


def test_the_user_replaces_entries_with_its_name_or_number():
    table = b"root:x:0:\nnode:x:1000:\nagent:x:7:\nother:x:10000:"
    assert account.with_entry(table, "agent:x:1000:") == b"root:x:0:\nother:x:10000:\nagent:x:1000:\n"


@pytest.mark.parametrize("seed", range(20))
def test_frames_are_split_however_the_bytes_are_cut(seed):
    rng = random.Random(seed)
    frames = [(rng.choice([1, 2]), rng.randbytes(rng.choice([0, 1, 8, 3000]))) for _ in range(40)]
    wire = b"".join(HEADER.pack(stream, len(data)) + data for stream, data in frames)
    received = Demultiplexer()
    while wire:
        cut = rng.choice([1, 3, 8, 5000])
        received.feed(wire[:cut])
        wire = wire[cut:]
    assert received.stdout == b"".join(data for stream, data in frames if stream == 1)
    assert received.stderr == b"".join(data for stream, data in frames if stream == 2)[-STDERR_TAIL:]
