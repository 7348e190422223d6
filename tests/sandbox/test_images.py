"""Pulling images, and completing them with Dockerfile.sandbox."""

import asyncio
import gzip
import hashlib
import json
import os
import socket
import sys
import threading
import uuid
from contextlib import aclosing, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent_box.sandbox.docker.client import Client
from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.docker.images import Images
from agent_box.sandbox.engine import Detail, ImageSpec
from agent_box.sandbox.errors import SandboxError
from tests.support.docker_engine import drive, shell, until
from tests.support.images import docker


def obtain(home, name, lines=None, **options):
    progress = ([] if lines is None else lines).append
    return drive(home, lambda engine: engine.image(ImageSpec(name), progress, **options))


def test_a_local_image_is_used_as_it_is(image, tmp_path):
    lines = []
    assert obtain(tmp_path, image, lines) == image
    assert lines == []


@pytest.mark.slow
def test_the_default_image_has_a_toolchain(bare_image, derive, tmp_path):
    base, lines = derive(bare_image, ""), []
    script = (
        "set -e; for each in git rg curl ps less; do $each --version; done; python3 -m pip --version;"
        "python3 -m venv env; test -s /etc/ssl/certs/ca-certificates.crt;"
        """printf '#include <stdio.h>\\nint main() { puts("compiled"); }' >a.c; cc a.c; ./a.out"""
    )

    async def default(progress):
        async with aclosing(DockerEngine(tmp_path, default_base=base)) as engine:
            return await engine.image(ImageSpec(), progress)

    name = asyncio.run(default(lines.append))
    try:
        assert any(line.startswith("Adding git python3 pip") for line in lines)
        assert [line for line in lines if not isinstance(line, Detail)] == [lines[0]]
        assert drive(tmp_path, lambda engine: shell(engine, name, script)).endswith("\ncompiled\n")
        again = []
        assert (asyncio.run(default(again.append)), again) == (name, [])
    finally:
        docker("rmi", "--force", name)


@pytest.mark.slow
def test_only_what_is_missing_is_added_once_despite_a_dead_source(full_image, derive, tmp_path):
    # A git that only root can reach is of no use to the sandbox.
    base = derive(
        full_image,
        "RUN mkdir /root/bin && cp /usr/bin/git /root/bin && dpkg --purge git ripgrep\n"
        "RUN echo 'deb file:/gone stable main' > /etc/apt/sources.list.d/dead.list\n"
        "ENV PATH=/root/bin:/usr/bin:/bin\nUSER nobody",
    )
    lines = []

    async def together(engine):
        return await asyncio.gather(*(engine.image(ImageSpec(base), lines.append, complete=True) for _ in range(3)))

    [name] = set(drive(tmp_path, together))
    try:
        assert name.startswith("agent-box-sandbox:")
        assert [line for line in lines if line.startswith("Adding")] == ["Adding git"]
        assert sum(line.startswith("Building the sandbox") for line in lines) == 1
        assert drive(tmp_path, lambda engine: shell(engine, name, "git version")).startswith("git version")
        assert obtain(tmp_path, base) == name
    finally:
        docker("rmi", "--force", name)


@pytest.mark.parametrize(("manager", "call"), [("apk", "add --no-cache git"), ("microdnf", "install -y git")])
@pytest.mark.slow
def test_a_failed_build_shows_the_command_and_the_end_of_its_output(full_image, derive, tmp_path, manager, call):
    base = derive(
        full_image,
        "RUN cd /usr/bin && rm apt-get git rg"
        f""" && printf '#!/bin/sh\\necho refused "$@"; exit 9' >{manager} && chmod +x {manager}""",
    )
    with pytest.raises(SandboxError) as caught:
        obtain(tmp_path, base, complete=True)
    message = str(caught.value)
    assert f"docker build --build-arg BASE={base}" in message
    assert f"\nrefused {call}\n" in message
    assert message.endswith("code: 9") and "has_python" not in message
    assert obtain(tmp_path, base) == base


@pytest.mark.slow
def test_cancelling_stops_the_build(full_image, derive, tmp_path):
    base = derive(
        full_image, "RUN cd /usr/bin && rm git && printf '#!/bin/sh\\nwhile sleep 0.1; do echo busy; done' >apt-get"
    )

    def building():
        return docker("ps", "-q", "--all", "--filter", f"label=test={base}")

    async def scenario(engine):
        lines = asyncio.Queue()
        build = asyncio.create_task(engine.image(ImageSpec(base), lines.put_nowait, complete=True))
        while await lines.get() != "busy":
            pass
        assert building()
        build.cancel()

    drive(tmp_path, scenario)
    until(lambda: not building())


@pytest.mark.parametrize(
    "name", ["", "two words", "../containers/json", "a?b", "Upper/Case:1", "name:", pytest.param("x" * 5000, id="long")]
)
def test_a_bad_name_is_refused(docker_engine, tmp_path, name):
    with pytest.raises(SandboxError, match="is not a Docker image name"):
        obtain(tmp_path, name)


