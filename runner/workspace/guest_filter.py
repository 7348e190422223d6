"""Stands in for the user's git filters in the sandbox, as a filter process.

For git-lfs it keeps pointers in history and real content on disk. Any other filter can't run here, so it converts by
lookup, between the user's files and what the user's index holds for them.

It is copied there as a script, so it needs Python 3.8 and nothing else.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote_to_bytes

_GIT = Path(__file__).parent
_VERSION = b"version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.compile(re.escape(_VERSION) + rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n")
_PACKET_BYTES = 65516


def _clean_lfs(content: bytes) -> bytes:
    if not content or _POINTER.fullmatch(content):
        return content
    digest = hashlib.sha256(content).hexdigest()
    # The copy lets a checkout or a stash bring the content back.
    if not _lfs_place(digest).exists():
        _save(_lfs_place(digest), content)
    return _VERSION + b"oid sha256:%s\nsize %d\n" % (digest.encode(), len(content))


def _smudge_lfs(content: bytes) -> bytes:
    pointer = _POINTER.fullmatch(content)
    if not pointer:
        return content
    place = _lfs_place(pointer[1].decode())
    return place.read_bytes() if place.exists() else content


def _lfs_place(digest: str) -> Path:
    return _GIT / "lfs/objects" / digest[:2] / digest[2:4] / digest


def _clean(path: bytes, content: bytes) -> bytes:
    """Returns the stored form of a file. New content is stored as it is."""
    for place in (_place("stored", path, content), _place("stored", content)):  # The second serves a moved file.
        if place.exists():
            return place.read_bytes()
    _save(_place("working", content), content)
    return content


def _smudge(path: bytes, stored: bytes, *, readable: bool) -> bytes:
    """Returns the working form of a file. Unless stored forms are `readable`, an unknown one gives the user's file."""
    known = _place("working", stored)
    users = _place("users", path)
    if known.exists():
        content = known.read_bytes()
        if _place("edited", stored).exists():
            _warn(path, "it is left as the user has it")
    elif readable:
        content = stored
    elif users.exists():
        content = users.read_bytes()
        _warn(path, "it is left as the user has it")
    else:
        content = stored
        _warn(path, "it holds git's stored form. Don't leave it in the working tree")
    _pair(path, content, stored)
    return content


def _learn() -> None:
    """Notes the user's filtered files, and what the user's index holds for each."""
    for name, (blob, edited) in json.loads((_GIT / "agent-box-filtered.json").read_text()).items():
        path = unquote_to_bytes(name)
        file = Path(os.fsdecode(path))
        version = f"{blob} {edited}".encode()
        learned = _place("learned", path)
        # Since the last time, the file may have gained changes that are the agent's.
        if not file.is_file() or (learned.exists() and learned.read_bytes() == version):
            continue
        content = file.read_bytes()
        _save(_place("users", path), content)
        shown = subprocess.run(["git", "cat-file", "blob", blob], capture_output=True, check=False)
        if shown.returncode == 0:
            _save(_place("working", shown.stdout), content)
            _pair(path, content, content if edited else shown.stdout)
            if edited:
                _save(_place("working", content), content)
                _save(_place("edited", shown.stdout), b"")
            else:
                _place("edited", shown.stdout).unlink(missing_ok=True)
        _save(learned, version)


def _pair(path: bytes, content: bytes, stored: bytes) -> None:
    _save(_place("stored", path, content), stored)
    _save(_place("stored", content), stored)


def _place(table: str, *key: bytes) -> Path:
    return _GIT / "agent-box-filters" / table / hashlib.sha256(b"\0".join(key)).hexdigest()


def _save(place: Path, content: bytes) -> None:
    with contextlib.suppress(OSError):  # A read-only workspace has no checkouts, so it needs no copy.
        place.parent.mkdir(parents=True, exist_ok=True)
        draft = place.with_suffix(f".{os.getpid()}")
        draft.write_bytes(content)
        draft.replace(place)


def _warn(path: bytes, outcome: str) -> None:
    cause = f"the git filter of {os.fsdecode(path)!r} runs only on the user's machine"
    sys.stderr.write(f"warning: {cause}, so {outcome}.\n")


def _convert(kind: str, request: list[bytes], content: bytes) -> bytes:
    cleans = b"command=clean\n" in request
    if kind == "lfs":
        return _clean_lfs(content) if cleans else _smudge_lfs(content)
    path = next(line[len(b"pathname=") : -1] for line in request if line.startswith(b"pathname="))
    return _clean(path, content) if cleans else _smudge(path, content, readable=kind == "readable")


def _receive() -> list[bytes]:
    packets = []
    while size := int(sys.stdin.buffer.read(4) or b"0", 16):
        packets.append(sys.stdin.buffer.read(size - 4))
    return packets


def _send(*packets: bytes) -> None:
    sys.stdout.buffer.writelines([*(b"%04x%s" % (len(packet) + 4, packet) for packet in packets), b"0000"])
    sys.stdout.buffer.flush()


def _serve(kind: str) -> None:
    _receive()
    _send(b"git-filter-server\n", b"version=2\n")
    _receive()
    _send(b"capability=clean\n", b"capability=smudge\n")
    while request := _receive():
        content = _convert(kind, request, b"".join(_receive()))
        _send(b"status=success\n")
        _send(*(content[at : at + _PACKET_BYTES] for at in range(0, len(content), _PACKET_BYTES)))
        _send()


if __name__ == "__main__":
    if sys.argv[1] == "learn":
        _learn()
    else:
        _serve(sys.argv[1])
