"""A remote MCP server on loopback, written without the SDK so that it can misbehave."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    verb: str
    path: str
    headers: dict
    message: dict

    @property
    def method(self):
        return self.message.get("method")


@dataclass
class Raw:
    """An HTTP answer in place of a result."""

    status: int
    headers: tuple = ()
    body: bytes = b""


class Refused(Exception):
    """A JSON-RPC error in place of a result."""


def tool(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


def text(value):
    return {"content": [{"type": "text", "text": value}]}


class McpSite(ThreadingHTTPServer):
    """`answers` has, by method, a result or a function from the `Seen` request to one. `seen` has all requests."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}/mcp"
        self.seen = []
        about = {"name": "site", "version": "1"}
        self.answers = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about},
            "tools/list": {"tools": [tool("ping")]},
            "tools/call": text("pong"),
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def asked(self, method):
        return [each for each in self.seen if each.method == method]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.command, self.path, headers, json.loads(body or "{}"))
        self.server.seen.append(seen)
        raw = self._answer(seen)
        with contextlib.suppress(OSError):
            self.send_response(raw.status)
            for header in (*raw.headers, ("content-length", len(raw.body))):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(raw.body)

    do_GET = do_DELETE = do_POST

    def _answer(self, seen):
        if "id" not in seen.message:
            return Raw({"POST": 202, "GET": 405, "DELETE": 200}[seen.verb])
        answer = self.server.answers.get(seen.method, refuse)
        try:
            reply = {"result": answer(seen) if callable(answer) else answer}
        except Refused as refusal:
            reply = {"error": {"code": -32601, "message": str(refusal)}}
        if isinstance(reply.get("result"), Raw):
            return reply["result"]
        headers = ("content-type", "application/json"), ("mcp-session-id", len(self.server.asked("initialize")))
        return Raw(200, headers, json.dumps({"jsonrpc": "2.0", "id": seen.message["id"], **reply}).encode())

    def log_message(self, *_):
        pass


def refuse(seen):
    raise Refused(f"no {seen.method} at {seen.path}")
