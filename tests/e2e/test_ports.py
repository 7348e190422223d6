import os
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.e2e.helpers import sentence
from tests.e2e.test_terminal import talk
from tests.support.model_server import after, bash, call, say

ECHO = """python3 -c '
import socketserver
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b"bye")
socketserver.ThreadingTCPServer.request_queue_size = 64
socketserver.ThreadingTCPServer(("127.0.0.1", 8123), Echo).serve_forever()'"""
LISTENING = call("job", id=1, action="wait", port=8123)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def exchange(port):
    """Talks both ways on one connection, as a WebSocket does, and then half closes it."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as peer, peer.makefile("rb") as answers:
        for size in (1, 60_000, 5):
            peer.sendall(data := os.urandom(size))
            assert answers.read(size) == data
        peer.shutdown(socket.SHUT_WR)
        return answers.read()


def test_many_connections_go_both_ways_and_the_port_closes_with_the_run(project):
    port, ends = free_port(), []

    def visit():
        with ThreadPoolExecutor(20) as pool:
            ends.extend(pool.map(exchange, [port] * 20))

    script = bash(ECHO, background=True), LISTENING, after(visit, say("Done."))
    run = project.run(*script, flags=project.policy(sandbox={"ports": [f"{port}:8123"]})).expect(0)
    assert ends == [b"bye"] * 20 and f"http://127.0.0.1:{port}" in run.stderr
    assert f"can open port 8123 at http://127.0.0.1:{port}" in run.server.requests[0].text
    with pytest.raises(ConnectionRefusedError):
        exchange(port)


def test_a_port_in_use_is_named_and_only_a_flag_insists(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        run = project.run(flags=["--publish", f"{port}:8123"]).expect(2)
        assert f"Port {port} on this machine is in use" in sentence(run) and not run.server.requests
        run = project.run(flags=project.policy(sandbox={"ports": [f"{port}:8123"]})).expect(0)
    assert "is in use" in run.stderr and "port 8123 is at http://127.0.0.1:" in run.stderr
    assert "--publish" in sentence(project.run(flags=["--publish", "0.0.0.0:80:80"]).expect(2))


@pytest.mark.slow
def test_the_user_hears_of_a_server_and_publishes_it(project):
    port = free_port()
    run = talk(project, bash("python3 -m http.server 8123", background=True), LISTENING, say("Up."), say("Yes."))
    run.child.send("serve\r")
    run.child.expect("/publish 8123")
    run.child.send(f"/publish {port}:8123\r")
    run.child.expect_exact(f"http://127.0.0.1:{port}")
    assert httpx.get(f"http://127.0.0.1:{port}/README.md", trust_env=False).text == "# A scratch project\n"
    run.child.send("can I see it?\r")
    run.child.expect("Yes")
    assert f"at http://127.0.0.1:{port}" in run.server.requests[-1].text


def test_a_conversation_opens_its_ports_before_the_first_message(project):
    port = free_port()
    web = {"command": "python3 -m http.server 8123", "ready": 8123}
    run = talk(project, flags=[*project.policy(sandbox={"services": {"web": web}}), "--publish", f"{port}:8123"])
    assert f"http://127.0.0.1:{port}" in run.stdout
    assert httpx.get(f"http://127.0.0.1:{port}/README.md", trust_env=False).text == "# A scratch project\n"
