"""An MCP server with one tool, which adds a line to NOTES.md. It needs only Python, so any sandbox can run it."""

import json
import sys

ADD = {
    "name": "add",
    "description": "Add a note to NOTES.md.",
    "inputSchema": {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]},
}


def answer(method, params):
    if method == "initialize":
        about = {"name": "notes", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "tools/list":
        return {"result": {"tools": [ADD]}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": f"There is no method {method}."}}
    if "note" not in params.get("arguments", {}):
        return {"error": {"code": -32602, "message": "`note` is required."}}
    with open("NOTES.md", "a") as notes:
        print("-", params["arguments"]["note"], file=notes)
    return {"result": {"content": [{"type": "text", "text": "Noted."}]}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = answer(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
