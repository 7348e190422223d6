"""Splits and checks the JSON-RPC messages that another program sends, before a protocol's SDK sees them."""

import json
from typing import Any

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
READ_BYTES = 1 << 16  # from the other program, at a time

Message = dict[str, Any]


class Malformed(Exception):
    """A line that is no message."""

    def __init__(self, code: int, text: str, sent: object = None) -> None:
        """`sent` is the line's JSON value, if it has one."""
        super().__init__(text)
        message = sent if isinstance(sent, dict) else {}
        known = message.get("id") if _is_id(message.get("id")) else None
        is_response = "method" not in message and ("result" in message or "error" in message)
        error = {"jsonrpc": "2.0", "id": known, "error": {"code": code, "message": text}}
        # A response's id is one of ours, and could be that of a request of the other side's too.
        self.answer: Message = error | {"id": None} if is_response else error
        # To be received in place of a response, so that our request does not wait for ever.
        self.stand_in: Message | None = error if is_response and known is not None else None


def parse(line: bytes, max_bytes: int) -> Message:
    """Returns the message on a line. Raises `Malformed`."""
    if len(line) > max_bytes:
        raise Malformed(INVALID_REQUEST, f"The message is over {max_bytes >> 20} MiB; send less.")
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        text = "The line is not JSON in UTF-8, or is nested too deeply; send one message a line."
        raise Malformed(PARSE_ERROR, text, _made_out(line)) from None
    if problem := _problem(message):
        raise Malformed(INVALID_REQUEST, problem, message)
    return dict(message)


def _made_out(line: bytes) -> object:
    """Returns the value of a line that only has a wrong encoding, so that the answer can carry its id."""
    try:
        return json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def _problem(message: object) -> str | None:
    match message:
        case {"id": found} if found is not None and not _is_id(found):
            return "The id must be a string or a whole number."
        case {"method": method}:
            return None if isinstance(method, str) else "The method must be a string."
        case {"id": _, "result": _} | {"id": _, "error": {"code": int(), "message": str()}}:
            return None
        case dict():
            return "A message needs a method, or an id with a result or with an error's code and message."
    return "A message is one JSON object; batches are not served."


def _is_id(value: object) -> bool:
    return type(value) is int or (isinstance(value, str) and value.isprintable())
