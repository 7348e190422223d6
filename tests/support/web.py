"""A web server on loopback, for the sandbox to fetch from."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Site(ThreadingHTTPServer):
    """Answers every GET with `hello`. `name` is how the sandbox reaches it, and `paths` what it was asked."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name = f"host.docker.internal:{self.server_port}"
        self.paths = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello\n")

    def log_message(self, *_):
        """Keeps the tests' output clean."""


@pytest.fixture
def site():
    with Site() as server:
        yield server
