"""The proxy, from a real container to servers that the tests start on loopback."""

import asyncio
import base64
import contextlib
import functools
import hashlib
import http.server
import io
import json
import select
import shlex
import socket
import socketserver
import ssl
import subprocess
import threading
import zipfile

import pytest

from agent_box.sandbox.container import Capture, Container, Options
from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.egress.environment import variables
from agent_box.sandbox.egress.proxy import Egress, Permit
from agent_box.sandbox.engine import Caps
from agent_box.sandbox.guest.proxy import CA_FILE, MAX_CONNECTIONS, PORT
from tests.support.docker_engine import drive

BLOCK = bytes(range(256)) * 4096
CLIENT = f"""
import socket, ssl, sys, time
def dial(data=""):
    s = socket.create_connection(("127.0.0.1", {PORT}))
    s.sendall(data.encode())
    return s
def head(s):
    data = b""
    while not data.endswith(b"\\r\\n\\r\\n"):
        data += s.recv(1) or sys.exit("hung up")
    return data
def tunnel(target):
    s = dial(f"CONNECT {{target}} HTTP/1.0\\r\\n\\r\\n")
    assert b" 200 " in head(s)
    return s
def rest(s):
    return s.makefile("rb").read().decode("latin-1")
"""


class Site(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def parse_request(self):
        parsed = super().parse_request()
        self.server.seen.append((self.requestline, dict(self.headers)))
        return parsed

    def reply(self, body, times=1):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) * times))
        self.end_headers()
        for _ in range(times):
            self.wfile.write(body)

    def do_GET(self):
        if self.headers["Upgrade"] == "echo":
            self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\nfirst ")
            self.wfile.write(self.rfile.read().upper())
            self.close_connection = True
        elif self.path.startswith("/blocks/"):
            self.reply(BLOCK, int(self.path[8:]))
        elif self.path == "/cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
            self.close_connection = True
        elif self.path.endswith("/host"):
            self.reply(f"<{self.headers['Host']}>".encode())
        else:
            super().do_GET()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.reply(hashlib.sha256(body).hexdigest().encode())

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = True
        join(self.connection, self.server.onward)


class Socks(socketserver.StreamRequestHandler):
    def handle(self):
        def counted():
            return self.rfile.read(self.rfile.read(1)[0])

        self.rfile.read(4)
        self.wfile.write(b"\5\2")
        self.rfile.read(1)
        login = counted(), counted()
        self.wfile.write(b"\1\0")
        self.rfile.read(4)
        self.server.seen.append((*login, counted(), int.from_bytes(self.rfile.read(2))))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        join(self.connection, self.server.onward)


