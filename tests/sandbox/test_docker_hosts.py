"""Finding the engine, and reaching it over each transport."""

import asyncio
import hashlib
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import aclosing, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from agent_box.sandbox.docker.client import NEWEST_API, Client
from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.engine import Build, ImageSpec
from agent_box.sandbox.errors import SandboxError
from tests.support.docker_engine import drive, echo, shell, spec
from tests.support.images import docker, run


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """An empty Docker configuration."""
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    return tmp_path


@pytest.fixture(scope="session")
def engine_socket(docker_engine):
    address = docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    if not address.startswith("unix://"):
        pytest.skip("needs a local engine")
    return address.removeprefix("unix://")


def failure(home):
    with pytest.raises(SandboxError, match="Docker") as caught:
        asyncio.run(DockerEngine(home).describe())
    assert "\n" not in str(caught.value)
    return str(caught.value)


def add_context(settings, name, address):
    folder = settings / "contexts/meta" / hashlib.sha256(name.encode()).hexdigest()
    folder.mkdir(parents=True)
    (folder / "meta.json").write_text(
        json.dumps({"Name": name, "Metadata": {}, "Endpoints": {"docker": {"Host": address}}})
    )


def test_constructing_neither_writes_nor_imports_the_sdk(tmp_path):
    script = (
        "import pathlib, sys; from agent_box.sandbox.docker.engine import DockerEngine;"
        "DockerEngine(pathlib.Path(sys.argv[1])); print({'docker', 'requests'} & set(sys.modules))"
    )
    assert run(sys.executable, "-c", script, str(tmp_path / "home")) == "set()"
    assert list(tmp_path.iterdir()) == []


def test_docker_host_beats_the_named_context_which_beats_the_current_one(settings, monkeypatch):
    for name in ("current", "named"):
        add_context(settings, name, f"unix://{settings}/{name}.sock")
    (settings / "config.json").write_text('{"currentContext": "current"}')
    assert "current.sock" in failure(settings)
    monkeypatch.setenv("DOCKER_CONTEXT", "named")
    assert "named.sock" in failure(settings)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{settings}/host.sock")
    assert f"not reachable at unix://{settings}/host.sock" in failure(settings)


def test_a_context_needs_no_config_file(settings, monkeypatch):
    (settings / "config.json").unlink()
    add_context(settings, "named", f"unix://{settings}/named.sock")
    monkeypatch.setenv("DOCKER_CONTEXT", "named")
    assert "named.sock" in failure(settings)


def test_an_unknown_context_is_not_taken_for_the_local_engine(settings, monkeypatch):
    (settings / "config.json").write_text('{"currentContext": "gone"}')
    assert "no context named 'gone'" in failure(settings)
    monkeypatch.setenv("DOCKER_CONTEXT", "typo")
    assert "no context named 'typo'" in failure(settings)


@pytest.mark.parametrize("address", ["ftp://example.com", "ssh://example.com:port"])
def test_a_malformed_address_is_explained(settings, monkeypatch, address):
    monkeypatch.setenv("DOCKER_HOST", address)
    assert "correct DOCKER_HOST" in failure(settings)


def test_a_socket_without_permission_is_explained(settings):
    script = """
import os
from agent_box.sandbox.docker.client import Client
if os.getuid() == 0:
    os.environ["DOCKER_CONFIG"] = os.environ["HOME"] = "/nonexistent"
    import encodings.idna
    os.setuid(65534)
Client()
"""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/s")
        server.listen()
        os.chmod(f"{folder}/s", 0)
        environment = {**os.environ, "DOCKER_HOST": f"unix://{folder}/s"}
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "SandboxError: You have no permission to use Docker" in done.stderr


async def exercise(engine, image):
    assert await shell(engine, image, "echo first; echo last >&2") == "first\nlast\n"
    connection = await engine.start(spec(image, "cat"))
    await echo(connection, megabytes=20)
    await connection.close()


def test_ssh_goes_through_the_users_ssh_command(image, engine_socket, settings, monkeypatch):
    ssh = settings / "ssh"
    ssh.write_text(
        f'#!/bin/sh\necho "$@" >"{settings}/arguments"\n'
        f'exec "{shutil.which("docker")}" --host "unix://{engine_socket}" system dial-stdio\n'
    )
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{settings}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", "ssh://me@example.com:2222")
    drive(settings, lambda engine: exercise(engine, image))
    assert (settings / "arguments").read_text().endswith("-l me -p 2222 -- example.com docker system dial-stdio\n")


