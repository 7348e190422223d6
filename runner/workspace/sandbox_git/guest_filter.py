"""Stands in for the user's git filters in the sandbox, as a filter process.

For git-lfs it keeps pointers in history and real content on disk. Any other filter can't run here, so it converts by
lookup, between the user's files and what the user's index holds for them.

A file has a working form, on disk, and a stored form, in git. Each table is a folder with a file for each key:

    working   path and stored form -> what a checkout writes
    stored    path and working form -> what `git add` stores
    edited    path and stored form -> a warning, if `working` has something other than that form's true content
    users     path -> the file as last learned, which a checkout writes in place of a stored form that it can't convert
    learned   path -> which version of the user's file the tables have

`working` and `stored` also have keys without a path, which serve moved files. Those hold only true pairs, since files
with the same stored form can differ on disk.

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
_AS_USERS = "it is left as the user has it"
_AS_BEFORE = "it keeps the changes from earlier turns"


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
    stored = _find("stored", path, content)
    if stored is not None:
        return stored
    stored = _find("stored", content)
    if stored is None:
        stored = content
    for place in (_place("working", path, stored), _place("working", stored)):
        if not place.exists():
            _save(place, content)
    return stored


def _smudge(path: bytes, stored: bytes, *, readable: bool) -> bytes:
    """Returns the working form of a file. Unless stored forms are `readable`, an unknown one gives the user's file."""
    users = _find("users", path)
    content = _find("working", path, stored)
    warning = (_find("edited", path, stored) or b"").decode()
    # A notebook that strips to the same form as another must not get the other's outputs.
    if content is None and (users is None or not readable):
        content = _find("working", stored)
    if content is None:
        if readable:
            content = stored
        elif users is not None:
            content, warning = users, _AS_USERS
        else:
            content, warning = stored, "it holds git's stored form. Don't edit it"
    if warning:
        _warn(path, warning)
    _save(_place("stored", path, content), stored)
    return content


def _learn() -> None:
    """Notes the user's filtered files, and what the user's index holds for each."""
    for name, (blob, digest, edited) in json.loads((_GIT / "agent-box-filtered.json").read_text()).items():
        path = unquote_to_bytes(name)
        file = Path(os.fsdecode(path))
        version = f"{blob} {digest} {edited}".encode()
        if _find("learned", path) == version:
            continue
        # The file may hold changes of the agent's that the user doesn't have.
        copies = [place.read_bytes() for place in (file, _place("users", path)) if place.is_file()]
        users = next((copy for copy in copies if hashlib.sha256(copy).hexdigest() == digest), None)
        if users is not None:
            _note(path, blob, users, _AS_USERS if edited else "")
            _save(_place("learned", path), version)
        elif copies:
            _note(path, blob, copies[0], _AS_BEFORE)
            _save(_place("learned", path), b"")


def _note(path: bytes, blob: str, content: bytes, warning: str) -> None:
    """Makes `content` what a checkout of the blob writes. With a `warning`, it differs, and so shows as modified."""
    _save(_place("users", path), content)
    shown = subprocess.run(["git", "cat-file", "blob", blob], capture_output=True, check=False)
    if shown.returncode != 0:
        return
    _save(_place("working", path, shown.stdout), content)
    _save(_place("edited", path, shown.stdout), warning.encode())
    stored = content if warning else shown.stdout
    _save(_place("stored", path, content), stored)
    _save(_place("working", path, stored), content)
    _save(_place("working", stored), content)
    if not warning:
        _save(_place("stored", content), stored)


def _find(table: str, *key: bytes) -> bytes | None:
    place = _place(table, *key)
    return place.read_bytes() if place.exists() else None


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
