"""A scripted Chat Completions model on loopback, which times its caller.

It never parses or keeps a history, and it is idle from the end of a reply until the next request arrives.
"""

import json
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from typing import Any

_STREAM = re.compile(rb'"stream": ?true')


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict[str, Any]


def bash(command: str) -> Call:
    return Call("bash", {"command": command})


@dataclass(frozen=True)
class Exchange:
    arrived: float
    replied: float
    summary: bool


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serving(handler: type[Handler], owner: object) -> Iterator[int]:
    """Yields the port. The handler finds `owner` on its server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.owner = owner
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class Model:
    """Makes one call a step, then says that it is done. A request with no tools gets a summary."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = enumerate(calls)
        self.exchanges: list[Exchange] = []

    @contextmanager
    def listening(self) -> Iterator[str]:
        with serving(_ModelHandler, self) as port:
            yield f"http://127.0.0.1:{port}/v1"

    def costs(self) -> list[float]:
        """Each step's seconds, from the end of its reply to the arrival of the next request."""
        return [after.arrived - before.replied for before, after in pairwise(self.exchanges)]

    def answer(self, body: bytes, summary: bool) -> dict[str, Any]:
        return self.message(summary)

    def message(self, summary: bool) -> dict[str, Any]:
        number, call = (0, None) if summary else next(self._calls, (0, None))
        if call is None:
            return {"role": "assistant", "content": "Every command so far has passed." if summary else "Done."}
        function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
        wire = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
        return {"role": "assistant", "content": "Next.", "tool_calls": [wire]}


class _ModelHandler(Handler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        arrived = time.perf_counter()
        model: Model = self.server.owner
        summary = b'"tools"' not in body  # inside a string, the quotes would be escaped
        reply = _reply(model.answer(body, summary), len(body) // 4, stream=bool(_STREAM.search(body)))
        # Stamped before the one write, since the caller may be scheduled ahead of whatever follows it.
        model.exchanges.append(Exchange(arrived, time.perf_counter(), summary))
        self.wfile.write(reply)


def _reply(message: dict[str, Any], tokens: int, stream: bool) -> bytes:
    reason = "tool_calls" if "tool_calls" in message else "stop"
    text = json.dumps(
        {
            "id": "scripted",
            "object": "chat.completion.chunk" if stream else "chat.completion",
            "created": 0,
            "model": "scripted",
            "choices": [{"index": 0, "delta" if stream else "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20},
        }
    )
    kind, body = ("text/event-stream", f"data: {text}\n\ndata: [DONE]\n\n") if stream else ("application/json", text)
    return f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