def mutual_tls(folder: Path):
    """A server context that admits only the holder of the key that it leaves in `folder`.

    As in Docker's guide, the CA has no `keyUsage`, which Python's strict checks demand.
    """
    ca, ca_key, key, certificate = (str(folder / f"{name}.pem") for name in ("ca", "ca-key", "key", "cert"))
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    run(*new, "-subj", "/CN=ca", "-keyout", ca_key, "-out", ca)
    signed = ["-CA", ca, "-CAkey", ca_key, "-addext", "subjectAltName=IP:127.0.0.1"]
    run(*new, "-subj", "/CN=test", *signed, "-keyout", key, "-out", certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_verify_locations(ca)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(certificate, key)
    return context


@pytest.mark.parametrize("by", ["variables", "context"])
def test_tls_carries_the_stream(image, engine_socket, settings, monkeypatch, by):
    relays = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def relay(reader, writer):
        relays.append(asyncio.current_task())
        engine_reader, engine_writer = await asyncio.open_unix_connection(engine_socket)
        await asyncio.gather(copy(reader, engine_writer), copy(engine_reader, writer))
        writer.transport.abort()

    async def main():
        async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=mutual_tls(settings)) as server:
            address = f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            if by == "context":
                keys = f"ca={settings}/ca.pem,cert={settings}/cert.pem,key={settings}/key.pem"
                docker("context", "create", "secured", "--docker", f"host={address},{keys}")
                monkeypatch.setenv("DOCKER_CONTEXT", "secured")
            else:
                monkeypatch.setenv("DOCKER_HOST", address)
                monkeypatch.setenv("DOCKER_CERT_PATH", str(settings))
                monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
            async with aclosing(DockerEngine(settings)) as engine:
                try:
                    await exercise(engine, image)
                finally:
                    await engine.remove("s")
            await asyncio.gather(*relays)

    asyncio.run(asyncio.wait_for(main(), 60))


class FutureEngine(BaseHTTPRequestHandler):
    """Speaks a later API than we know, has no image, and fails each build and pull with `errorDetail` alone."""

    def do_GET(self):
        self.server.paths.append(self.path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = {"errorDetail": {"message": "the disk is full"}}
        if self.path.endswith("/json"):
            body = {"message": "No such image"}
        if "/system/df" in self.path:
            body = {"Volumes": [{"Name": "v", "UsageData": {"Size": 7}}]}
        data = json.dumps(body).encode() + b"\n"
        self.protocol_version = "HTTP/1.1"
        self.send_response(404 if self.path.endswith("/json") else 200)
        for name, value in {"API-Version": "1.99", "Transfer-Encoding": "chunked", "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def future_engine(monkeypatch, tls=None):
    """Makes a `FutureEngine` the current engine, and yields the paths that it is asked for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), FutureEngine) as server:
        server.paths = []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        try:
            yield server.paths
        finally:
            server.shutdown()


def test_a_later_api_is_spoken_to_in_one_that_we_know(settings, monkeypatch):
    with future_engine(monkeypatch) as paths, closing(Client()) as client:
        assert client.volume_sizes() == {"v": 7}
    assert paths[-1] == f"/v{NEWEST_API}/system/df?type=volume&verbose=1"


@pytest.mark.parametrize("image", [ImageSpec("a:1"), ImageSpec(build=Build("Dockerfile", b"FROM a"))])
def test_an_error_is_read_from_its_detail(settings, monkeypatch, image):
    async def obtain():
        async with aclosing(DockerEngine(settings)) as engine:
            await engine.image(image, print)

    monkeypatch.setenv("DOCKER_BUILDKIT", "0")
    with future_engine(monkeypatch), pytest.raises(SandboxError, match="the disk is full"):
        asyncio.run(obtain())


def test_only_the_named_ca_is_trusted(settings, monkeypatch):
    monkeypatch.setenv("DOCKER_CERT_PATH", str(settings))
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    with future_engine(monkeypatch, mutual_tls(settings)):
        Client().close()
        (settings / "other").mkdir()
        mutual_tls(settings / "other")
        shutil.copy(settings / "other/ca.pem", settings)
        assert "certificate" in failure(settings).lower()