def test_an_unreachable_registry_suggests_a_local_image(docker_engine, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(SandboxError, match=r"no registry is reachable \(`docker pull .*pass --image"):
            obtain(tmp_path, f"127.0.0.1:{deaf.getsockname()[1]}/some/image:1")


class Registry(BaseHTTPRequestHandler):
    """Serves `server.files`, by the last part of the path."""

    def do_GET(self):
        body = self.server.files.get(self.path.rpartition("/")[2])
        self.send_response(404 if body is None else 200)
        if body is None:
            body = b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'
        self.send_header(
            "Content-Type", json.loads(body)["mediaType"] if b"schemaVersion" in body else "application/json"
        )
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def handle(self):
        if self.connection.recv(1, socket.MSG_PEEK) != b"\x16":  # Docker tries TLS first
            super().handle()

    def log_message(self, *_):
        pass


MANIFEST = "distribution.manifest.v2+json"
OTHER = "s390x"  # an architecture that the engine is taken not to have


@pytest.fixture
def registry(docker_engine):
    """The address of a registry that holds an empty image: as `tiny:1`, and for two platforms as `tiny:both`."""
    if sys.platform != "linux":
        pytest.skip("the engine must share this machine's loopback")
    files = {"": b"{}"}

    def blob(kind, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        files[digest] = data
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest}

    layer = bytes(1024)
    rootfs = {"type": "layers", "diff_ids": [blob("", layer)["digest"]]}
    author = uuid.uuid4().hex  # so that no other test has these images

    def document(kind, **keys):
        return json.dumps({"schemaVersion": 2, "mediaType": f"application/vnd.docker.{kind}", **keys}).encode()

    listed = []
    for architecture in (OTHER, docker("version", "--format", "{{.Server.Arch}}")):
        platform = {"os": "linux", "architecture": architecture}
        config = blob("container.image.v1+json", json.dumps({**platform, "rootfs": rootfs, "author": author}).encode())
        files["1"] = document(
            MANIFEST, config=config, layers=[blob("image.rootfs.diff.tar.gzip", gzip.compress(layer))]
        )
        listed.append(blob(MANIFEST, files["1"]) | {"platform": platform})
    files["both"] = document("distribution.manifest.list.v2+json", manifests=listed)
    blob("", files["both"])
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.files = files
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_absent_image_is_pulled_with_progress(registry, tmp_path):
    name, lines = f"{registry}/tiny:1", []
    assert obtain(tmp_path, name, lines) == name
    docker("rmi", name)
    assert lines[0] == f"Pulling {name}"
    assert "Downloaded newer image" in lines[-1]
    with pytest.raises(SandboxError, match=r"Docker has no image .*tiny:2 and the registry offers none"):
        obtain(tmp_path, f"{registry}/tiny:2")


def test_another_platforms_copy_gives_way_to_the_engines_own_and_keeps_its_tag(registry, tmp_path):
    name = f"{registry}/tiny:both"
    docker("pull", f"--platform=linux/{OTHER}", name)
    with closing(Client()) as client:
        found = Images(client, tmp_path, print)._obtain(name, native=True)
        try:
            assert client.provides(client.image(found), client.own_platform())
            assert client.provides(client.image(name), f"linux/{OTHER}")
            assert obtain(tmp_path, name) == found
        finally:
            docker("rmi", *{name, found})


def test_the_default_platform_is_honoured_and_a_wrong_one_is_named(registry, tmp_path, monkeypatch):
    name = f"{registry}/tiny:both"
    monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", "linux/riscv64")
    with pytest.raises(SandboxError, match=r"none for this platform.*DOCKER_DEFAULT_PLATFORM"):
        obtain(tmp_path, name)
    monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", "windows/amd64")
    with pytest.raises(SandboxError, match="DOCKER_DEFAULT_PLATFORM is 'windows/amd64'"):
        obtain(tmp_path, name)
    monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", f"linux/{OTHER}")
    assert obtain(tmp_path, name) == name
    with closing(Client()) as client:
        image = client.image(name)
        held = [client.provides(image, each) for each in (f"linux/{OTHER}", client.own_platform())]
    docker("rmi", name)
    assert held == [True, False]


@pytest.mark.parametrize("script", ["echo Sign in again; exit 1", "echo junk", None])
def test_a_failing_credential_helper_is_named_only_if_a_pull_fails(registry, tmp_path, monkeypatch, script):
    monkeypatch.setenv("DOCKER_HOST", docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text('{"credsStore": "expired"}')
    if script:
        (tmp_path / "docker-credential-expired").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "docker-credential-expired").chmod(0o755)
    docker("rmi", obtain(tmp_path, f"{registry}/tiny:1"))
    with pytest.raises(SandboxError, match="docker-credential-expired gave no log-in"):
        obtain(tmp_path, f"{registry}/tiny:2")
