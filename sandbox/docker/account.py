"""The sandbox's user, as an archive to unpack over any image before it starts."""

import io
import tarfile
import time
from collections.abc import Iterable

from agent_box.sandbox.engine import ACCOUNT_ENTRIES, UID


def with_entry(table: bytes, entry: str) -> bytes:
    """Returns a passwd or group file in which `entry` replaces whatever had its name or number."""
    name, _, number, *_ = entry.encode().split(b":")
    rows = (line.split(b":") for line in table.splitlines() if line)
    kept = [b":".join(row) for row in rows if row[0] != name and row[2:3] != [number]]
    return b"\n".join([*kept, entry.encode(), b""])


def archive(tables: dict[str, bytes], folders: Iterable[str], closed: Iterable[str] = ()) -> bytes:
    """Makes a tar that adds the user to the image's `tables` (passwd and group), and gives it `folders`.

    The `closed` folders are for root alone.
    """
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, entry in ACCOUNT_ENTRIES.items():
            content = with_entry(tables[name], entry)
            file = _member(f"etc/{name}", 0o644, 0)
            file.size = len(content)
            tar.addfile(file, io.BytesIO(content))
        modes = dict.fromkeys(folders, (0o755, UID)) | dict.fromkeys(closed, (0o700, 0))
        for path, (mode, owner) in modes.items():
            folder = _member(path.lstrip("/"), mode, owner)
            folder.type = tarfile.DIRTYPE
            tar.addfile(folder)
    return buffer.getvalue()


def _member(name: str, mode: int, owner: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.mode = mode
    member.uid = owner
    member.gid = owner
    member.mtime = int(time.time())
    return member
