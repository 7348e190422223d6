"""Finds out which tools Codex offers a model, by being that model for one request."""

import contextlib
import json
import re
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

# They ask the user, tell or pass the time, keep notes, or speak to our server.
HARMLESS = {
    *("request_user_input", "request_user_input_async", "send_user_message_async"),
    *("wait", "sleep", "curr_time", "clock__curr_time"),
    *("update_plan", "get_goal", "create_goal", "update_goal"),
    *("list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"),
}
_UNREADABLE = "tools that we can't make out"
_NESTED = re.compile(r"^### `([^`]+)`", re.MULTILINE)


@contextlib.contextmanager
def recording_requests() -> Iterator[tuple[str, list[bytes]]]:
    """Yields the address of a model on loopback that refuses every request, and the list of their bodies."""
    bodies: list[bytes] = []

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_error(400)

        def log_message(self, format: str, *args: Any) -> None:
            """Keeps the terminal clean."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", bodies
        finally:
            server.shutdown()


def tools_in(body: bytes) -> set[str]:
    """Names the tools in a request of either shape: listed outright, or described within one that runs JavaScript."""
    try:
        request = json.loads(body)
        lists = [request.get("tools"), *(item.get("tools") for item in request["input"])]
        found = {name for tools in lists for tool in tools or () for name in _names(tool)}
    except (ValueError, LookupError, TypeError, AttributeError):
        found = set()
    return found or {_UNREADABLE}  # it always has some, so they are where we don't look


def _names(tool: dict[str, Any]) -> list[str]:
    if "tools" in tool:  # a namespace
        return [name for each in tool["tools"] for name in _names(each)]
    if tool.get("name") == "exec":
        return _NESTED.findall(tool["description"]) or [_UNREADABLE]
    return [str(tool.get("name") or tool["type"])]
