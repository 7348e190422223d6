"""Stands in for git-lfs in the sandbox, as a filter process: pointers in history, real content on disk.

It is copied there as a script, so it needs Python 3.8 and nothing else.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
import sys
from pathlib import Path

_VERSION = b"version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.compile(re.escape(_VERSION) + rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n")
_PACKET_BYTES = 65516


def _clean(content: bytes) -> bytes:
    if not content or _POINTER.fullmatch(content):
        return content
    digest = hashlib.sha256(content).hexdigest()
    # The copy lets a checkout or a stash bring the content back. A read-only workspace needs none.
    with contextlib.suppress(OSError):
        if not (place := _place(digest)).exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            place.with_suffix(".new").write_bytes(content)
            place.with_suffix(".new").replace(place)
    return _VERSION + b"oid sha256:%s\nsize %d\n" % (digest.encode(), len(content))


def _smudge(content: bytes) -> bytes:
    pointer = _POINTER.fullmatch(content)
    if not pointer:
        return content
    place = _place(pointer[1].decode())
    return place.read_bytes() if place.exists() else content


def _place(digest: str) -> Path:
    return Path(__file__).parent / "lfs/objects" / digest[:2] / digest[2:4] / digest


def _receive() -> list[bytes]:
    packets = []
    while size := int(sys.stdin.buffer.read(4) or b"0", 16):
        packets.append(sys.stdin.buffer.read(size - 4))
    return packets


def _send(*packets: bytes) -> None:
    sys.stdout.buffer.writelines([*(b"%04x%s" % (len(packet) + 4, packet) for packet in packets), b"0000"])
    sys.stdout.buffer.flush()


def _serve() -> None:
    _receive()
    _send(b"git-filter-server\n", b"version=2\n")
    _receive()
    _send(b"capability=clean\n", b"capability=smudge\n")
    while request := _receive():
        convert = _clean if b"command=clean\n" in request else _smudge
        content = convert(b"".join(_receive()))
        _send(b"status=success\n")
        _send(*(content[at : at + _PACKET_BYTES] for at in range(0, len(content), _PACKET_BYTES)))
        _send()


if __name__ == "__main__":
    _serve()
