"""`agent_box.Sandbox`, in real containers."""

import asyncio
import errno
import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from agent_box import CommandResult, PolicyError, Sandbox, SandboxError
from tests.runner.api.helpers import containers, kill, leftovers
from tests.support.images import docker
from tests.support.project import COMMAND
from tests.support.web import Site

pytestmark = pytest.mark.anyio

FETCH = "import sys, urllib.request as r; print(r.urlopen('http://' + sys.argv[1]).read().decode(), end='')"


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def box(image, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGENT_BOX_HOME", str(tmp_path_factory.mktemp("home")))
        async with Sandbox.open(image, env={"COLOUR": "red"}) as opened:
            assert await opened.run("ls -A; id -u") == CommandResult(0, "1000\n", "")
            yield opened


@pytest.fixture
def home(tmp_path, monkeypatch, docker_engine):
    monkeypatch.setenv("AGENT_BOX_HOME", str(tmp_path))
    yield tmp_path
    assert not leftovers(tmp_path)


async def test_streams_come_apart(box):
    assert await box.run(r"cat; printf 'b\xff' >&2; exit 3", input="é") == CommandResult(3, "é", "b\ufffd")


async def test_arguments_folders_and_variables_stay_text(box):
    await box.write("-a $b/show", '#!/bin/sh\necho "$PWD|$1|$COLOUR|$SIZE"')
    await box.run(["chmod", "+x", "./-a $b/show"])
    ran = await box.run(["./show", "$(id) *"], cwd="-a $b", env={"SIZE": "$HOME"})
    assert ran.stdout == "/workspace/-a $b|$(id) *|red|$HOME\n"


async def test_long_output_keeps_its_end_and_says_so(box):
    ran = await box.run("seq 1000000 >&2; seq 1000001", limit=8)
    assert ran == CommandResult(0, "1000001\n", "1000000\n", truncated=True)
    whole = await box.run("seq 500000 >&2")
    assert (whole.stderr.split(), whole.truncated) == ([str(n) for n in range(1, 500001)], False)


async def test_a_timeout_keeps_the_output_and_kills_the_family(box):
    ran = await box.run("setsid sleep 99 & echo $!; echo slow >&2; wait", timeout=1)
    assert (ran.exit_code, ran.timed_out, ran.stderr) == (137, True, "slow\n")
    assert (await box.run(f"test -e /proc/{int(ran.stdout)}")).exit_code == 1


async def test_a_daemon_outlives_its_command(box):
    await box.run("mkfifo go done; (read < go; echo a; echo b >&2; echo alive > done) &")
    assert (await box.run("echo > go; cat done", timeout=20)).stdout == "alive\n"


async def test_calls_overlap(box):
    await box.run("mkdir met")
    line = "touch met/$N; until [ $(ls met | wc -l) = 12 ]; do sleep 0.05; done; cat; echo $N >&2"
    results = await asyncio.gather(*(box.run(line, input=f"in{n}", env={"N": str(n)}) for n in range(12)))
    assert results == [CommandResult(0, f"in{n}", f"{n}\n") for n in range(12)]


async def test_files_are_bytes(box):
    content = bytes(range(256)) * 20_000
    await box.write(Path("new/folder/data"), content)
    assert await box.read("/workspace/new/folder/data", limit=len(content)) == content
    with pytest.raises(OSError) as caught:
        await box.read("new/folder/data", limit=len(content) - 1)
    assert caught.value.errno == errno.EFBIG


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda box: box.read("absent"), FileNotFoundError),
        (lambda box: box.read("/etc"), IsADirectoryError),
        (lambda box: box.read("/dev/zero"), OSError),
        (lambda box: box.read("a\0b"), ValueError),
        (lambda box: box.write("/etc/new", b"x" * 5_000_000), PermissionError),
        (lambda box: box.write("/etc/passwd/new", b""), NotADirectoryError),
        (lambda box: box.run(["absent"], input=b"x" * 5_000_000), FileNotFoundError),
        (lambda box: box.run(["/etc/passwd"]), PermissionError),
        (lambda box: box.run("true", cwd="absent"), FileNotFoundError),
        (lambda box: box.run("true", cwd="/etc/passwd"), NotADirectoryError),
        (lambda box: box.run([]), ValueError),
        (lambda box: box.run("true", timeout=0), ValueError),
        (lambda box: box.run("true", env={"A=B": "c"}), ValueError),
    ],
)
async def test_a_bad_call_raises_the_usual_error_and_harms_nothing(box, call, error):
    with pytest.raises(error):
        await call(box)
    assert (await box.run("true")).exit_code == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [({"allow": ["bash(ls)"]}, "not about the network"), ({"memory": "lots"}, "memory"), ({"cpus": 0}, "cpus")],
)
async def test_bad_options_are_refused(home, options, words):
    with pytest.raises(PolicyError, match=words):
        async with Sandbox.open(**options):
            pass


async def test_only_allowed_hosts_are_reached_and_the_organisation_binds(image, home, site, monkeypatch):
    with Site() as denied, Site() as unlisted:
        policy = {"deny": [f"net({denied.name})"], "sandbox": {"memory": "256m"}, "audit_log": str(home / "audit")}
        (home / "policy.yaml").write_text(json.dumps(policy))
        monkeypatch.setenv("AGENT_BOX_SYSTEM_POLICY", str(home / "policy.yaml"))
        async with Sandbox.open(image, allow=[f"net({site.name})", f"net({denied.name})"], memory="1g") as box:
            ran = [await box.run(["python3", "-c", FETCH, each.name]) for each in (site, denied, unlisted)]
            assert int(docker("inspect", "-f", "{{.HostConfig.Memory}}", *containers(home))) == 256 << 20
    assert [each.stdout for each in ran] == ["hello\n", "", ""] and denied.paths == unlisted.paths == []
    entries = map(json.loads, (home / "audit").read_text().splitlines())
    hosts = {entry["target"]: entry["verdict"] for entry in entries if entry["type"] == "host"}
    assert hosts == {site.name: "allow", denied.name: "deny", unlisted.name: "deny"}


async def test_prune_leaves_it_alone_and_death_is_an_error(image, home):
    async with Sandbox.open(image) as box:
        await box.write("kept", b"yes")
        subprocess.run([COMMAND, "prune", "--older-than", "0", "--yes"], check=True, capture_output=True)
        running = asyncio.create_task(box.run("sleep 99"))
        assert await box.read("kept") == b"yes"
        kill(home)
        for call in (running, box.read("kept"), box.write("kept", b"")):
            with pytest.raises(SandboxError):
                await call


@pytest.mark.parametrize("seconds", [0.05, 0.2, 1])
async def test_cancelling_at_any_point_leaves_nothing(image, home, seconds):
    with anyio.move_on_after(seconds) as scope:
        async with Sandbox.open(image) as box:
            await box.run("sleep 99")
    assert scope.cancelled_caught and not leftovers(home)


def test_importing_it_is_light():
    code = "import sys; from agent_box import Sandbox; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"docker", "pydantic", "httpx", "inspect_ai"}.intersection(loaded)
