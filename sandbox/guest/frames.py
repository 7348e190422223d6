"""The channel's wire format, which the host and the guest share.

Only the host opens streams. A stream is one request (OPEN), any DATA both ways, and one RESULT or ERROR.
"""

from __future__ import annotations

import struct
from typing import Iterable, Iterator

HEADER = struct.Struct(">BII")  # kind, stream, length
OPEN, DATA, END, CREDIT, CANCEL, RESULT, ERROR = range(1, 8)
AMOUNT = struct.Struct(">I")

MAX_FRAME = 1 << 20  # the most that the host takes from the guest at once
WINDOW = 2 << 20  # unread DATA on one stream, in one direction, past which its sender waits

SEARCH_SECONDS = 120  # the time limit of grep and glob
BYTECODE = "/home/agent/.cache/pycache"  # Python's cache, for the image's files as for the project's

# The first byte of each DATA frame of a terminal, a shell or a copy. The host sends the first two.
INPUT, RESIZE, OUTPUT, ERRORS, ENTRY = b"i", b"r", b"o", b"e", b"n"
SIZE = struct.Struct(">HH")  # rows, columns

# Files travel as pieces, many to a DATA frame. A large file is several pieces in a row.
PIECE = struct.Struct(">B?HI")  # kind, last, length of the path, length of the content
PIECE_BYTES = 256 << 10
# Only the guest sends the last four. "unseen" takes back "ignored", and the content of "moved" is the old path.
KINDS = ("file", "executable", "link", "deleted", "oversize", "ignored", "unseen", "moved")


def pack_files(files: Iterable[tuple[str, str, Iterable[bytes]]]) -> Iterator[bytes]:
    """Turns (path, kind, content) into the payloads of DATA frames."""
    batch = bytearray()
    for path, kind, content in files:
        name = path.encode("utf-8", "surrogateescape")
        code = KINDS.index(kind)
        held = b""
        for chunk in content:
            for start in range(0, len(chunk), PIECE_BYTES):
                if held:
                    yield bytes(batch) + PIECE.pack(code, False, len(name), len(held)) + name + held
                    batch.clear()
                held = chunk[start : start + PIECE_BYTES]
        batch += PIECE.pack(code, True, len(name), len(held)) + name + held
        if len(batch) >= PIECE_BYTES:
            yield bytes(batch)
            batch.clear()
    if batch:
        yield bytes(batch)


def unpack_pieces(payload: bytes) -> Iterator[tuple[str, str, bytes, bool]]:
    """Yields (path, kind, content, whether it is the file's last piece). Raises ValueError on anything else."""
    at = 0
    while at < len(payload):
        if at + PIECE.size > len(payload):
            raise ValueError("a piece's header is cut off")
        code, last, name_length, length = PIECE.unpack_from(payload, at)
        name_at = at + PIECE.size
        content_at = name_at + name_length
        at = content_at + length
        if at > len(payload) or code >= len(KINDS):
            raise ValueError("a piece is malformed")
        yield payload[name_at:content_at].decode("utf-8", "surrogateescape"), KINDS[code], payload[content_at:at], last