def join(client, port):
    with socket.create_connection(("127.0.0.1", port)) as server:
        while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
            (server if source is client else client).sendall(data)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def handle_error(self, *_):
        pass  # clients are cut off on purpose


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A CA whose file also holds its key, and a certificate for site.test."""
    folder = tmp_path_factory.mktemp("ca")
    (folder / "names").write_text("subjectAltName=DNS:site.test\n")
    for command in (
        "req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -subj /CN=authority",
        "req -newkey rsa:2048 -nodes -keyout site.key -out site.csr -subj /CN=site.test",
        "x509 -req -in site.csr -CA ca.crt -CAkey ca.key -set_serial 1 -sha256 -extfile names -out site.crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    (folder / "both.pem").write_text((folder / "ca.key").read_text() + (folder / "ca.crt").read_text())
    return folder


@pytest.fixture
def serve(tmp_path, authority):
    with contextlib.ExitStack() as stack:

        def start(tls=False, handler=None, onward=None):
            server = stack.enter_context(
                Server(("127.0.0.1", 0), handler or functools.partial(Site, directory=tmp_path))
            )
            if tls:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(authority / "site.crt", authority / "site.key")
                server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
            server.seen, server.port, server.onward = [], server.server_address[1], onward
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


class Box:
    """A container and its proxy, with a judge that denies other.test and a name service that knows only loopback."""

    def __init__(self, runner, container, environ):
        self.wait, self.container, self.environ = runner.run, container, environ
        self.asked, self.refusals, self.resolved, self.private = [], [], [], True
        self.egress = Egress(container, self, environ, self.resolve)

    async def permit(self, host, port):
        self.asked.append((host, port))
        return Permit(False, "add net(other.test)\r\nX: é") if host == "other.test" else Permit(True, "", self.private)

    def refused(self, host, port, reason, private):
        self.refusals.append(f"{host} {reason}")

    async def resolve(self, host):
        self.resolved.append(host)
        if host != "site.test":
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return ["127.0.0.1"]

    def sh(self, command):
        return self.wait(self.container.run(f"exec 2>&1; {command}", 60, Capture())).output.head.decode()

    def python(self, code):
        return self.sh(f"python3 -c {shlex.quote(CLIENT + code)}")


@pytest.fixture(scope="module")
def running(image, authority, tmp_path_factory):
    environ = {"SSL_CERT_FILE": str(authority / "both.pem")}

    async def start():
        engine = DockerEngine(tmp_path_factory.mktemp("home"))
        return engine, await Container.start(engine, "s", image, Options(Caps(pids=48), env=variables(environ)))

    with asyncio.Runner() as runner:
        engine, container = runner.run(start())
        yield runner, container, environ
        for step in (container.close(), engine.remove("s"), engine.aclose()):
            runner.run(step)


@pytest.fixture
def box(running, caplog):
    runner, container, environ = running
    box = Box(runner, container, dict(environ))
    box.wait(box.egress.start())
    yield box
    box.wait(box.egress.close())
    assert not [record for record in caplog.get_records("call") if record.levelname != "DEBUG"]


def test_http_tls_and_plain_http_in_a_tunnel(box, serve):
    plain, secure = serve(), serve(tls=True)
    url = f"http://SITE.test.:{plain.port}/host"
    assert box.sh(f"curl -sS -H 'Host: other.test' {url}") == f"<site.test:{plain.port}>"
    assert box.sh(f"curl -sS -p {url} {url}") == f"<site.test:{plain.port}>" * 2
    assert box.sh(f"curl -sS https://site.test:{secure.port}/host") == f"<site.test:{secure.port}>"
    assert box.resolved == ["site.test"] * 3
    assert box.sh(f"grep -c PRIVATE {CA_FILE}").strip() == "0"


def test_a_denial_says_why_and_resolves_nothing(box):
    answer = box.sh("curl -si http://other.test/")
    assert "403 Access to other.test:80 denied: add net(other.test)??X: ?" in answer
    assert "agent-box: Access to other.test:80 denied" in answer
    assert "403 Access to other.test:443 denied" in box.sh("curl -si https://other.test/")
    assert (box.resolved, box.refusals) == ([], [])


@pytest.mark.parametrize("host", ["site.test", "host.docker.internal", "0x7f.1", "[::ffff:127.0.0.1]"])
def test_loopback_needs_private(box, serve, host):
    site = serve()
    code = f"print(rest(dial('GET http://{host}:{site.port}/host HTTP/1.0\\r\\n\\r\\n')))"
    box.private = False
    assert "403 Access" in box.python(code)
    assert len(box.refusals) == 1 and not site.seen
    box.private = True
    assert "200 OK" in box.python(code)
    assert box.asked[0] == (host if host[0].isalpha() else "127.0.0.1", site.port)


def test_failures_say_why(box, serve):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "502 Could not reach" in box.sh(f"curl -si http://site.test:{unused.getsockname()[1]}/")
    assert "502 Could not reach gone.test:443: its name was not" in box.sh("curl -si https://gone.test/")
    assert "(18)" in box.sh(f"curl -sS http://site.test:{serve().port}/cut")


def test_the_debug_log_has_hosts_and_outcomes_but_nothing_that_was_sent(box, serve, caplog):
    caplog.set_level("DEBUG", "agent_box")
    port = serve().port
    box.sh(f"curl -s -H 'X-Token: hush' http://me:hush@site.test:{port}/hush/host http://other.test https://gone.test")
    box.sh(f"curl -s -p -H 'Host: hush.test' http://site.test:{port}/")
    for line in (f":{port}: finished", "other.test:80: denied", "gone.test:443: unreachable", f":{port}: refused"):
        assert line in caplog.text
    assert "hush" not in caplog.text


def test_a_tunnel_carries_only_its_own_host(box, serve):
    plain, secure = serve(), serve(tls=True)
    assert "access denied" in box.sh(f"curl -sSk --connect-to ::site.test:{secure.port} https://other.test/")
    assert "denied" in box.sh(f"curl -sS -p -H 'Host: other.test' http://site.test:{plain.port}/")
    assert "denied" in box.python(f"s = tunnel('site.test:{plain.port}'); s.send(b'SSH-2.0\\r\\n'); print(rest(s))")
    assert not plain.seen and not secure.seen
    assert ["other.test" in each for each in box.refusals] == [True, True, False]


@pytest.mark.parametrize("tunnelled", [False, True])
def test_keep_alive_carries_nothing_unjudged(box, serve, tunnelled):
    site = serve()
    requests = "".join(
        f"GET http://{host}:{site.port}/host HTTP/1.1\r\nHost: {host}\r\n\r\n" for host in ("site.test", "other.test")
    )
    opening = f"tunnel('site.test:{site.port}')" if tunnelled else "dial()"
    answer = box.python(f"s = {opening}; s.sendall({requests.encode()}); print(rest(s))")
    assert answer.index("200 OK") < answer.index("403 Access")
    assert len(site.seen) == 1


@pytest.mark.parametrize("flags", ["", "-p", "-H 'Transfer-Encoding: chunked'", "-H Expect:", "-0"])
def test_bodies(box, serve, flags):
    url = f"http://site.test:{serve().port}"
    answer = box.sh(f"curl -sS {flags} {url}/blocks/5 | curl -sS {flags} --data-binary @- {url}")
    assert answer == hashlib.sha256(BLOCK * 5).hexdigest()


def test_an_upgrade_with_a_half_close(box, serve):
    request = (
        f"GET http://site.test:{serve().port}/ HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n"
    )
    answer = box.python(f"s = dial({request!r} + 'a '); head(s); s.send(b'b'); s.shutdown(1); print(rest(s))")
    assert answer.strip() == "first A B"


def test_bad_requests(box):
    requests = ["GET / HTTP/1.0", "nonsense", "CONNECT site.test HTTP/1.0", "GET http://a%b/ HTTP/1.0"]
    code = f"for r in {requests} + ['GET http://a/ HTTP/1.0\\r\\nX: ' + 'x' * 99999]:\n"
    answer = box.python(code + " print(rest(dial(r + '\\r\\n\\r\\n'))[9:12])")
    assert answer.split() == ["400"] * 4 + ["431"]
    assert not box.asked


def test_more_connections_than_processes_or_places(box, serve):
    request = f"GET http://site.test:{serve().port}/host HTTP/1.0\r\n\r\n"
    code = f"""
waiting = [dial() for _ in range({MAX_CONNECTIONS + 20})]
for s in waiting: s.sendall({request.encode()}); s.shutdown(1)
print(sum("200 OK" in rest(s) for s in waiting))"""
    assert int(box.python(code)) == MAX_CONNECTIONS + 20


def test_a_stalled_download_holds_up_nothing(box, serve):
    url = f"http://site.test:{serve().port}"
    box.sh(f"rm -f go began; (curl -sS {url}/blocks/9999 | (head -c1 >began; until [ -e go ]; do sleep .05; done; "
           "true); touch over) >/dev/null 2>&1 &")  # fmt: skip
    assert "site.test" in box.sh(f"until [ -s began ]; do sleep .05; done; curl -sS {url}/host")
    box.sh("touch go; until [ -e over ]; do sleep .05; done")


def test_the_hosts_own_proxy(box, serve):
    site = serve()
    upstream = serve(onward=site.port)
    box.environ |= {"ALL_PROXY": f"http://me:p%40ss@127.0.0.1:{upstream.port}", "NO_PROXY": "site.test"}
    assert box.sh("curl -sS http://far.test/host; curl -sSp http://far.test/host") == "<far.test>" * 2
    assert "denied" in box.sh("curl -sS -X TRACE http://far.test/")
    assert "site.test" in box.sh(f"curl -sS http://site.test:{site.port}/host")
    assert [line for line, _ in upstream.seen] == ["GET http://far.test/host HTTP/1.1", "CONNECT far.test:80 HTTP/1.1"]
    token = base64.b64encode(b"me:p@ss").decode()
    assert {headers["Proxy-Authorization"] for _, headers in upstream.seen} == {f"Basic {token}"}
    assert token not in json.dumps(site.seen)


def test_a_socks_proxy(box, serve):
    upstream = serve(handler=Socks, onward=serve().port)
    box.environ["all_proxy"] = f"socks5h://me:secret@127.0.0.1:{upstream.port}"
    assert box.sh("curl -sS http://far.test/host") == "<far.test>"
    assert upstream.seen == [(b"me", b"secret", b"far.test", 80)]


def test_pip_and_git(box, serve, tmp_path):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        archive.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/demo-1-py3-none-any.whl").write_bytes(wheel.getvalue())
    for command in ("init", "-c user.name=t -c user.email=t@example.com commit --allow-empty -m cloned"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    subprocess.run(["git", "update-server-info"], cwd=tmp_path, check=True)
    url = f"https://site.test:{serve(tls=True).port}"
    assert "Successfully downloaded" in box.sh(f"pip download --disable-pip-version-check -i {url} demo")
    assert box.sh(f"git clone -q {url}/.git copy && git -C copy log --format=%s").strip() == "cloned"


def test_the_sandboxs_own_loopback_bypasses_it(box):
    code = """
import http.server, subprocess, threading
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for host in ("localhost", "127.0.0.1"):
    subprocess.run(["curl", "-sI", f"http://{host}:{server.server_port}/"])"""
    assert box.python(code).count("200 OK") == 2
    assert not box.asked


def test_it_ends_quietly_when_the_container_dies_during_a_question(image, tmp_path, caplog):
    async def scenario(engine):
        asked, withdrawn = asyncio.Event(), asyncio.Event()

        class Slow:
            async def permit(self, host, port):
                asked.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    withdrawn.set()

        container = await Container.start(engine, "s", image, Options(env=variables({})))
        egress = Egress(container, Slow(), {})
        await egress.start()
        await container.run("curl -s http://site.test/ >/dev/null 2>&1 &", 60, Capture())
        await asked.wait()
        await container.close()
        await withdrawn.wait()
        await egress.close()

    drive(tmp_path, scenario)
    assert not caplog.records
